"""Kaldi's `words.txt`."""

from pathlib import Path

import numpy as np

from rescore.formats.fields import keyed_lines
from rescore.lattice.lattice import FINAL
from rescore.lattice.utterance import Utterance
from rescore.text.normalize import lower_case
from rescore.utils.arrays import Ints
from rescore.utils.errors import InputError, quote
from rescore.utils.writing import write_text

LARGEST_ID = 2**31 - 1


class Symbols:
    """A symbol table: the id of each word, and the word of each id."""

    def __init__(self, path: Path | None = None) -> None:
        """Without a path, the table holds only `<eps>`."""
        self.path = path
        self.ids: dict[str, int] = {} if path else {"<eps>": 0}
        self.spellings: dict[int, str] = {} if path else {0: "<eps>"}
        for line, word, digits in keyed_lines(path) if path else ():
            if not digits.isdecimal() or len(digits) > 10 or (number := int(digits)) > LARGEST_ID:
                raise InputError("expected a word and its id", path, line)
            if word in self.ids or number in self.spellings:
                raise InputError(f"{quote(word)} or its id {number} is listed twice", path, line)
            self.ids[word], self.spellings[number] = number, word
        self._largest = max(self.spellings, default=0)

    def find(self, word: str) -> int | None:
        """The id of a word as it is spelled, or else in lower or upper case, or else None."""
        if word in self.ids:
            return self.ids[word]
        forms = (lower_case(word), word.upper())
        return next((self.ids[form] for form in forms if form in self.ids), None)

    def arc_labels(self, utterance: Utterance, *, may_add: bool) -> Ints:
        """The word id of each arc: `[arcs]`. Without a table, a number is its own id."""
        lattice = utterance.lattice
        ids = np.zeros(len(lattice.words), np.int64)
        for number in np.flatnonzero(np.bincount(lattice.word))[::-1].tolist():
            if number > FINAL:
                ids[number] = self._id(lattice.words[number], utterance, may_add)
        labels: Ints = ids[lattice.word]
        return labels

    def _id(self, word: str, utterance: Utterance, may_add: bool) -> int:
        if (found := self.find(word) if self.path else self.ids.get(word)) is not None:
            return found
        if may_add:
            self._largest += 1
            self.ids[word], self.spellings[self._largest] = self._largest, word
            return self._largest
        if self.path:
            raise utterance.error(
                f"{quote(word)} is not in {self.path}; --write-words makes a table with it"
            )
        if word.isdecimal() and len(word) <= 10 and 0 < int(word) <= LARGEST_ID:
            return int(word)
        raise utterance.error(
            "Kaldi's formats need word ids; give --words, or make a table with --write-words"
        )

    def write(self, path: Path) -> None:
        """Writes a word and its id on each line."""
        with write_text(path) as file:
            file.writelines(f"{word} {number}\n" for word, number in self.ids.items())
