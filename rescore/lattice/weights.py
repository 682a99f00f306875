"""The formula of a path's score. Reading, searching, tuning and reporting all call it."""

from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from rescore.arrays import Floats

Score = TypeVar("Score", float, Floats)


class Features(NamedTuple, Generic[Score]):
    """Of one path, or of many arcs or paths. Scores are natural logs, and higher is better."""

    first_pass: Score  # acoustic, or all of an end-to-end recogniser's score
    lm: Score | float
    graph: Score  # pronunciations, transitions and bonuses, on the scale of the LM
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
        first_pass, lm, graph, words, old_lm = features
        language = self.lm_scale * (lm + graph)
        if self.old_lm_weight:
            language = language + self.old_lm_weight * (old_lm + graph)
        total: Score = first_pass + language + self.word_penalty * words
        return total
