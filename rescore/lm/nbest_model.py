"""The place, in a mixture, of a model that scores after the others."""

from typing import Any

import numpy as np

from rescore.arrays import Ints
from rescore.lm.interface import NO_NODES, Forest, LanguageModel, Scores
from rescore.lm.row_states import RowStates


class NbestModel:
    """Its column holds zeros, until the search has whole hypotheses to give to `inner`."""

    spans_sentences = True

    def __init__(self, inner: LanguageModel[Any]) -> None:
        self.inner = inner
        self.vocabulary_sizes, self.rules_version = inner.vocabulary_sizes, inner.rules_version

    def knows(self, word: str) -> bool:
        return self.inner.knows(word)

    def start(self) -> RowStates:
        return RowStates(np.zeros((1, 1), np.int64))

    def score(self, starts: RowStates, forest: Forest, keep: Ints = NO_NODES) -> Scores[RowStates]:
        logp = np.zeros((len(forest), 1))
        return Scores(logp, logp == 0, self.start().take(np.zeros_like(keep)))


class Reversed(NbestModel):
    """`inner` reads from right to left."""
