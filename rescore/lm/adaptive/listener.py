"""All that is learned from one recording."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rescore.arrays import Floats, Ints
from rescore.lm.adaptive.cache import Cache
from rescore.lm.adaptive.learner import Learner
from rescore.lm.adaptive.rule import Rule
from rescore.lm.table import UNKNOWN, TableView, WordTable
from rescore.lm.trace import Head, Trace
from rescore.text.words import lower_case


@dataclass(frozen=True)
class Heard:
    """Entries of a word table, and each network's trace of them, by its column."""

    table: WordTable
    words: Ints
    traces: Mapping[int, Trace]

    def take(self, nodes: Ints) -> "Heard":
        traces = {column: trace.take(nodes) for column, trace in self.traces.items()}
        return Heard(self.table, self.words[nodes], traces)


class Listener:
    """A learner for each network, and one cache, whose keys are the first network's contexts."""

    def __init__(self, heads: Mapping[int, Head], rule: Rule, *, any_case: bool = True) -> None:
        self._rule = rule
        self._learners = {column: Learner(head, rule) for column, head in heads.items()}
        self._cache = Cache.empty(heads[min(heads)].vectors.shape[1] if heads else 0)
        numbers: dict[str, int] = {}
        fold = lower_case if any_case else str
        self._view = TableView(lambda word: numbers.setdefault(fold(word), len(numbers)))

    def fresh(self) -> "Listener":
        """A listener for a new recording. What this one has learned is its stored state."""
        fresh = copy.copy(self)
        fresh._learners = {at: Learner(x.head, self._rule) for at, x in self._learners.items()}
        return fresh

    def score(self, heard: Heard, static: Floats) -> tuple[Floats, Floats]:
        """The models' columns `static` as they now are, and what the cache recalls."""
        logp = static.copy()
        for column, learner in self._learners.items():
            logp[:, column] = learner.score(heard.traces[column])
        return logp, self._cache.recall(*self._entries(heard))

    def observe(self, heard: Heard, weights: Floats) -> None:
        """`heard` is in the order spoken."""
        self._cache = self._cache.adding(*self._learn(heard, weights))

    def study(self, notes: Heard) -> None:
        """Before anything is heard. The notes stay in the cache for good."""
        self._cache = Cache.holding(*self._learn(notes, np.ones(len(notes.words))))

    def _learn(self, heard: Heard, weights: Floats) -> tuple[Floats, Ints, Floats]:
        for column, learner in self._learners.items():
            learner.observe(heard.traces[column], weights)
        # <unk> is no one word, so it is not heard again.
        return *self._entries(heard), weights * (heard.words != UNKNOWN)

    def _entries(self, heard: Heard) -> tuple[Floats, Ints]:
        words = self._view.ids(heard.table)[heard.words]
        if not self._learners:
            return np.empty((len(words), 0), np.float32), words
        trace = heard.traces[min(self._learners)]
        return trace.contexts[trace.rows[trace.firsts]], words
