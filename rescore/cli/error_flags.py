"""The flags that say how errors are counted."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rescore.cli.flags import Flags, flag

if TYPE_CHECKING:
    from rescore.metrics.evaluation import Evaluation


@dataclass
class ErrorFlags(Flags):
    verbatim: bool = flag(
        "--verbatim",
        default=False,
        is_flag=True,
        help="Count differences of case and punctuation as errors.",
    )
    ignore_non_speech: bool = flag(
        "--ignore-non-speech",
        default=False,
        is_flag=True,
        help="Leave tokens such as [noise] out of the count.",
    )
    only_present: bool = flag(
        "--only-present",
        default=False,
        is_flag=True,
        help="Leave out references that have no hypothesis.",
    )

    def evaluation(
        self, reference: Path, systems: Mapping[str, Iterable[str]], unit: str = "word"
    ) -> "Evaluation":
        from rescore.formats.references import read_references
        from rescore.metrics.evaluation import Evaluation
        from rescore.text.characters import ByCharacter
        from rescore.text.comparison import Comparison

        kind = ByCharacter if unit == "char" else Comparison
        comparison = kind(self.verbatim, self.ignore_non_speech)
        return Evaluation(
            read_references(reference),
            reference,
            comparison,
            systems,
            only_present=self.only_present,
        )
