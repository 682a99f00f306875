"""Numbering integer keys by a compiled hash table."""

import numpy as np

from rescore.utils.arrays import Ints
from rescore.utils.compiled import compiled, inlined

_HASH_FACTOR = 0x2545F4914F6CDD1D


class Numbering:
    """Numbers 64-bit keys from 0, in the order that they first appear."""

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
