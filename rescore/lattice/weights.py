"""The formula of a path's score. Reading, searching, tuning and reporting all call it."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any, Generic, NamedTuple, TypeVar

from rescore.arrays import Floats

Score = TypeVar("Score", float, Floats)


class Column(StrEnum):
    """A score that the pipeline adds to a lattice, in natural logs of the LM.

    Each has its own array, so it can be weighted, replaced or shown without undoing a sum.
    """

    BOOST = auto()  # phrases of the user's list that the recogniser offered
    # The list's and the text's bonuses in a search of audio, which alone knows how to bound them.
    # This one is on the recogniser's scale, so that no LM scale undoes what the search chose.
    STEERING = auto()
    NEAR_MISS = auto()  # arcs to listed phrases that it did not offer
    LEXICON = auto()  # from a search of emissions: for unknown words, and listed ones that are rare
    CORRECTION = auto()  # arcs from a table of corrections
    NGRAM_FEATURES = auto()  # of a discriminative LM
    LIST_FEATURES = auto()  # of a discriminative LM: a hypothesis's rank, repeats and so on
    UNTUNED = auto()  # the terms that protect a list when no weights were tuned
    OLD_LM = auto()  # what interpolating with the first pass's LM changes
    LENGTH = auto()  # a penalty for each character, beyond the one for each word


class Features(NamedTuple, Generic[Score]):
    """Of one path, or of many arcs or paths. Scores are natural logs, and higher is better."""

    first_pass: Score  # acoustic, or all of an end-to-end recogniser's score
    lm: Score | float
    graph: Score  # pronunciations and transitions, with the sum of any `Column`s
    words: Any  # a count, or one for each
    old_lm: Score | float = 0.0  # the first pass's LM, where `lm` is a new one


@dataclass(frozen=True)
class Weights:
    """A lattice holds one LM, so its own weights have no `old_lm_weight`."""

    lm_scale: float = 0.0
    word_penalty: float = 0.0
    old_lm_weight: float = 0.0

    @property
    def unit(self) -> float:
        """The score difference that counts as one natural log, in beams and posteriors."""
        return max(self.lm_scale + self.old_lm_weight, 1.0)

    def total(self, features: Features[Score]) -> Score:
        """The weighted sum, in the shape of the features."""
        first_pass, lm, graph, words, old_lm = features
        language = self.lm_scale * (lm + graph)
        if self.old_lm_weight:
            language = language + self.old_lm_weight * (old_lm + graph)
        total: Score = first_pass + language + self.word_penalty * words
        return total
