"""The hash tables of KenLM's probing layout (Heafield 2011), and how they are filled.

They are one array of 32-bit cells.

A unigram is its log10 probability and back-off, at its word's id. A longer n-gram has a 64-bit key
before these, and the highest order has no back-offs. Two sign bits are flags: that of a
probability is clear if a longer n-gram ends in this one, and a back-off of -0.0 marks an n-gram
that is no context.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rescore.lm.model_file import TextForm
from rescore.lm.ngram.header import table_slots
from rescore.utils.arrays import Floats, Hashes, Ints
from rescore.utils.compiled import compiled

Cells = NDArray[np.uint32]

NONE = -1
SIGN = 1 << 31
LARGEST_WEIGHT = 200  # in log10; one beyond it, or -inf, is as good as this
# An n-gram's key starts as its last word's id, and takes in each word before with these.
KEY_FACTOR = np.uint64(8978948897894561157)
WORD_FACTOR = np.uint64(17894857484156487943)

_FULLEST = 0.8  # past this share of its slots, a table is slow to search


@dataclass(frozen=True)
class NgramTables:
    """A model of order 2 or more. It holds the suffix and the context of each n-gram too."""

    spellings: list[bytes]  # by id; <unk> is 0
    form: TextForm
    cells: Cells
    places: Ints  # for each order, its first cell and its number of slots

    @property
    def order(self) -> int:
        """The length of its longest n-grams."""
        return len(self.places)

    def entries(self, length: int) -> tuple[Hashes, Cells]:
        """The keys of the n-grams of that length, and a row of weights for each."""
        first, slots = self.places[length - 1]
        if length == 1:
            words = len(self.spellings)
            return np.arange(words, dtype=np.uint64), self.cells[first:][: 2 * words].reshape(-1, 2)
        rows = self.cells[first:][: slots * slot_cells(length, self.order)].reshape(slots, -1)
        rows = rows[(rows[:, 0] | rows[:, 1]) != 0]
        return rows[:, :2].copy().view("<u8")[:, 0], rows[:, 2:]


def slot_cells(length: int, order: int) -> int:
    """How many cells an n-gram of that length takes, in a model of that order."""
    return 2 if length == 1 else 3 if length == order else 4


def longer_keys(suffixes: Hashes, first_words: Ints) -> Hashes:
    """The keys of n-grams, from those of their suffixes and the ids of their first words."""
    return suffixes * KEY_FACTOR ^ (first_words + 1).astype(np.uint64) * WORD_FACTOR


@compiled
def find(cells: Cells, first: int, slots: int, width: int, key: Any) -> int:
    """The cell of the probability of the n-gram with that key, or -1. A slot has `width` cells."""
    slot = np.int64(key % np.uint64(slots))
    for _ in range(slots):
        cell = first + slot * width
        found = np.uint64(cells[cell]) | np.uint64(cells[cell + 1]) << np.uint64(32)
        if found == key or found == 0:
            return int(cell + 2) if found else NONE
        slot = slot + 1 if slot + 1 < slots else np.int64(0)
    return NONE


@compiled
def _find_all(cells: Cells, first: int, slots: int, width: int, keys: Hashes) -> Ints:
    found = np.empty(len(keys), np.int64)
    for row in range(len(keys)):
        found[row] = find(cells, first, slots, width, keys[row])
    return found


@compiled
def insert_all(cells: Cells, first: int, slots: int, keys: Hashes, weights: Cells) -> int:
    """Adds keys with their rows of weights, and returns how many were new. There must be room."""
    added, width = 0, 2 + weights.shape[1]
    for row in range(len(keys)):
        slot = np.int64(keys[row] % np.uint64(slots))
        while True:
            cell = first + slot * width
            found = np.uint64(cells[cell]) | np.uint64(cells[cell + 1]) << np.uint64(32)
            if found == keys[row] or found == 0:
                break
            slot = slot + 1 if slot + 1 < slots else np.int64(0)
        if found == 0:
            cells[cell], cells[cell + 1] = keys[row], keys[row] >> np.uint64(32)
            for column in range(width - 2):
                cells[cell + 2 + column] = weights[row, column]
            added += 1
    return added


class TableBuilder:
    """Fills tables with n-grams, which must come from the shortest on.

    Pruning can leave an n-gram without its suffix or its context, and a look-up needs both.

    Those are added with the probability that backing off gives them, so no score changes.
    """

    def __init__(self, spellings: list[bytes], form: TextForm, counts: Sequence[int]) -> None:
        """`counts` says how many n-grams to expect of each length from 2."""
        slots = [len(spellings), *map(table_slots, counts)]
        sizes = [size * slot_cells(length, len(slots)) for length, size in enumerate(slots, 1)]
        places = np.column_stack([np.cumsum(sizes) - sizes, slots])
        self.tables = NgramTables(spellings, form, np.zeros(sum(sizes), np.uint32), places)
        self._filled = [0] * len(slots)

    def add(self, ngrams: Ints, log10: Floats, backoff: Floats) -> None:
        """Adds `[n-grams, length]` word ids, with their log10 probabilities and back-offs."""
        if ngrams.shape[1] == 1:
            self.tables.entries(1)[1][ngrams[:, 0]] = _weights(log10, backoff)
        else:
            self._link(ngrams)
            self._insert(ngrams, log10, backoff)

    def _link(self, ngrams: Ints) -> Floats:
        """Flags their suffixes and contexts, and returns their scores by backing off."""
        suffixes = self._locate(ngrams[:, 1:].copy())
        shorter = self.tables.cells[suffixes] & ~np.uint32(SIGN)
        self.tables.cells[suffixes] = shorter
        contexts = self._locate(ngrams[:, :-1].copy()) + 1
        backoff = self.tables.cells[contexts]
        backoff[backoff == SIGN] = 0
        self.tables.cells[contexts] = backoff
        return backoff.view(np.float32) - shorter.view(np.float32)

    def _locate(self, ngrams: Ints) -> Ints:
        """The cell of each one's probability. It is valid until a table next grows."""
        length = ngrams.shape[1]
        first, slots = self.tables.places[length - 1].tolist()
        if length == 1:
            return 2 * ngrams[:, 0]
        width = slot_cells(length, self.tables.order)
        cells = _find_all(self.tables.cells, first, slots, width, _keys(ngrams))
        if cells.min() != NONE:
            return cells
        missing = ngrams[cells == NONE]
        missing = missing[np.unique(_keys(missing), return_index=True)[1]]
        self._insert(missing, self._link(missing), np.zeros(len(missing)))
        return self._locate(ngrams)

    def _insert(self, ngrams: Ints, log10: Floats, backoff: Floats) -> None:
        length = ngrams.shape[1]
        if (needed := self._filled[length - 1] + len(ngrams)) > _FULLEST * self._slots(length):
            self._grow(length, 2 * table_slots(needed))
        weights = _weights(log10, backoff)[:, : slot_cells(length, self.tables.order) - 2]
        self._filled[length - 1] += self._put(length, _keys(ngrams), weights)

    def _grow(self, length: int, slots: int) -> None:
        keys, weights = self.tables.entries(length)
        self.tables.places[length - 1] = len(self.tables.cells), slots
        room = slots * slot_cells(length, self.tables.order)
        self.tables = replace(self.tables, cells=np.pad(self.tables.cells, (0, room)))
        self._put(length, keys, weights)

    def _slots(self, length: int) -> int:
        return int(self.tables.places[length - 1, 1])

    def _put(self, length: int, keys: Hashes, weights: Cells) -> int:
        first, slots = self.tables.places[length - 1].tolist()
        return insert_all(self.tables.cells, first, slots, keys, np.ascontiguousarray(weights))


@compiled
def _keys(ngrams: Ints) -> Hashes:
    keys = np.empty(len(ngrams), np.uint64)
    for row in range(len(ngrams)):
        key = np.uint64(ngrams[row, -1])
        for column in range(ngrams.shape[1] - 2, -1, -1):
            key = key * KEY_FACTOR ^ np.uint64(ngrams[row, column] + 1) * WORD_FACTOR
        keys[row] = key
    return keys


def _weights(log10: Floats, backoff: Floats) -> Cells:
    """Those of n-grams that are as yet no suffix and no context."""
    pairs = [-np.abs(np.minimum(log10, 0)), np.where(backoff == 0, -0.0, backoff)]
    return (
        np.stack(pairs, 1).clip(-LARGEST_WEIGHT, LARGEST_WEIGHT).astype(np.float32).view(np.uint32)
    )
