"""Kinds of change that carry over to words that no reference has shown wrong."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache

from rescore.correction.rules import Words
from rescore.correction.sounds import Lexicon
from rescore.correction.transcript import plain
from rescore.text.normalize import plain_words, spoken_words

LONGEST_MATCH = 2  # words
_LONGEST_ACRONYM, _LONGEST_WORD = 4, 40  # letters
_LEAST_LIKENESS, _MOST_ALIKE = 0.75, 2


class Patterns:
    """Each public method is a pattern. It gives what some recognised words could be.

    None changes a number, or drops a sign from one. A method's docstring is its example.
    """

    def __init__(self, words: Sequence[str]) -> None:
        self._written = {"".join(plain([word])): word for word in words}
        self._alike = lru_cache(maxsize=1 << 16)(self._find_alike)

    def hyphens(self, heard: Words) -> Iterator[Words]:
        """forty-two → forty two"""
        has_no_sign = self._is_new(heard) and all(map(str.isalnum, heard[0].split("-")))
        if (has_no_sign or self._is_new_word(heard)) and "-" in heard[0].strip("-"):
            yield tuple(plain_words(heard[0]))

    def symbols(self, heard: Words) -> Iterator[Words]:
        """$five → five"""
        if self._is_new_word(heard) and (bare := plain_words(heard[0], compounds=True)) != [*heard]:
            yield tuple(bare or heard)

    def numbers(self, heard: Words) -> Iterator[Words]:
        """42 → forty two"""
        if self._is_new(heard) and (said := spoken_words(heard[0])) != plain_words(heard[0]):
            yield tuple(said)

    def letters(self, heard: Words) -> Iterator[Words]:
        """fbi → f b i"""
        if self._is_new(heard) and heard[0].isalpha() and 1 < len(heard[0]) <= _LONGEST_ACRONYM:
            yield tuple(heard[0])

    def split(self, heard: Words) -> Iterator[Words]:
        """roundtrip → round trip"""
        if self._is_new_word(heard):
            for at in range(2, len(word := heard[0]) - 1):
                if word[:at] in self._written and word[at:] in self._written:
                    yield self._written[word[:at]], self._written[word[at:]]

    def join(self, heard: Words) -> Iterator[Words]:
        """non stop → nonstop"""
        for word in ("".join(heard), "-".join(heard)) if len(heard) > 1 else ():
            if word in self._written and not all(map(_has_digits, heard)):
                yield (self._written[word],)

    def spelling(self, heard: Words) -> Iterator[Words]:
        """belanta → atlanta"""
        if self._is_new_word(heard):
            yield from ((word,) for word in self._alike(heard) if not _has_digits(word))

    def _is_new(self, heard: Words) -> bool:
        return len(heard) == 1 and heard[0] not in self._written and len(heard[0]) <= _LONGEST_WORD

    def _is_new_word(self, heard: Words) -> bool:
        return self._is_new(heard) and not _has_digits(heard[0])

    @cached_property
    def _lexicon(self) -> tuple[Lexicon, list[str]]:
        return Lexicon([(word,) for word in self._written]), list(self._written.values())

    def _find_alike(self, heard: Words) -> list[str]:
        lexicon, words = self._lexicon
        found = sorted(lexicon.like([heard], _LEAST_LIKENESS), key=lambda match: -match[2])
        return [words[at] for _, at, _ in found[:_MOST_ALIKE]]


def _has_digits(word: str) -> bool:
    return any(map(str.isdigit, word))


# Where two give the same change, the first has it.
PATTERNS: dict[str, Callable[[Patterns, Words], Iterator[Words]]] = {
    name: method for name, method in vars(Patterns).items() if not name.startswith("_")
}
