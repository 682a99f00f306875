"""A neural cache (Grave et al. 2017): a word is likely again in a context like its last one."""

from dataclasses import dataclass

import numpy as np

from rescore.arrays import Floats, Ints

_SHARPNESS = 10.0
_RECENT_WORDS = 100  # a word this far back counts half
_MOST_HEARD = 4000
_PINNED_WEIGHT = 300.0  # in recent words, for all of them together
# Without a network to tell contexts apart, all are this much alike: a cache of plain words.
_BLIND_AFFINITY = 0.0004
_BLOCK_AFFINITIES = 1 << 20


@dataclass(frozen=True)
class Cache:
    """The first `pinned` entries never age."""

    keys: Floats  # [entries, width]; the width may be 0
    words: Ints
    weights: Floats
    pinned: int = 0

    @classmethod
    def empty(cls, width: int) -> "Cache":
        return cls(np.empty((0, width), np.float32), np.empty(0, np.int64), np.empty(0, np.float32))

    @classmethod
    def holding(cls, keys: Floats, words: Ints, weights: Floats) -> "Cache":
        share = min(_PINNED_WEIGHT / len(words), 1.0)
        return cls(keys, words, (share * weights).astype(np.float32), pinned=len(words))

    def recall(self, keys: Floats, words: Ints) -> Floats:
        """`[queries, 2]`: each context's affinity to all the entries, and to those of its word."""
        recalled = np.zeros((len(words), 2))
        if not len(self.words):
            return recalled
        # What all contexts share says nothing about which are alike.
        centre = self.keys.sum(0) / (len(self.keys) + 1)
        stored, weights = _directions(self.keys - centre), self._aged_weights()
        block = max(_BLOCK_AFFINITIES // len(stored), 64)
        for first in range(0, len(words), block):
            rows = slice(first, first + block)
            affinity = _SHARPNESS * _directions(keys[rows] - centre) @ stored.T
            np.exp(affinity, out=affinity)
            recalled[rows, 0] = affinity @ weights
            affinity *= words[rows, None] == self.words
            recalled[rows, 1] = affinity @ weights
        scaled: Floats = recalled * (np.exp(-_SHARPNESS) if keys.shape[1] else _BLIND_AFFINITY)
        return scaled

    def adding(self, keys: Floats, words: Ints, weights: Floats) -> "Cache":
        pairs = (self.keys, keys), (self.words, words), (self.weights, weights.astype(np.float32))
        keys, words, weights = (
            np.concatenate(
                [old[: self.pinned], np.concatenate([old[self.pinned :], new])[-_MOST_HEARD:]]
            )
            for old, new in pairs
        )
        return Cache(keys, words, weights, self.pinned)

    def _aged_weights(self) -> Floats:
        age = np.arange(len(self.words), 0, -1, dtype=np.float32)
        age[: self.pinned] = 0
        aged: Floats = self.weights / (1 + age / _RECENT_WORDS)
        return aged


def _directions(vectors: Floats) -> Floats:
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    directions: Floats = vectors / (lengths[:, None] + np.float32(1e-9))
    return directions
