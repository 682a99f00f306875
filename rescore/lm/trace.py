"""What a network's head was asked, so that it can be asked again once it has learned."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rescore.arrays import Floats, Ints, ranges


@dataclass(frozen=True)
class Head:
    """The softmax that chooses a frequent word, or a band of rarer ones.

    A rank holds the choices from `first` on, and `join` makes its target logits and its
    log-normalisers into those of the whole softmax.
    """

    vectors: Floats
    bias: Floats
    frequency: Floats  # of each choice, in the training text
    first: int = 0
    join: Callable[[Floats, Floats], tuple[Floats, Floats]] | None = None


@dataclass(frozen=True)
class Trace:
    """Node `i` is the next `lengths[i]` tokens: a word, its pieces, or nothing."""

    contexts: Floats  # [distinct contexts, width]
    rows: Ints  # each token's context
    choices: Ints  # each token's output of the head
    rest: Floats  # each token's log-probability, given its choice
    lengths: Ints

    @cached_property
    def firsts(self) -> Ints:
        firsts: Ints = np.cumsum(self.lengths) - self.lengths
        return firsts

    def take(self, nodes: Ints) -> "Trace":
        """Node -1 has no tokens."""
        lengths = np.where(nodes < 0, 0, self.lengths[nodes])
        tokens = ranges(self.firsts[nodes], lengths)
        used, rows = np.unique(self.rows[tokens], return_inverse=True)
        return Trace(self.contexts[used], rows, self.choices[tokens], self.rest[tokens], lengths)

    def by_node(self, by_token: Floats) -> Floats:
        nodes = len(self.lengths)
        sums = np.bincount(np.repeat(np.arange(nodes), self.lengths), by_token, nodes)
        return sums.astype(np.float64, copy=False)
