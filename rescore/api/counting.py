"""From the options that say how errors are counted to an `Evaluation`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from rescore.api.options.common import ErrorOptions, Transcripts
from rescore.errors import UsageError
from rescore.formats.references import read_references
from rescore.metrics.evaluation import Evaluation
from rescore.reading import content_suffix
from rescore.text.characters import ByCharacter
from rescore.text.comparison import Comparison
from rescore.text.reference import Reference
from rescore.writing import check_writable


def evaluation_of(
    options: ErrorOptions, ref: Transcripts, systems: Mapping[str, Sequence[str]], unit: str
) -> Evaluation:
    """`systems` has the ids of each. References in a list go with the first one's, by place."""
    if isinstance(ref, Path):
        references = read_references(ref)
    else:
        references = in_memory(ref, "ref", next(iter(systems.values())))
    kind = ByCharacter if unit == "char" else Comparison
    comparison = kind(options.verbatim, options.ignore_non_speech)
    path = Path(name_of(ref, "ref"))
    return Evaluation(references, path, comparison, systems, only_present=options.only_present)


def in_memory(
    texts: Mapping[str, str] | list[str], name: str, ids: Sequence[str] | None = None
) -> dict[str, Reference]:
    """A list's items take `ids`, or else their numbers from 1."""
    if isinstance(texts, list):
        ids = [str(number) for number in range(1, len(texts) + 1)] if ids is None else ids
        if len(ids) != len(texts):
            raise UsageError(f"{name} has {len(texts):,} transcripts, for {len(ids):,} utterances")
        texts = dict(zip(ids, texts, strict=True))
    return {str(key): Reference(tuple(text.split())) for key, text in texts.items()}


def name_of(transcripts: Transcripts, keyword: str) -> str:
    return str(transcripts) if isinstance(transcripts, Path) else keyword


def check_report(report: Path | None, *outputs: Path | None) -> None:
    if not report:
        return
    # Otherwise `--report A B`, typed as if it were a switch, would overwrite the input A.
    if content_suffix(report) not in (".html", ".htm"):
        raise UsageError(f"--report needs a name that ends in .html, not {report}.")
    if any(report.resolve() == output.resolve() for output in outputs if output):
        raise UsageError(f"--report needs a file of its own, but {report} is the output.")
    check_writable(report)
