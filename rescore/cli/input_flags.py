"""The flags that describe the input."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rescore.cli.flags import Flags, flag
from rescore.cli.options import COUNT, FORMAT, PATH, SCALE, Number

if TYPE_CHECKING:
    from rescore.formats.collection import Collection
    from rescore.formats.kaldi.symbols import Symbols
    from rescore.lattice.utterance import Utterance
    from rescore.spool import Spool

inputs_argument = click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)


@dataclass
class InputFlags(Flags):
    source_format: str | None = flag(
        "--from",
        type=FORMAT,
        metavar="FORMAT",
        help="The input's format, where its content does not tell.",
    )
    words: Path | None = flag("--words", type=PATH, help="Kaldi's symbol table, words.txt.")
    recordings: str | None = flag(
        "--recordings",
        metavar="FILE|PATTERN|none",
        help="Which utterances share a recording: utt2spk, segments, or a regular expression on "
        "the id with one group.  [default: the id without its last - or _ field]",
    )
    first_pass_scale: float | None = flag(
        "--first-pass-scale",
        type=SCALE,
        help="The LM scale that ranks the first pass.  [default: the input's own; 10 for Kaldi]",
    )
    word_aligned: bool = flag(
        "--word-aligned",
        default=False,
        is_flag=True,
        help="These Kaldi lattices went through lattice-align-words.",
    )
    frame_shift: float | None = flag(
        "--frame-shift",
        type=Number(0, 1, min_open=True),
        help="Seconds in a Kaldi frame: 0.01, or 0.03 for chain models.",
    )
    manifest: Path | None = flag("--manifest", type=PATH, help="NeMo's manifest, for its beams.")
    list_size: int | None = flag(
        "--list-size", type=COUNT, help="Hypotheses in each of NeMo's beams."
    )
    keep_going: bool = flag(
        "--keep-going",
        default=False,
        is_flag=True,
        help="Pass a lattice that cannot be used through unchanged, and count it.",
    )

    @cached_property
    def symbols(self) -> "Symbols | None":
        from rescore.formats.kaldi.symbols import Symbols

        return Symbols(self.words) if self.words else None

    def read(self, inputs: Sequence[str], *, needs_words: bool = True) -> Iterator["Utterance"]:
        from rescore.formats.inputs import read_inputs
        from rescore.formats.options import ReadOptions

        if self.word_aligned != bool(self.frame_shift):
            raise click.UsageError("Word times need both --word-aligned and --frame-shift.")
        options = ReadOptions(
            self.source_format or ("nemo" if self.manifest or self.list_size else None),
            self.symbols,
            self.frame_shift,
            self.manifest,
            self.list_size,
            needs_words,
        )
        for utterance in read_inputs(inputs, options):
            if utterance.damage and not self.keep_going:
                raise utterance.error(utterance.damage.reason)
            yield self.scaled(utterance)

    def scaled(self, utterance: "Utterance") -> "Utterance":
        if self.first_pass_scale is None:
            return utterance
        lattice = utterance.lattice.reweighted(lm_scale=self.first_pass_scale)
        return replace(utterance, lattice=lattice)

    def collect(
        self, utterances: Iterator["Utterance"], spool: "Spool[Utterance] | None" = None
    ) -> "Collection":
        from rescore.formats.collection import Collection
        from rescore.formats.recordings import parse_recordings

        recordings = parse_recordings(self.recordings) if self.recordings else None
        return Collection(utterances, recordings, spool)
