"""States that are rows of integers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rescore.arrays import Hashes, Ints
from rescore.lm.interface import combine_keys


@dataclass(frozen=True)
class RowStates:
    rows: Ints

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Ints) -> "RowStates":
        return RowStates(self.rows.take(rows, 0))

    def join(self, others: Sequence["RowStates"]) -> "RowStates":
        return RowStates(np.concatenate([part.rows for part in (self, *others)]))

    def keys(self) -> Hashes:
        return combine_keys(list(self.rows.T))

    def after_room_for(self, nodes: int) -> Ints:
        """A blank row for each node, then these rows reversed, so that a parent ~k is state k."""
        return np.concatenate([np.empty((nodes, self.rows.shape[1]), np.int64), self.rows[::-1]])
