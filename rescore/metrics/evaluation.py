"""Transcripts set against references, with an account of the ids that only one side has."""

import copy
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from rescore.lattice.lattice import FINAL, NO_WORD, Lattice
from rescore.lattice.timing import timed_lattice, timed_words
from rescore.lattice.utterance import Utterance
from rescore.metrics.wer import WordErrors, closest_transcript, count_each, count_errors
from rescore.text.comparison import Comparison
from rescore.text.reference import Reference
from rescore.utils.arrays import Bools, Ints
from rescore.utils.errors import InputError, name_some, quote

logger = logging.getLogger(__name__)

_MAX_WORDS = 1_000_000  # in one reference


class Evaluation:
    """The references of a test set, checked against the ids of each system's transcripts.

    `scored` lists the utterances that count, in the order of the references. One without a
    hypothesis counts as wholly deleted, unless `only_present` leaves it out.
    """

    def __init__(
        self,
        references: Mapping[str, Reference],
        path: Path,
        comparison: Comparison,
        systems: Mapping[str, Iterable[str]],
        *,
        only_present: bool = False,
    ) -> None:
        references = {
            key: reference for key, reference in references.items() if not reference.is_ignored
        }
        self.references, self.comparison = references, comparison
        for key, reference in references.items():
            tokens = reference.tokens()
            if sum(map(len, tokens)) > _MAX_WORDS and len(comparison.words(tokens)) > _MAX_WORDS:
                message = f"{quote(key)} has over {_MAX_WORDS:,} {comparison.unit}s; split it"
                raise InputError(message, path)
        missing_hypotheses: dict[str, None] = {}
        missing_references: dict[str, None] = {}
        for name, ids in systems.items():
            present = dict.fromkeys(ids)
            absent = [each for each in references if each not in present]
            unscored = [each for each in present if each not in references]
            if len(absent) == len(references):
                raise InputError(
                    f"no id here ({name_some(absent, 2) or 'none'}) "
                    f"is in {name} ({name_some(unscored, 2) or 'none'})",
                    path,
                )
            if absent:
                fate = "left out" if only_present else "counted as deleted (see --only-present)"
                logger.warning(
                    "%d ids are in %s but not in %s, and are %s: %s",
                    len(absent),
                    path,
                    name,
                    fate,
                    name_some(absent),
                )
            if unscored:
                logger.warning(
                    "%d ids are in %s but not in %s, and are not counted: %s",
                    len(unscored),
                    name,
                    path,
                    name_some(unscored),
                )
            missing_hypotheses |= dict.fromkeys(absent)
            missing_references |= dict.fromkeys(unscored)
        self.missing_hypotheses = list(missing_hypotheses)
        self.missing_references = list(missing_references)
        self.scored = [
            each for each in references if not (only_present and each in missing_hypotheses)
        ]
        if not self.scored:
            raise InputError("no id here is in every one of the systems", path)

    def of_part(self, ids: Iterable[str], *, takes_missing: bool) -> "Evaluation":
        """The evaluation of just these ids.

        One part should take the references that have no hypothesis, so that the parts add up.
        """
        part, own = copy.copy(self), set(ids)
        part.missing_hypotheses = self.missing_hypotheses if takes_missing else []
        part.missing_references = [each for each in self.missing_references if each in own]
        own.update(part.missing_hypotheses)
        part.scored = [each for each in self.scored if each in own]
        return part

    def count(self, utterance: str, tokens: Sequence[str]) -> WordErrors:
        """The errors of a transcript of the utterance with this id."""
        return count_errors(self.references[utterance], tokens, self.comparison)

    def count_each(self, utterance: str, transcripts: Iterable[Sequence[str]]) -> list[int]:
        """How many errors each of several transcripts of one utterance has."""
        return count_each(self.references[utterance], transcripts, self.comparison)

    def chosen(self, utterance: str, transcript: Reference) -> Reference:
        """Resolves any alternatives in a hypothesis to the reading closest to its reference."""
        if not transcript.has_choices or utterance not in self.references:
            return transcript
        tokens = closest_transcript(self.references[utterance], transcript, self.comparison)
        return Reference(tuple(tokens))

    def complete(self, errors: Mapping[str, WordErrors]) -> list[WordErrors]:
        """The errors of each scored utterance, given those of the ones with a hypothesis."""
        return [errors[each] if each in errors else self.count(each, ()) for each in self.scored]

    def errors(self, transcripts: Mapping[str, Sequence[str]]) -> list[WordErrors]:
        """The errors of each scored utterance, given the transcripts by id."""
        return [self.count(each, transcripts.get(each, ())) for each in self.scored]


def scored_words(utterance: Utterance, path: Ints, reference: Reference) -> list[str]:
    """A path's words, without those in the spans that the reference ignores."""
    words = utterance.lattice.spell(path)
    if not reference.ignored:
        return words
    return [words[place] for place in scored_places(utterance, path, reference)]


def scored_places(utterance: Utterance, path: Ints, reference: Reference) -> Ints:
    """The indices of `scored_words` among all the words of the path."""
    count = np.count_nonzero(utterance.lattice.word[path] > FINAL)
    timed = timed_words(replace(utterance, start=None), path) if reference.ignored else []
    midpoints = [(word.start + word.end) / 2 for word in timed] or np.zeros(count)
    return np.flatnonzero(~_are_ignored(midpoints, reference))


def scored_lattice(utterance: Utterance, reference: Reference) -> Lattice:
    """The utterance's lattice, without the words in the spans that the reference ignores."""
    if not reference.ignored:
        return utterance.lattice
    lattice = timed_lattice(utterance)
    midpoints = np.zeros(len(lattice)) if lattice.times is None else lattice.times.mean(1)
    is_ignored = _are_ignored(midpoints, reference) & (lattice.word > FINAL)
    return replace(lattice, word=np.where(is_ignored, NO_WORD, lattice.word))


def _are_ignored(times: ArrayLike, reference: Reference) -> Bools:
    """The spans are in order, so a time inside one has an odd number of their edges before it."""
    edges_before = np.searchsorted(np.ravel(reference.ignored), times, "right")
    return np.asarray(edges_before % 2 == 1)
