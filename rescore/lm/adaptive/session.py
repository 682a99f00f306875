"""What a recording teaches: adapted networks, and a neural cache (Grave et al. 2017)."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rescore.lm.adaptive.head import AdaptedHead
from rescore.lm.adaptive.rule import UpdateRule
from rescore.lm.interface import NOT_FOUND, UNKNOWN, TableView, Trace, WordTable
from rescore.lm.mixture import Mixture
from rescore.text.normalize import word_key
from rescore.utils.arrays import Floats, Ints

if TYPE_CHECKING:
    from rescore.lm.adaptive.network import AdaptedNetwork

_SHARPNESS = 10.0
# Two contexts' affinity, if they are the same; and if there is no network to tell any apart.
_SAME_AFFINITY, _BLIND_AFFINITY = 5.0, 0.002
_RECENT_WORDS = 100  # a word this far back counts half
_MOST_RECENT = 4000  # entries, beside the pinned ones
_PINNED_WORDS = 300  # the pinned entries together count as this many recent ones, at most
_MOST_PINNED = 2000
_BLOCK_AFFINITIES = 1 << 20


@dataclass(frozen=True)
class TracedWords:
    """Entries of a word table, and each network's trace of them, by its column."""

    table: WordTable
    words: Ints
    traces: Mapping[int, Trace]

    def take(self, nodes: Ints) -> "TracedWords":
        """Those nodes, in that order."""
        traces = {column: trace.take(nodes) for column, trace in self.traces.items()}
        return TracedWords(self.table, self.words[nodes], traces)


class AdaptiveSession:
    """One recording's adapted heads or networks, and its cache.

    The cache's keys are the first network's contexts. A head learns from traces. A whole network
    runs again, after the words that it last read.
    """

    def __init__(self, mixture: Mixture, rule: UpdateRule) -> None:
        self._rule, heads = rule, mixture.heads()
        self._heads: dict[int, AdaptedHead] = {}
        self.networks: dict[int, AdaptedNetwork] = {}  # those that learn whole, by column
        if heads and rule.scope == "all" and rule.rate:
            from rescore.lm.adaptive import network

            self.networks = {
                column: network.AdaptedNetwork(mixture.models[column], rule) for column in heads
            }
        else:
            self._heads = {column: AdaptedHead(head, rule) for column, head in heads.items()}
        self._keyed_by = min(heads, default=None)
        self._cache = _Cache.empty(heads[min(heads)].vectors.shape[1] if heads else 0)
        # The cache tells letter cases apart only where the models do. It knows a word by its hash,
        # which is never NOT_FOUND, because a table of them would grow for as long as speech lasts.
        self._known = TableView(lambda word: hash(word) if mixture.knows(word) else None)
        self._unknown = TableView(lambda word: hash(word_key(word)))

    def fresh(self) -> "AdaptiveSession":
        """A session for a new recording, which starts from what this one has learned."""
        fresh = copy.copy(self)
        fresh._heads = {at: AdaptedHead(x.head, self._rule) for at, x in self._heads.items()}
        fresh.networks = {column: each.fresh() for column, each in self.networks.items()}
        return fresh

    def forget_context(self) -> None:
        """Makes the next words follow nothing. What was learned stays."""
        for each in self.networks.values():
            each.forget_context()

    def score(self, traced: TracedWords, static: Floats) -> tuple[Floats, Floats]:
        """The columns `static`, `[nodes, models]`, under the adapted heads; and the cache's terms.

        Those are `[nodes, 2]`, as `Mixing.combine` takes them in `recalled`.
        """
        logp = static.copy()
        for column, head in self._heads.items():
            logp[:, column] = head.score(traced.traces[column])
        return logp, self._cache.recall(*self._entries(traced))

    def observe(self, traced: TracedWords, weights: Floats | None) -> dict[int, Floats]:
        """Learns from words in the order spoken, each by its weight.

        Without `weights` they are only context. Returns the whole networks' columns for them, from
        before they learned.
        """
        if weights is not None:
            self._cache = self._cache.adding(*self._entries(traced), weights)
        return self._learn(traced, weights)

    def study(self, notes: TracedWords, logp: Floats) -> None:
        """Learns from the user's notes, before any speech.

        The words with the lowest `logp`, `[words]`, stay in the cache for good.
        """
        self._learn(notes, confidence := 1.0 * (notes.words != UNKNOWN))
        keys, words = self._entries(notes)
        kept = np.argsort(logp, kind="stable")[:_MOST_PINNED]
        self._cache = _Cache(keys[kept], words[kept], confidence[kept], pinned=len(kept))

    def _learn(self, traced: TracedWords, weights: Floats | None) -> dict[int, Floats]:
        if weights is not None:
            for column, head in self._heads.items():
                head.observe(traced.traces[column], weights)
        return {at: x.read(traced.table, traced.words, weights) for at, x in self.networks.items()}

    def _entries(self, traced: TracedWords) -> tuple[Floats, Ints]:
        known, unknown = (
            view.ids(traced.table)[traced.words] for view in (self._known, self._unknown)
        )
        words = np.where(known == NOT_FOUND, unknown, known)
        if self._keyed_by is None:
            return np.empty((len(words), 0), np.float32), words
        trace = traced.traces[self._keyed_by]
        return trace.contexts[trace.rows[trace.firsts]], words


@dataclass(frozen=True)
class _Cache:
    """Past contexts, and the word that followed each. The first `pinned` entries never age."""

    keys: Floats  # [entries, width]; the width may be 0
    words: Ints
    confidence: Floats
    pinned: int = 0

    @classmethod
    def empty(cls, width: int) -> "_Cache":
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

    def adding(self, keys: Floats, words: Ints, confidence: Floats) -> "_Cache":
        def joined(old: NDArray[Any], new: NDArray[Any]) -> NDArray[Any]:
            recent = np.concatenate([old[self.pinned :], new])
            return np.concatenate([old[: self.pinned], recent[-_MOST_RECENT:]])

        return _Cache(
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
