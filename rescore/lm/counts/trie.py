"""Finding the n-grams that end at each node of a forest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rescore.arrays import Ints
from rescore.lm.row_states import RowStates

# KenLM numbers its special words like this.
UNKNOWN_ID, START_ID, END_ID = 0, 1, 2
ABSENT = -1


@dataclass(frozen=True)
class Matches:
    """Column `k` has the rows of n-grams of `k + 1` symbols, or ABSENT."""

    ngrams: Ints  # that end with each node
    contexts: Ints  # that end just before it; one column fewer
    states: RowStates  # for each node, the contexts of its children


@dataclass(frozen=True)
class Trie:
    """An n-gram's key is `suffix * symbols + first`, where `suffix` is the row of all but its
    first symbol. Its own row is its key's place among the sorted `keys`, which hold every order.

    Row `k` is the unigram of symbol `k`, and its key is negative: `k - symbols`.
    """

    keys: Ints
    symbols: int
    order: int

    @classmethod
    def from_orders(cls, firsts: Sequence[Ints], suffixes: Sequence[Ints]) -> "Trie":
        """Each order is sorted, and its suffixes number the rows of the order below."""
        symbols = len(firsts[0])
        keys, below = [np.arange(-symbols, 0, dtype=np.int64)], 0
        for first, suffix in zip(firsts[1:], suffixes[1:], strict=True):
            keys.append((suffix.astype(np.int64) + below) * symbols + first)
            below += len(keys[-2])
        return cls(np.concatenate(keys), symbols, len(firsts))

    def start(self) -> RowStates:
        return RowStates(np.array([[START_ID, *[ABSENT] * (self.order - 2)]], np.int64))

    def match(self, starts: RowStates, parent: Ints, symbols: Ints) -> Matches:
        nodes, (fresh,) = len(symbols), self.start().rows
        states, ngrams = starts.after_room_for(nodes), np.full((nodes, self.order), ABSENT)
        ngrams[:, 0] = symbols
        for column in range(self.order - 1):
            suffix = ngrams[:, column]
            states[:nodes, column] = np.where(symbols == END_ID, fresh[column], suffix)
            context = states[parent, column]
            asked = np.flatnonzero((context != ABSENT) & (suffix != ABSENT))
            keys = suffix[asked] * self.symbols + self.keys[context[asked]] % self.symbols
            rows = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
            ngrams[asked, column + 1] = np.where(self.keys[rows] == keys, rows, ABSENT)
        return Matches(ngrams, states[parent], RowStates(states[:nodes]))
