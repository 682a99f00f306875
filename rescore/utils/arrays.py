"""The array types that pass between modules, and what NumPy lacks for them.

Nearly every module imports this one, so it must not import numba.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Ints = NDArray[np.signedinteger[Any]]
Floats = NDArray[np.floating[Any]]
Bools = NDArray[np.bool_]
Hashes = NDArray[np.uint64]
Bytes = NDArray[np.uint8]
Objects = NDArray[np.object_]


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
