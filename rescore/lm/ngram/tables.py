"""The hash tables of KenLM's probing layout (Heafield 2011), and how they are filled.

They are one array of 32-bit cells.

A unigram is its log10 probability and back-off, at its word's id. A longer n-gram has a 64-bit key
before these, and the highest order has no back-offs. Two sign bits are flags: that of a
probability is clear if a longer n-gram ends in this one, and a back-off of -0.0 marks an n-gram
that is no context.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rescore.lm.model_file import TextForm
from rescore.lm.ngram.header import table_slots
from rescore.utils.arrays import Floats, Hashes, Ints
from rescore.utils.compiled import in_place, inlined
from rescore.utils.intrinsics import eight_bytes, prefetch

Cells = NDArray[np.uint32]

NONE = -1
SIGN = 1 << 31
LARGEST_WEIGHT = 200  # in log10; one beyond it, or -inf, is as good as this
# An n-gram's key starts as its last word's id, and takes in each word before with these.
KEY_FACTOR = np.uint64(8978948897894561157)
WORD_FACTOR = np.uint64(17894857484156487943)

# Longer n-grams are most of the memory but few of the look-ups, so their tables are fuller.
_FIRST_DENSE, _DENSE_SLOTS_PER_ENTRY = 4, 1.2
_FULLEST = 0.875  # past this share of its slots, a table is slow to search
_ROWS_TOGETHER, _ROWS_AHEAD, _CELLS_PER_LINE = 1 << 16, 24, 16
_NAN = 0x7FC00000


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
        if length == 1:
            words, cells = len(self.spellings), self.cells[self.places[0, 0] :]
            return np.arange(words, dtype=np.uint64), cells[: 2 * words].reshape(-1, 2)
        rows = self.slots(length)
        rows = rows.take(np.flatnonzero(slot_keys(rows)), 0)
        return slot_keys(rows).copy(), rows[:, 2:]

    def slots(self, length: int) -> Cells:
        """The hash table of a length over 1, with a row for each slot."""
        first, slots = self.places[length - 1]
        return self.cells[first:][: slots * slot_cells(length, self.order)].reshape(slots, -1)


def slot_keys(slots: Cells) -> Hashes:
    """A view of the key in each row of a hash table. That of an empty slot is 0."""
    return slots[:, :2].view("<u8")[:, 0]


def slot_cells(length: int, order: int) -> int:
    """How many cells an n-gram of that length takes, in a model of that order."""
    return 2 if length == 1 else 3 if length == order else 4


def longer_keys(suffixes: Hashes, first_words: Ints) -> Hashes:
    """The keys of n-grams, from those of their suffixes and the ids of their first words."""
    return suffixes * KEY_FACTOR ^ (first_words + 1).astype(np.uint64) * WORD_FACTOR


def home_slots(keys: Hashes, slots: int) -> Ints:
    """The slot at which the search for each key begins."""
    size = np.uint64(slots)
    # NumPy divides by a constant without the slow instruction that it uses for a remainder.
    return (keys - keys // size * size).view(np.int64)


@inlined
def find(cells: Cells, first: int, slots: int, width: int, key: Any) -> int:
    """The cell of the probability of the n-gram with that key, or -1. A slot has `width` cells."""
    cell = first + width * probe(cells, first, slots, width, key, np.int64(key % np.uint64(slots)))
    return cell + 2 if key and eight_bytes(cells, cell) == key else NONE


@inlined
def probe(cells: Cells, first: int, slots: int, width: int, key: Any, slot: Any) -> int:
    """The first slot from `slot` on that has the key or is empty, if there is one."""
    for _ in range(slots):
        found = eight_bytes(cells, first + slot * width)
        if found == key or found == 0:
            break
        slot = slot + 1 if slot + 1 < slots else 0
    return int(slot)


@in_place
def _insert_all(
    cells: Cells, first: int, slots: int, width: int, keys: Hashes, homes: Ints, weights: Cells
) -> int:
    """Adds keys with their rows of weights, and returns how many were new. There must be room."""
    added = 0
    for row in range(len(keys)):
        fetch_ahead(cells, first, width, homes, row)
        cell = first + width * probe(cells, first, slots, width, keys[row], homes[row])
        if eight_bytes(cells, cell) == 0:
            cells[cell], cells[cell + 1] = keys[row], keys[row] >> np.uint64(32)
            cells[cell + 2] = weights[row, 0]
            if width > 3:
                cells[cell + 3] = weights[row, 1]
            added += 1
    return added


@inlined
def fetch_ahead(cells: Cells, first: int, width: int, homes: Ints, row: int) -> None:
    """Prefetches the slots of a later row, since memory serves many reads in the time of one."""
    cell = first + homes[min(row + _ROWS_AHEAD, len(homes) - 1)] * width
    prefetch(cells, cell)
    prefetch(cells, cell + _CELLS_PER_LINE)


class TableBuilder:
    """Fills tables with n-grams, which must come from the shortest on.

    Pruning can leave an n-gram without its suffix or its context, and a look-up needs both.
    Those are added with the probability that backing off gives them, so no score changes.
    """

    def __init__(self, spellings: list[bytes], form: TextForm, counts: Sequence[int]) -> None:
        """`counts` says how many n-grams to expect of each length from 2."""
        slots = [len(spellings), *map(_slots_for, counts, itertools.count(2))]
        sizes = [size * slot_cells(length, len(slots)) for length, size in enumerate(slots, 1)]
        places = np.column_stack([np.cumsum(sizes) - sizes, slots])
        self.tables = NgramTables(spellings, form, np.zeros(sum(sizes), np.uint32), places)
        self._filled = [0] * len(slots)

    def add(self, ngrams: Ints, weights: Cells) -> None:
        """Adds `[n-grams, length]` word ids, with their `packed_weights`."""
        if ngrams.shape[1] == 1:
            self.tables.entries(1)[1][ngrams[:, 0]] = weights
        else:
            self._insert(ngrams.shape[1], self._link(ngrams)[0], weights)

    def _link(self, ngrams: Ints) -> tuple[Hashes, Floats]:
        """Flags their suffixes and contexts. Returns their keys and backed-off scores."""
        length, keys = ngrams.shape[1], _keys(ngrams)
        first, slots = self.tables.places[length - 2].tolist()
        width, parts = slot_cells(length - 1, self.tables.order), keys[1:]
        found = np.empty(parts.shape, np.uint32)
        _flag(self.tables.cells, first, slots, width, parts, home_slots(parts, slots), found)
        log10, backoff = found.view(np.float32)
        scores = backoff - log10
        if len(rows := np.flatnonzero(np.isnan(scores))):
            missing = np.vstack([ngrams[np.isnan(log10), 1:], ngrams[np.isnan(backoff), :-1]])
            self._add_missing(missing[np.unique(_keys(missing)[0], return_index=True)[1]])
            scores[rows] = self._link(ngrams[rows])[1]
        return keys[0], scores

    def _add_missing(self, ngrams: Ints) -> None:
        keys, log10 = self._link(ngrams)
        weights = packed_weights(np.column_stack([log10, np.zeros(len(log10))]))
        self._insert(ngrams.shape[1], keys, weights)

    def _insert(self, length: int, keys: Hashes, weights: Cells) -> None:
        needed = self._filled[length - 1] + len(keys)
        if needed > _FULLEST * self.tables.places[length - 1, 1]:
            self._grow(length, _slots_for(needed + needed // 4, length))
        self._filled[length - 1] += self._put(length, keys, weights)

    def _grow(self, length: int, slots: int) -> None:
        """The later tables move up, since a copy of them all would double the memory."""
        keys, weights = self.tables.entries(length)
        cells, places = self.tables.cells, self.tables.places
        width, size = slot_cells(length, self.tables.order), len(cells)
        first, end = places[length - 1, 0], places[length - 1] @ (1, width)
        added = (slots - places[length - 1, 1]) * width
        cells.resize(size + added, refcheck=False)  # no view of it outlives a call of `add`
        cells[end + added :] = cells[end:size]
        cells[first : end + added] = 0
        places[length - 1, 1] = slots
        places[length:, 0] += added
        for start in range(0, len(keys), _ROWS_TOGETHER):
            part = slice(start, start + _ROWS_TOGETHER)
            self._put(length, keys[part], weights[part].copy())

    def _put(self, length: int, keys: Hashes, weights: Cells) -> int:
        first, slots = self.tables.places[length - 1].tolist()
        width, homes = slot_cells(length, self.tables.order), home_slots(keys, slots)
        return _insert_all(self.tables.cells, first, slots, width, keys, homes, weights)


def _slots_for(entries: int, length: int) -> int:
    return (
        table_slots(entries) if length < _FIRST_DENSE else int(_DENSE_SLOTS_PER_ENTRY * entries) + 1
    )


def packed_weights(log10: Floats) -> Cells:
    """The cells for rows of a log10 probability and back-off, as yet of no suffix or context."""
    weights = log10.clip(-LARGEST_WEIGHT, LARGEST_WEIGHT).astype(np.float32)
    np.minimum(weights[:, 0], 0, out=weights[:, 0])
    cells = weights.view(np.uint32)
    cells[:, 0] |= SIGN
    cells[:, 1] |= (log10[:, 1] == 0) * np.uint32(SIGN)
    return cells


def _keys(ngrams: Ints) -> Hashes:
    """Three rows: the keys of the n-grams, of their suffixes and of their contexts."""
    _fill_keys(ngrams, keys := np.empty((3, len(ngrams)), np.uint64))
    return keys


@in_place
def _fill_keys(ngrams: Ints, keys: Hashes) -> None:
    for row in range(len(ngrams)):
        suffix, context = np.uint64(ngrams[row, -1]), np.uint64(ngrams[row, -2])
        word = np.uint64(ngrams[row, -2] + 1) * WORD_FACTOR
        for column in range(ngrams.shape[1] - 3, -1, -1):
            suffix = suffix * KEY_FACTOR ^ word
            word = np.uint64(ngrams[row, column] + 1) * WORD_FACTOR
            context = context * KEY_FACTOR ^ word
        keys[0, row], keys[1, row], keys[2, row] = suffix * KEY_FACTOR ^ word, suffix, context


@in_place
def _flag(
    cells: Cells, first: int, slots: int, width: int, keys: Hashes, homes: Ints, found: Cells
) -> None:
    """Flags the n-grams in row 0 of `keys` as suffixes, and those in row 1 as contexts.

    `found` gets the former's negated log10 probabilities and the latter's back-offs, or else NaN.
    """
    for part in range(2):
        starts = homes[part]
        for row in range(len(starts)):
            fetch_ahead(cells, first, width, starts, row)
            key, cell = keys[part, row], first + starts[row] * width + part
            if width > 2:  # a unigram has no key, and is always there
                cell = first + width * probe(cells, first, slots, width, key, starts[row])
                if eight_bytes(cells, cell) != key:
                    found[part, row] = _NAN
                    continue
                cell += 2 + part
            weight = cells[cell]
            is_kept = (part == 1) & (weight != SIGN)
            cells[cell] = found[part, row] = weight if is_kept else weight & (SIGN - 1)
