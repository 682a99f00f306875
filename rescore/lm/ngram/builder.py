"""Filling the hash tables with blocks of n-grams, the shorter ones first."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rescore.arrays import Floats, Hashes, Ints
from rescore.compiled import compiled
from rescore.lm.ngram.header import table_slots
from rescore.lm.ngram.tables import (
    KEY_FACTOR,
    LARGEST_WEIGHT,
    NONE,
    SIGN,
    WORD_FACTOR,
    Cells,
    NgramTables,
    find_all,
    insert_all,
    slot_cells,
)
from rescore.lm.text_form import TextForm

_FULLEST = 0.8  # past this share of its slots, a table is slow to search


class TableBuilder:
    """Pruning can leave an n-gram without its suffix or its context, and a look-up needs both.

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
        """`ngrams` has a row of word ids for each."""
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
        cells = find_all(self.tables.cells, first, slots, width, _keys(ngrams))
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
