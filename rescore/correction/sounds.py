"""Finding the phrases that some words sound like."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from jellyfish import metaphone
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from rescore.correction.rules import Words

_MOST_CELLS = 4_000_000  # of a table of distances
_LONGEST = 200  # letters
_SPELLINGS = (
    ("ph", "f"),
    ("c(?=[eiy])|(?<=.)z", "s"),
    ("c(?!h)|q", "k"),
    ("(?<=.)(?:ey$|ie$|y)", "i"),
    ("(?<=[rwdkgb])h", ""),
    ("ou(?=r)", "o"),
    ("ae", "e"),
    (r"([^eo])\1", r"\1"),
)

_similarity = Levenshtein.normalized_similarity


def letters_of(words: Sequence[str]) -> str:
    """Where one word ends and the next begins cannot be heard."""
    return "".join(filter(str.isalnum, "".join(words)))


def _sounds_of(letters: str) -> str:
    """Metaphone (Philips 1990) knows only Latin letters. Any others stand for themselves."""
    return (letters.isalpha() and metaphone(letters)) or letters


def likeness(words: Sequence[str], other_words: Sequence[str]) -> float:
    """From 0 to 1: the mean of how alike the letters are, and the consonant sounds."""
    letters, others = letters_of(words)[:_LONGEST], letters_of(other_words)[:_LONGEST]
    by_sound = _similarity(_sounds_of(letters), _sounds_of(others))
    return (_similarity(letters, others) + by_sound) / 2


def are_homophones(letters: str, others: str) -> bool:
    """Whether two English spellings differ only in ways that cannot be heard."""
    return _respelled(letters) == _respelled(others)


def _respelled(letters: str) -> str:
    for pattern, plain in _SPELLINGS:
        letters = re.sub(pattern, plain, letters)
    return letters


class Lexicon:
    """Phrases to search by the `likeness` of their letters."""

    def __init__(self, phrases: Sequence[Words]) -> None:
        self._letters = list(map(letters_of, phrases))
        self._sounds = list(map(_sounds_of, self._letters))

    def like(self, spans: Sequence[Words], least: float) -> Iterator[tuple[int, int, float]]:
        """The index of a span, that of a phrase, and their likeness, from `least` up."""
        step = max(_MOST_CELLS // max(len(self._letters), 1), 1)
        for first in range(0, len(spans) if self._letters else 0, step):
            letters = [letters_of(span)[:_LONGEST] for span in spans[first : first + step]]
            both = cdist(letters, self._letters, scorer=_similarity)
            both += cdist(list(map(_sounds_of, letters)), self._sounds, scorer=_similarity)
            for row, phrase in np.argwhere(both >= 2 * least - 1e-6).tolist():
                yield first + row, phrase, float(both[row, phrase]) / 2
