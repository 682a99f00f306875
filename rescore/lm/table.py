"""The growing table of spellings that forests index, and each model's view of it."""

from collections.abc import Callable, Iterable
from weakref import WeakKeyDictionary

import numpy as np

from rescore.arrays import Ints
from rescore.text.normalize import as_typed, case_forms
from rescore.text.words import SENTENCE_END, UNKNOWN_WORD

END = 0
UNKNOWN = 1
NOT_FOUND = -1


class WordTable:
    """Numbers spellings as they appear. With `any_case`, models may match them in another case."""

    def __init__(self, *, any_case: bool = False) -> None:
        self.any_case = any_case
        self.spellings = [SENTENCE_END, UNKNOWN_WORD]
        self._numbers = {SENTENCE_END: END, UNKNOWN_WORD: UNKNOWN}

    def add(self, words: Iterable[str]) -> list[int]:
        numbers = []
        for word in words:
            if word not in self._numbers:
                self._numbers[word] = len(self.spellings)
                self.spellings.append(word)
            numbers.append(self._numbers[word])
        return numbers

    def forms(self, word: str) -> tuple[str, ...]:
        """The spellings under which a model may hold `word`, the closest first."""
        return case_forms(word) if self.any_case else (word, *{as_typed(word)} - {word})


class TableView:
    """Maps tables to one model's word ids, and looks each spelling up only once."""

    def __init__(self, find: Callable[[str], int | None]) -> None:
        self._find = find
        self._ids: WeakKeyDictionary[WordTable, Ints] = WeakKeyDictionary()

    def ids(self, table: WordTable) -> Ints:
        """The model's id for each entry of `table`, or NOT_FOUND."""
        ids = self._ids.get(table, np.empty(0, np.int64))
        if len(ids) < len(table.spellings):
            added = [self._first(table.forms(word)) for word in table.spellings[len(ids) :]]
            ids = self._ids[table] = np.concatenate([ids, added])
        return ids

    def _first(self, forms: tuple[str, ...]) -> int:
        return next((found for found in map(self._find, forms) if found is not None), NOT_FOUND)
