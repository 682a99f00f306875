"""A model with finitely many states, unrolled into a table as a search asks for its steps."""

from typing import Any

import numpy as np

from rescore.arrays import GrowingArray, Ints
from rescore.lattice.labels import NO_LABEL
from rescore.lm.interface import Forest, LanguageModel, States
from rescore.lm.table import END, WordTable
from rescore.numbering import Numbering

START = 0


class Automaton:
    """States are numbered by their keys. A step is a state and a label, and is scored once."""

    def __init__(self, model: LanguageModel[Any], table: WordTable) -> None:
        self._model, self._table = model, table
        self._steps, self._keys = Numbering(), Numbering()
        self._batches: list[States] = [model.start()]
        self._keys.add(self._batches[0].keys().view(np.int64))
        columns = len(model.vocabulary_sizes)
        self.next_state = GrowingArray(np.int64)
        self.logp = GrowingArray(np.float64, columns)
        self.known = GrowingArray(np.bool_, columns)

    @property
    def states(self) -> int:
        return sum(map(len, self._batches))

    def steps(self, states: Ints, labels: Ints) -> Ints:
        """The row of `next_state`, `logp` and `known` for each pair."""
        steps, new = self._steps.add(states << 32 | labels - NO_LABEL)
        if len(new):
            self._unroll(states[new], labels[new])
        return steps

    def _unroll(self, states: Ints, labels: Ints) -> None:
        next_state = states.copy()
        logp = np.zeros((len(states), len(self._model.vocabulary_sizes)))
        known = np.ones(logp.shape, bool)
        if len(spoken := np.flatnonzero(labels != NO_LABEL)):
            starts, order = self._take(states[spoken])
            spoken, nodes = spoken[order], np.arange(len(spoken))
            scores = self._model.score(starts, Forest(~nodes, labels[spoken], self._table), nodes)
            logp[spoken], known[spoken] = scores.logp, scores.known
            next_state[spoken], new = self._keys.add(scores.states.keys().view(np.int64))
            self._store(scores.states.take(new))
        next_state[labels == END] = START
        self.next_state.extend(next_state)
        self.logp.extend(logp)
        self.known.extend(known)

    def _store(self, states: States) -> None:
        """Joins batches of like size, so there are few of them and each state is seldom copied."""
        while self._batches and len(self._batches[-1]) <= 4 * len(states):
            states = self._batches.pop().join([states])
        if len(states):
            self._batches.append(states)

    def _take(self, numbers: Ints) -> tuple[States, Ints]:
        """The states, batch by batch, and the place of each in `numbers`."""
        parts, places, first = [], [], 0
        for batch in self._batches:
            places.append(np.flatnonzero((numbers >= first) & (numbers < first + len(batch))))
            parts.append(batch.take(numbers[places[-1]] - first))
            first += len(batch)
        return parts[0].join(parts[1:]), np.concatenate(places)
