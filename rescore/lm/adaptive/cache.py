"""A neural cache (Grave et al. 2017): a word is likely again in a context like its last one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rescore.arrays import Floats, Ints

_SHARPNESS = 10.0
# Two contexts' affinity, if they are the same; and if there is no network to tell any apart.
_SAME_AFFINITY, _BLIND_AFFINITY = 5.0, 0.002
_RECENT_WORDS = 100  # a word this far back counts half
_MOST_HEARD = 4000
_PINNED_WORDS = 300  # the pinned entries together count as this many recent ones, at most
_BLOCK_AFFINITIES = 1 << 20


@dataclass(frozen=True)
class Cache:
    """The first `pinned` entries never age."""

    keys: Floats  # [entries, width]; the width may be 0
    words: Ints
    confidence: Floats
    pinned: int = 0

    @classmethod
    def empty(cls, width: int) -> "Cache":
        return cls(np.empty((0, width), np.float32), np.empty(0, np.int64), np.empty(0))

    def recall(self, keys: Floats, words: Ints) -> Floats:
        """`[queries, 2]`: the odds for the cache against the models, and the part for the word.

        What is doubtful in an entry counts for the models.
        """
        recalled = np.zeros((len(words), 2))
        if not len(self.words):
            return recalled
        # What all contexts share says nothing about which are alike.
        centre = self.keys.sum(0) / (len(self.keys) + 1)
        stored = _directions(self.keys - centre)
        scale = _SAME_AFFINITY * np.exp(-_SHARPNESS) if keys.shape[1] else _BLIND_AFFINITY
        weights = scale * self._recency()
        sure = (weights * self.confidence).astype(np.float32)
        doubtful = (weights * (1 - self.confidence)).astype(np.float32)
        block = max(_BLOCK_AFFINITIES // len(stored), 64)
        for first in range(0, len(words), block):
            rows = slice(first, first + block)
            affinity = _SHARPNESS * _directions(keys[rows] - centre) @ stored.T
            np.exp(affinity, out=affinity)
            for_models = 1 + affinity @ doubtful
            recalled[rows, 0] = affinity @ sure / for_models
            affinity *= words[rows, None] == self.words
            recalled[rows, 1] = affinity @ sure / for_models
        return recalled

    def adding(self, keys: Floats, words: Ints, confidence: Floats) -> "Cache":
        def joined(old: NDArray[Any], new: NDArray[Any]) -> NDArray[Any]:
            heard = np.concatenate([old[self.pinned :], new])
            return np.concatenate([old[: self.pinned], heard[-_MOST_HEARD:]])

        return Cache(
            joined(self.keys, keys),
            joined(self.words, words),
            joined(self.confidence, confidence),
            self.pinned,
        )

    def _recency(self) -> Floats:
        recency = 1 / (1 + np.arange(len(self.words), 0, -1) / _RECENT_WORDS)
        recency[: self.pinned] = _PINNED_WORDS / max(self.pinned, _PINNED_WORDS)
        return recency


def _directions(vectors: Floats) -> Floats:
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    directions: Floats = vectors / (lengths[:, None] + np.float32(1e-9))
    return directions
