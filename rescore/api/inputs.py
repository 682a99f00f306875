"""Reading the input that the options describe."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, chain
from pathlib import Path

from rescore.api.options.common import InputOptions
from rescore.errors import UsageError
from rescore.formats.collection import Collection
from rescore.formats.ctc.frames import CtcUtterance
from rescore.formats.ctc.token_files import read_tokens
from rescore.formats.inputs import read_inputs
from rescore.formats.kaldi.symbols import Symbols
from rescore.formats.options import ReadOptions
from rescore.formats.recordings import Recordings, parse_recordings
from rescore.lattice.utterance import Utterance
from rescore.reading import STANDARD_STREAM
from rescore.spool import Spool


class Input:
    def __init__(self, names: Sequence[str], options: InputOptions) -> None:
        self.names, self.options = names, options
        self.format = options.from_ or ("nemo" if options.manifest or options.list_size else None)

    @cached_property
    def symbols(self) -> Symbols | None:
        return Symbols(self.options.words) if self.options.words else None

    @cached_property
    def recordings(self) -> Recordings | None:
        return parse_recordings(self.options.recordings) if self.options.recordings else None

    @property
    def is_stored(self) -> bool:
        """Whether it is all files and folders, and no stream."""
        others = map(str, (self.options.manifest, self.options.recordings, self.options.tokens))
        # pathlib would raise for a specifier that is too long to be a name.
        are_files = all(os.path.isfile(x) or os.path.isdir(x) for x in self.names)  # noqa: PTH112, PTH113
        return are_files and str(STANDARD_STREAM) not in (*self.names, *others)

    def has_more_bytes_than(self, limit: int) -> bool:
        """Of input that `is_stored`."""
        paths = (x for path in map(Path, self.names) for x in chain([path], path.rglob("*")))
        sizes = (path.stat().st_size for path in paths if path.is_file())
        return any(total > limit for total in accumulate(sizes))

    def collect(
        self, spool: Spool[Utterance] | None = None, *, needs_words: bool = True
    ) -> Collection:
        return Collection(self._read(needs_words), self.recordings, spool)

    def scaled(self, utterance: Utterance) -> Utterance:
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
