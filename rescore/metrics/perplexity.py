"""Perplexity of running text, in which context carries from sentence to sentence."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from rescore.lm.interface import BATCH_TOKENS, CONTEXT_BLOCK, Forest
from rescore.lm.mixture import Mixture
from rescore.lm.table import END, UNKNOWN, WordTable


@dataclass(frozen=True)
class Perplexity:
    """Tokens count each sentence's end. A token is out of vocabulary if no model knows it."""

    tokens: int = 0
    oov: int = 0
    logp: float = 0.0
    oov_logp: float = 0.0

    @property
    def with_oov(self) -> float:
        return math.exp(-self.logp / self.tokens)

    @property
    def without_oov(self) -> float:
        return math.exp(-(self.logp - self.oov_logp) / (self.tokens - self.oov))

    def __add__(self, other: "Perplexity") -> "Perplexity":
        return Perplexity(
            self.tokens + other.tokens,
            self.oov + other.oov,
            self.logp + other.logp,
            self.oov_logp + other.oov_logp,
        )


def perplexity(
    mixture: Mixture,
    sentences: Iterable[list[int]],
    table: WordTable,
    context_block: int = CONTEXT_BLOCK,
) -> Perplexity:
    """`sentences` are entries of `table`. An empty one ends a document."""
    total, state = Perplexity(), mixture.start()
    for forest in _chains(sentences, table, context_block):
        scores = mixture.score(mixture.start().join([state]), forest, np.array([len(forest) - 1]))
        state = scores.states
        # A literal <unk>, as in the Penn Treebank, is the whole class and not one of its words.
        logp = mixture.mix(scores.logp, scores.known | (forest.word == UNKNOWN)[:, None])
        oov = ~scores.known.any(1)
        total += Perplexity(len(forest), int(oov.sum()), float(logp.sum()), float(logp[oov].sum()))
    return total


def _chains(sentences: Iterable[list[int]], table: WordTable, block: int) -> Iterator[Forest]:
    """Start state 0 is a fresh one, and start state 1 follows the forest before."""
    words: list[int] = []
    fresh: list[int] = []

    def take_forest() -> Forest:
        size = min(len(words), BATCH_TOKENS)
        parent = np.arange(size) - 1
        parent[0] = ~1
        parent[[place for place in fresh if place < size]] = ~0
        forest = Forest(parent, np.array(words[:size]), table)
        fresh[:] = [place - size for place in fresh if place >= size]
        del words[:size]
        return forest

    heard = 0
    for sentence in sentences:
        if sentence:
            if heard % block == 0:
                fresh.append(len(words))
            words += [*sentence, END]
        heard = heard + 1 if sentence else 0
        while len(words) >= BATCH_TOKENS:
            yield take_forest()
    if words:
        yield take_forest()
