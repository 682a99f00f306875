"""Numbering integer keys by a compiled hash table."""

import numpy as np

from rescore.utils.arrays import Ints
from rescore.utils.compiled import in_place, inlined
from rescore.utils.intrinsics import prefetch

_KEYS_AHEAD = 64
_HASH_FACTOR = 0x2545F4914F6CDD1D


class Numbering:
    """Numbers 64-bit keys from 0, in the order that they first appear."""

    def __init__(self, expected: int = 256) -> None:
        self._slots = empty_slots(expected)
        self._count = 0

    def add(self, keys: Ints) -> tuple[Ints, Ints]:
        """Each key's number, and the places in `keys` of those that are new."""
        if 2 * (most := self._count + len(keys)) > len(self._slots):
            smaller, self._slots = self._slots, empty_slots(most)
            _move(smaller, self._slots)
        numbers, new = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
        added = _add(self._slots, keys, self._count, numbers, new)
        self._count += added
        return numbers, new[:added]


def empty_slots(keys: int) -> Ints:
    """A hash table with room for that many keys: rows of a key and its number, or of -1."""
    return np.full((1 << (2 * keys).bit_length(), 2), -1)


@inlined
def _home(slots: Ints, key: int) -> int:
    mixed = (key ^ key >> 29) * _HASH_FACTOR
    return (mixed ^ mixed >> 32) & len(slots) - 1


@inlined
def number_of(slots: Ints, key: int, unused: int) -> int:
    """The key's number in `empty_slots`. A new key is stored with the number `unused`."""
    slot = _home(slots, key)
    while slots[slot, 1] >= 0:
        if slots[slot, 0] == key:
            number: int = slots[slot, 1]
            return number
        slot = slot + 1 & len(slots) - 1
    slots[slot, 0], slots[slot, 1] = key, unused
    return unused


@in_place
def _add(slots: Ints, keys: Ints, count: int, numbers: Ints, new: Ints) -> int:
    added = 0
    for place in range(len(keys)):
        prefetch(slots, 2 * _home(slots, keys[min(place + _KEYS_AHEAD, len(keys) - 1)]))
        numbers[place] = number = number_of(slots, keys[place], count + added)
        if number == count + added:
            new[added] = place
            added += 1
    return added


@in_place
def _move(slots: Ints, larger: Ints) -> None:
    for row in range(len(slots)):
        if slots[row, 1] >= 0:
            number_of(larger, slots[row, 0], slots[row, 1])
