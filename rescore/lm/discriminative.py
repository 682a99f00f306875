"""A discriminative LM's n-grams, as a model whose score is a bonus."""

from collections.abc import Mapping

import numpy as np

from rescore.lm.interface import NO_NODES, Forest, RowStates, Scores, WordTable
from rescore.text.normalize import SENTENCE_START, as_typed, lower_case
from rescore.utils.arrays import Ints

Phrase = tuple[str, ...]


class NgramBonuses:
    """Gives each n-gram its bonus at its last word, in any letter case, whatever else ends there.

    A state is the longest run of last words that begins some phrase.
    """

    vocabulary_sizes = (0,)
    rules_version = 0
    spans_sentences = False

    def __init__(self, bonuses: Mapping[Phrase, float]) -> None:
        self._bonuses = {
            tuple(map(stored_spelling, words)): bonus for words, bonus in bonuses.items()
        }
        beginnings = (phrase[:end] for phrase in self._bonuses for end in range(len(phrase)))
        self._runs = list(dict.fromkeys([(), *beginnings]))
        self._states = {run: state for state, run in enumerate(self._runs)}

    def knows(self, word: str) -> bool:
        return False

    def start(self) -> RowStates:
        return RowStates(np.array([[self._states.get((SENTENCE_START,), 0)]]))

    def score(self, starts: RowStates, forest: Forest, keep: Ints = NO_NODES) -> Scores[RowStates]:
        states, bonus = starts.after_room_for(len(forest)), np.zeros((len(forest), 1))
        for node, (parent, word) in enumerate(zip(forest.parent, forest.word, strict=True)):
            states[node], bonus[node] = self._step(states[parent, 0], word, forest.table)
        return Scores(bonus, np.ones(bonus.shape, bool), RowStates(states[keep]))

    def _step(self, state: int, word: int, table: WordTable) -> tuple[int, float]:
        run = (*self._runs[state], stored_spelling(table.spellings[word]))
        endings = [run[start:] for start in range(len(run) + 1)]
        after = next(self._states[ending] for ending in endings if ending in self._states)
        return after, sum(self._bonuses.get(ending, 0.0) for ending in endings)


def stored_spelling(word: str) -> str:
    """The spelling in which a discriminative LM's file holds a word, and so matches it.

    Unlike `word_key`, it keeps ß apart from ss, because stored files may weight each.
    """
    return as_typed(lower_case(word))
