"""A command's input and output of utterances, as its options describe them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, chain
from pathlib import Path

from rescore.api.options.common import (
    InputOptions,
    OutputOptions,
)
from rescore.formats.collection import Collection, Recordings, parse_recordings
from rescore.formats.ctc.emissions import CtcUtterance
from rescore.formats.ctc.tokens import read_tokens
from rescore.formats.format import ReadOptions, WriteOptions
from rescore.formats.inputs import read_inputs
from rescore.formats.kaldi.symbols import Symbols
from rescore.formats.output import Output
from rescore.lattice.paths import best_words
from rescore.lattice.utterance import Utterance
from rescore.utils.errors import UsageError
from rescore.utils.reading import STANDARD_STREAM, content_suffix
from rescore.utils.spool import Spool
from rescore.utils.writing import check_writable

# Less is read too soon to be worth a process, and may be a small job, which needs no torch.
_FEWEST_PREFETCHED_BYTES = 2_000_000


class Input:
    """A command's input files, and the options that say how to read them."""

    def __init__(self, names: Sequence[str], options: InputOptions) -> None:
        self.names, self.options = names, options
        self.format = options.from_ or ("nemo" if options.manifest or options.list_size else None)

    @cached_property
    def symbols(self) -> Symbols | None:
        """The symbol table of `--words`, if there is one."""
        return Symbols(self.options.words) if self.options.words else None

    @cached_property
    def recordings(self) -> Recordings | None:
        """How `--recordings` groups the utterances, if it was given."""
        return parse_recordings(self.options.recordings) if self.options.recordings else None

    def is_worth_prefetching(self) -> bool:
        """Whether it is large, and all in files.

        A child process has no standard input, and if it is killed, it cannot remove its copy of a
        pipe.
        """
        others = map(str, (self.options.manifest, self.options.recordings))
        # pathlib would raise for a specifier that is too long to be a name.
        are_files = all(os.path.isfile(x) or os.path.isdir(x) for x in self.names)  # noqa: PTH112, PTH113
        # Emissions are large for the work that they bring, which seldom needs torch.
        if self.options.tokens or not are_files or str(STANDARD_STREAM) in (*self.names, *others):
            return False
        paths = (x for path in map(Path, self.names) for x in chain([path], path.rglob("*")))
        sizes = (path.stat().st_size for path in paths if path.is_file())
        return any(total > _FEWEST_PREFETCHED_BYTES for total in accumulate(sizes))

    def collect(
        self, spool: Spool[Utterance] | None = None, *, needs_words: bool = True
    ) -> Collection:
        """Reads and checks every utterance. They then wait on disk, in `spool` if given."""
        return Collection(self._read(needs_words), self.recordings, spool)

    def scaled(self, utterance: Utterance) -> Utterance:
        """The utterance, with its first pass ranked at any `--first-pass-scale`."""
        if (scale := self.options.first_pass_scale) is None:
            return utterance
        return replace(utterance, lattice=utterance.lattice.reweighted(lm_scale=scale))

    def _read(self, needs_words: bool) -> Iterator[Utterance]:
        options = self.options
        if options.word_aligned != bool(options.frame_shift) and not options.tokens:
            raise UsageError("Word times need both --word-aligned and --frame-shift.")
        if options.blank is not None and not options.tokens:
            raise UsageError("--blank describes emissions, which also need --tokens.")
        reading = ReadOptions(
            format=self.format,
            symbols=self.symbols,
            frame_shift=options.frame_shift,
            tokens=read_tokens(options.tokens) if options.tokens else None,
            blank=options.blank,
            manifest=options.manifest,
            list_size=options.list_size,
            needs_words=needs_words,
        )
        for utterance in read_inputs(self.names, reading):
            if emissions := options.emissions.get((utterance.path, utterance.id)):
                utterance = CtcUtterance.of(utterance.id, emissions.frames, utterance.path)
            if utterance.damage and not options.keep_going:
                raise utterance.error(utterance.damage.reason)
            yield self.scaled(utterance)


def open_output(options: OutputOptions, symbols: Symbols | None) -> Output:
    """The output that the options describe. Nothing is written yet."""
    writing = WriteOptions(symbols, options.write_words)
    name = "-" if options.output is None else options.output
    output = Output(name, options.to, writing, options.nbest, options.mbr)
    if options.write_words and not (output.format or "").startswith("kaldi"):
        raise UsageError("--write-words needs one of Kaldi's formats, such as --to kaldi.")
    return output


def check_output(collection: Collection, output: Output, options: OutputOptions) -> None:
    """Refuses, before any work, utterances that a named output cannot hold."""
    if options.output is not None:
        output.check(collection)


def check_report(report: Path | None) -> None:
    """Refuses, before any work, a report that is misnamed or cannot be written."""
    if not report:
        return
    # Otherwise `--report A B`, typed as if it were a switch, would overwrite the input A.
    if content_suffix(report) not in (".html", ".htm"):
        raise UsageError(f"--report needs a name that ends in .html, not {report}.")
    check_writable(report)


def deliver(
    utterances: Iterable[Utterance], output: Output, options: OutputOptions
) -> dict[str, str]:
    """Writes the utterances if an output was named, or else returns their transcripts by id."""
    if options.output is None:
        return {each.id: " ".join(best_words(each.lattice)) for each in utterances}
    output.write(utterances)
    return {}
