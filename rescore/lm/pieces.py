"""A model of subwords or characters, as a model of words."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from rescore.lm.interface import END, NO_NODES, UNKNOWN, Forest, LanguageModel, Scores, WordTable
from rescore.text.characters import is_unspaced, split_unspaced
from rescore.text.normalize import SENTENCE_END, SENTENCE_START, UNKNOWN_WORD
from rescore.utils.arrays import GrowingArray, Ints, ranges

# It ends each word's last piece. No word is then a prefix of another, so they sum to one at most.
WORD_END = "\u2581"
LONGEST_PIECE = 16
RESERVED = frozenset({SENTENCE_START, SENTENCE_END, UNKNOWN_WORD})


def fewest_pieces(word: str, is_piece: Callable[[str], bool]) -> list[str]:
    """Spells a word in as few pieces as it can. An unknown character is `<unk>`.

    Among equals, the longer pieces come first.

    In a script without spaces, characters that the model has only as whole words are such words.
    Stored models rely on these rules: with them, a model's vocabulary is all its tokeniser.
    """
    parts = split_unspaced(word)
    if len(parts) == 1 or any(is_piece(part) for part in parts if is_unspaced(part)):
        return _of_one_word(word, is_piece)
    return [piece for part in parts for piece in _of_one_word(part, is_piece)]


def _of_one_word(word: str, is_piece: Callable[[str], bool]) -> list[str]:
    letters = [*word[:-1], word[-1] + WORD_END]
    counts, choices = [0] * (len(letters) + 1), [(UNKNOWN_WORD, 0)] * len(letters)
    for start in reversed(range(len(letters))):
        counts[start], choices[start] = counts[start + 1] + 1, (UNKNOWN_WORD, start + 1)
        for end in range(start + 1, min(start + LONGEST_PIECE, len(letters)) + 1):
            piece = "".join(letters[start:end])
            if counts[end] < counts[start] and piece not in RESERVED and is_piece(piece):
                counts[start], choices[start] = counts[end] + 1, (piece, end)
    pieces, place = [], 0
    while place < len(letters):
        piece, place = choices[place]
        pieces.append(piece)
    return pieces


class PieceModel:
    """Scores each word as the product of its pieces' probabilities under `inner`."""

    vocabulary_sizes = (0,)  # it lists no words

    def __init__(self, inner: LanguageModel[Any]) -> None:
        self.inner = inner
        self.rules_version, self.spans_sentences = inner.rules_version, inner.spans_sentences
        self._pieces = WordTable()
        self._spellings: WeakKeyDictionary[WordTable, _Spellings] = WeakKeyDictionary()

    def knows(self, word: str) -> bool:
        return bool(word) and UNKNOWN_WORD not in self.split((word,))

    def start(self) -> Any:
        return self.inner.start()

    def score(self, starts: Any, forest: Forest, keep: Ints = NO_NODES) -> Scores[Any]:
        pieces, lengths = self.in_pieces(forest)
        first = np.cumsum(lengths) - lengths
        scores = self.inner.score(starts, pieces, (first + lengths - 1)[keep])
        return Scores(
            np.add.reduceat(scores.logp, first),
            np.logical_and.reduceat(scores.known, first),
            scores.states,
            {column: replace(trace, lengths=lengths) for column, trace in scores.traces.items()},
        )

    def in_pieces(self, forest: Forest) -> tuple[Forest, Ints]:
        """The forest that the inner model scores, and how many of its nodes each word has."""
        spellings = self._spell(forest.table)
        firsts, lengths = spellings.spans.rows[forest.word].T
        pieces = spellings.pieces.rows[ranges(firsts, lengths)]
        last = np.cumsum(lengths) - 1
        first = last - lengths + 1
        parent = np.arange(len(pieces)) - 1
        parent[first] = np.where(forest.parent < 0, forest.parent, last[forest.parent.clip(0)])
        needed = None if forest.needed is None else forest.needed.repeat(lengths)
        return Forest(parent, pieces, self._pieces, needed), lengths

    def split(self, forms: tuple[str, ...]) -> list[str]:
        """The pieces of a word, in whichever of its forms suits the model."""
        splits = [fewest_pieces(form, self.inner.knows) for form in dict.fromkeys(forms)]
        return min(splits, key=lambda pieces: (pieces.count(UNKNOWN_WORD), len(pieces)))

    def _spell(self, table: WordTable) -> "_Spellings":
        spellings = self._spellings.setdefault(table, _Spellings())
        for word in table.spellings[len(spellings.spans) :]:
            spellings.add(self._pieces.add(self.split(table.forms(word))))
        return spellings


class _Spellings:
    """For each entry of a word table, where its pieces begin and how many there are."""

    def __init__(self) -> None:
        self.pieces, self.spans = GrowingArray(np.int64), GrowingArray(np.int64, 2)
        self.add([END])
        self.add([UNKNOWN])

    def add(self, pieces: list[int]) -> None:
        self.spans.extend(np.array([[len(self.pieces), len(pieces)]]))
        self.pieces.extend(np.array(pieces))
