"""The hash tables of KenLM's probing layout (Heafield 2011), as one array of 32-bit cells.

A unigram is its log10 probability and back-off, at its word's id. A longer n-gram has a 64-bit key
before these, and the highest order has no back-offs. Two sign bits are flags: that of a
probability is clear if a longer n-gram ends in this one, and a back-off of -0.0 marks an n-gram
that is no context.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rescore.arrays import Hashes, Ints
from rescore.compiled import compiled
from rescore.lm.text_form import TextForm

Cells = NDArray[np.uint32]

NONE = -1
SIGN = 1 << 31
LARGEST_WEIGHT = 200  # in log10; one beyond it, or -inf, is as good as this
# An n-gram's key starts as its last word's id, and takes in each word before with these.
KEY_FACTOR = np.uint64(8978948897894561157)
WORD_FACTOR = np.uint64(17894857484156487943)


@dataclass(frozen=True)
class NgramTables:
    """The suffix and the context of each n-gram are in them too. The order is 2 or more."""

    spellings: list[bytes]  # by id; <unk> is 0
    form: TextForm
    cells: Cells
    places: Ints  # for each order, its first cell and its number of slots

    @property
    def order(self) -> int:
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
    return 2 if length == 1 else 3 if length == order else 4


def longer_keys(suffixes: Hashes, first_words: Ints) -> Hashes:
    return suffixes * KEY_FACTOR ^ (first_words + 1).astype(np.uint64) * WORD_FACTOR


@compiled
def find(cells: Cells, first: int, slots: int, width: int, key: Any) -> int:
    """The cell of the n-gram's probability, or -1."""
    slot = np.int64(key % np.uint64(slots))
    for _ in range(slots):
        cell = first + slot * width
        found = np.uint64(cells[cell]) | np.uint64(cells[cell + 1]) << np.uint64(32)
        if found == key or found == 0:
            return int(cell + 2) if found else NONE
        slot = slot + 1 if slot + 1 < slots else np.int64(0)
    return NONE


@compiled
def find_all(cells: Cells, first: int, slots: int, width: int, keys: Hashes) -> Ints:
    found = np.empty(len(keys), np.int64)
    for row in range(len(keys)):
        found[row] = find(cells, first, slots, width, keys[row])
    return found


@compiled
def insert_all(cells: Cells, first: int, slots: int, keys: Hashes, weights: Cells) -> int:
    """Returns how many keys were new; the others keep their weights. There must be room."""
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
