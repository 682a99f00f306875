"""Where results go, and how much of each lattice the format there can hold."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from rescore.formats.collection import Collection
from rescore.formats.format import Holds, WriteOptions
from rescore.formats.kaldi.specifiers import Specifier
from rescore.formats.registry import FORMAT_NAMES, load_format
from rescore.lattice.lattice import Lattice
from rescore.lattice.mbr import TooLongError, mbr_decode
from rescore.lattice.nbest import are_ranks, totals
from rescore.lattice.paths import best_path, best_paths
from rescore.lattice.utterance import Utterance
from rescore.utils.errors import InputError, quote
from rescore.utils.reading import content_suffix
from rescore.utils.writing import check_new_folder, check_writable, is_stream

SUREST = 0.999  # the highest posterior that is written

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reduction:
    """What to keep of a rescored lattice, given the output's format and options."""

    holds: Holds = Holds.LATTICE
    nbest: int | None = None
    mbr: bool = False
    has_confidences: bool = False  # of words

    @property
    def is_one_path(self) -> bool:
        """Whether the output holds only a transcript, with or without times."""
        return self.holds in (Holds.PATH, Holds.TIMED_PATH)

    @property
    def is_best_path(self) -> bool:
        """Whether only the best path is needed, with no confidences or MBR decoding."""
        return self.holds is Holds.PATH and not self.mbr

    def __call__(self, utterance: Utterance) -> Utterance:
        lattice = utterance.lattice
        if self.is_best_path:
            lattice = lattice.along([best_path(lattice)])
        elif self.is_one_path:
            try:
                lattice = mbr_decode(lattice, minimise_risk=self.mbr)
            except TooLongError as error:
                raise utterance.error(str(error)) from error
            if not utterance.is_rescored:
                lattice = _never_certain(lattice, utterance.lattice)
        elif self.holds is Holds.LIST or self.nbest:
            lattice = lattice.along(best_paths(lattice, self.nbest))
        return replace(utterance, lattice=lattice.for_writing())


def _never_certain(path: Lattice, given: Lattice) -> Lattice:
    """Raw posteriors stop short of 1, since they leave out all that the recogniser pruned."""
    if given.is_one_path:
        # One path of Kaldi's is a pruned lattice like its others, and Kaldi gives it posteriors.
        return replace(path, confidence=np.full(len(path), SUREST)) if given.alignment else path
    is_unscored = given.is_tree and are_ranks(score for _, score in totals(given))
    if is_unscored or path.confidence is None:
        return replace(path, confidence=None)
    return replace(path, confidence=np.minimum(path.confidence, SUREST))


@dataclass
class Output:
    """A destination and its format.

    Making one checks that it can be written, so that a long run cannot fail there at its end.
    """

    name: str
    format: str | None = None
    options: WriteOptions = field(default_factory=WriteOptions)
    nbest: int | None = None
    mbr: bool = False

    def __post_init__(self) -> None:
        self._specifier = specifier = Specifier.parse(self.name)
        if specifier:
            if self.format not in (None, "kaldi", "kaldi-text"):
                raise InputError(f"{self.name} is a Kaldi archive, which cannot hold {self.format}")
            self.format = "kaldi-text" if "t" in specifier.flags else self.format or "kaldi"
            self.options = replace(self.options, script=specifier.script)
        elif (suffix := content_suffix(Path(self.name))) in (".srt", ".vtt"):
            self.format = self.format or suffix[1:]
        self._format = load_format(self.format or "text")
        if not self._format.write:
            raise InputError(f"{self.format} can be read, but not written")
        self._write = self._format.write
        self.path = specifier.output if specifier else Path(self.name)
        if self.path and not self._format.writes_folder(self.path):
            check_writable(self.path)
        elif self.path and not (self._format.adds_to_folder and self.path.is_dir()):
            check_new_folder(self.path)
        for path in filter(None, (self.options.script, self.options.write_words)):
            check_writable(path)
        named = content_suffix(self.path).lstrip(".") if self.path else ""
        if not self.format and named in FORMAT_NAMES and named != "text":
            logger.warning(
                "writing `id words` lines to %s; did you mean --to %s?", self.path, named
            )
        self.reduce = Reduction(
            self._format.holds, self.nbest, self.mbr, self._format.holds_confidences
        )
        if self.mbr and not self.reduce.is_one_path:
            raise InputError(
                "--mbr gives one transcript, so it needs --to text, trn, ctm, srt or vtt"
            )
        if self.reduce.is_one_path and (self.nbest or 1) > 1:
            raise InputError("--nbest needs a format that holds alternatives, such as --to jsonl")

    @property
    def stored_at(self) -> Path | None:
        """The file or folder, unless the output is a stream."""
        return self.path if self.path and (self.path.is_dir() or not is_stream(self.path)) else None

    def check(self, collection: Collection) -> None:
        """Refuses what the writer could not hold."""
        for index, key in enumerate(collection.ids):
            if " " in key and not self._format.holds_spaced_ids:
                message = f"the id {quote(key)} must be one word, unless the output is jsonl"
                raise InputError(message, collection[index].path, collection[index].line)
        self._format.check(collection, Path(self.name), self.options)

    def write(self, reduced: Iterable[Utterance]) -> None:
        """Writes utterances that have already been reduced to what the format holds."""
        with (
            self._specifier.for_writing()
            if self._specifier
            else nullcontext(Path(self.name)) as path
        ):
            self._write(self._minding_weights(reduced), path, self.options)

    def _minding_weights(self, utterances: Iterable[Utterance]) -> Iterator[Utterance]:
        assumed = self._format.assumed_weights
        for utterance in utterances:
            lattice = utterance.lattice
            if assumed and lattice.weights != assumed and (lattice.lm + lattice.graph).any():
                logger.warning(
                    "%s holds no weights; its best paths are at --lm-scale %g --word-penalty %g",
                    self.format,
                    lattice.weights.lm_scale,
                    lattice.weights.word_penalty,
                )
                assumed = None
            yield utterance
