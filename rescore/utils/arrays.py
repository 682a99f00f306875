"""The array types that pass between modules, and what NumPy lacks for them."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rescore.utils.compiled import compiled, inlined

Ints = NDArray[np.signedinteger[Any]]
Floats = NDArray[np.floating[Any]]
Bools = NDArray[np.bool_]
Hashes = NDArray[np.uint64]
Bytes = NDArray[np.uint8]
Objects = NDArray[np.object_]

_HASH_FACTOR = 0x2545F4914F6CDD1D


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """`range(start, start + length)` for each pair, joined into one array."""
    offsets = starts - (np.cumsum(lengths) - lengths)
    joined: Ints = np.repeat(offsets, lengths) + np.arange(lengths.sum())
    return joined


def stable_order(keys: Ints) -> Ints:
    """A stable argsort of keys that are not negative. Up to 16 bits, it takes linear time."""
    return np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")


class GrowingArray:
    """An array that rows are appended to. It doubles its room, so each row is seldom copied."""

    def __init__(self, dtype: DTypeLike, *row_shape: int) -> None:
        self._room = np.empty((64, *row_shape), dtype)
        self.rows: NDArray[Any] = self._room[:0]

    def __len__(self) -> int:
        return len(self.rows)

    def extend(self, rows: NDArray[Any]) -> None:
        """Appends rows. An earlier view of `rows` does not show them."""
        used, needed = len(self.rows), len(self.rows) + len(rows)
        if needed > len(self._room):
            self._room = np.empty((2 * needed, *self._room.shape[1:]), self._room.dtype)
            self._room[:used] = self.rows
        self._room[used:needed] = rows
        self.rows = self._room[:needed]


class Numbering:
    """A hash table that numbers 64-bit keys from 0, in the order that they first appear."""

    def __init__(self, expected: int = 256) -> None:
        self._slots = _empty_slots(expected)
        self._count = 0

    def add(self, keys: Ints) -> tuple[Ints, Ints]:
        """Each key's number, and the places in `keys` of those that are new."""
        if 2 * (most := self._count + len(keys)) > len(self._slots):
            self._slots = _moved(self._slots, _empty_slots(most))
        numbers, new = _add(self._slots, keys, self._count)
        self._count += len(new)
        return numbers, new


def _empty_slots(keys: int) -> Ints:
    """Rows of a key and its number, for open addressing."""
    return np.full((1 << (2 * keys).bit_length(), 2), -1)


@inlined
def _slot(slots: Ints, key: int) -> int:
    mixed = (key ^ key >> 29) * _HASH_FACTOR
    slot = (mixed ^ mixed >> 32) & len(slots) - 1
    while slots[slot, 1] >= 0 and slots[slot, 0] != key:
        slot = slot + 1 & len(slots) - 1
    return slot


@compiled
def _add(slots: Ints, keys: Ints, count: int) -> tuple[Ints, Ints]:
    numbers, new, added = np.empty_like(keys), np.empty_like(keys), 0
    for place in range(len(keys)):
        slot = _slot(slots, keys[place])
        if slots[slot, 1] < 0:
            slots[slot, 0], slots[slot, 1] = keys[place], count + added
            new[added] = place
            added += 1
        numbers[place] = slots[slot, 1]
    return numbers, new[:added]


@compiled
def _moved(slots: Ints, larger: Ints) -> Ints:
    for row in range(len(slots)):
        if slots[row, 1] >= 0:
            slot = _slot(larger, slots[row, 0])
            larger[slot, 0], larger[slot, 1] = slots[row, 0], slots[row, 1]
    return larger
