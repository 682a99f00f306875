"""ARPA and KenLM models behind the forest interface."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import kenlm
import numpy as np
from numpy.typing import NDArray

from rescore.arrays import Hashes, Ints
from rescore.lm.interface import NO_NODES, Forest, Scores
from rescore.lm.ngram.header import NgramHeader
from rescore.lm.table import END, NOT_FOUND, TableView
from rescore.text.words import SENTENCE_END, UNKNOWN_WORD

# An ARPA file may say -inf, which a weight of zero would turn into NaN.
_LOWEST_LOG10 = -100.0


@dataclass(frozen=True)
class NgramStates:
    states: NDArray[Any]  # of kenlm.State, which holds only the words that can still matter

    def __len__(self) -> int:
        return len(self.states)

    def take(self, rows: Ints) -> "NgramStates":
        return NgramStates(self.states[rows])

    def join(self, others: Sequence["NgramStates"]) -> "NgramStates":
        return NgramStates(np.concatenate([part.states for part in (self, *others)]))

    def keys(self) -> Hashes:
        return np.fromiter(map(hash, self.states), np.int64, len(self)).view(np.uint64)


class NgramModel:
    spans_sentences = False

    def __init__(self, model: kenlm.Model, header: NgramHeader) -> None:
        self.vocabulary_sizes = (header.unigrams - 2,)  # <s> and <unk> are not words
        self.form, self.rules_version = header.form, header.rules_version
        self._model = model
        self._sentence_start = kenlm.State()
        model.BeginSentenceWrite(self._sentence_start)
        # kenlm takes spellings, so ids here number the spellings that have been asked for.
        self._spellings = [SENTENCE_END]
        self._ids = {SENTENCE_END: END}
        self._view = TableView(self._find)

    def knows(self, word: str) -> bool:
        return word in self._model

    def _find(self, word: str) -> int | None:
        if word not in self._ids and self.knows(word):
            self._ids[word] = len(self._spellings)
            self._spellings.append(word)
        return self._ids.get(word)

    def start(self) -> NgramStates:
        return NgramStates(np.array([self._sentence_start], object))

    def score(
        self, starts: NgramStates, forest: Forest, keep: Ints = NO_NODES
    ) -> Scores[NgramStates]:
        ids = self._view.ids(forest.table)[forest.word]
        # Negative indices do the work: NOT_FOUND reaches <unk>, and ~k reaches start state k.
        spellings = [*self._spellings, UNKNOWN_WORD]
        states = [kenlm.State() for _ in range(len(forest))] + starts.states[::-1].tolist()
        step, log10 = self._model.BaseScore, []
        for node, (parent, word) in enumerate(
            zip(forest.parent.tolist(), ids.tolist(), strict=True)
        ):
            log10.append(step(states[parent], spellings[word], states[node]))
            if word == END:
                states[node] = self._sentence_start
        logp = np.fmax(log10, _LOWEST_LOG10) * math.log(10)
        kept = np.fromiter(map(states.__getitem__, keep.tolist()), object, len(keep))
        return Scores(logp[:, None], (ids != NOT_FOUND)[:, None], NgramStates(kept))
