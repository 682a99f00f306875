"""Where a table's rules and patterns apply in a hypothesis, and which phrases sound alike."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache

import numpy as np
from jellyfish import metaphone
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from rescore.pipeline.correction.rules import Correction, Rule, Table, Transcript, Words, plain
from rescore.text.normalize import plain_words, spoken_words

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
_SOUNDEX = str.maketrans("fpvgjkqsxztn", "bbbcccccccdm", "aeiouyhw")

_similarity = Levenshtein.normalized_similarity

LONGEST_MATCH = 2  # words
_LONGEST_ACRONYM, _LONGEST_WORD = 4, 40  # letters
_LEAST_LIKENESS, _MOST_ALIKE = 0.75, 2


def letters_of(words: Sequence[str]) -> str:
    """The letters and digits of the words, joined, since speech has no spaces."""
    return "".join(filter(str.isalnum, "".join(words)))


def _sounds_of(letters: str) -> str:
    """Metaphone (Philips 1990) knows only Latin letters. Any others stand for themselves."""
    return (letters.isalpha() and metaphone(letters)) or letters


def likeness(words: Sequence[str], other_words: Sequence[str]) -> float:
    """From 0 to 1: the mean Levenshtein similarity of the letters and of their Metaphone codes."""
    letters, others = letters_of(words)[:_LONGEST], letters_of(other_words)[:_LONGEST]
    by_sound = _similarity(_sounds_of(letters), _sounds_of(others))
    return (_similarity(letters, others) + by_sound) / 2


def are_homophones(letters: str, others: str) -> bool:
    """Whether two English spellings differ only in ways that do not change the sound."""
    return _respelled(letters) == _respelled(others)


def have_the_same_outline(letters: str, others: str) -> bool:
    """Whether two spellings have as many syllables, and consonants of the same Soundex classes."""
    return _outline(letters) == _outline(others)


def _outline(letters: str) -> tuple[int, str]:
    spelling = re.sub("(?<=[^aeiou])e(?=s?$)", "", _respelled(letters))  # a silent e
    classes = spelling.translate(_SOUNDEX)
    return len(re.findall("[aeiouy]+", spelling)), re.sub(r"(.)\1+", r"\1", classes)


def _respelled(letters: str) -> str:
    for pattern, sound in _SPELLINGS:
        letters = re.sub(pattern, sound, letters)
    return letters


class Lexicon:
    """Phrases to search by the `likeness` of their letters."""

    def __init__(self, phrases: Sequence[Words]) -> None:
        self._letters = list(map(letters_of, phrases))
        self._sounds = list(map(_sounds_of, self._letters))

    def like(self, spans: Sequence[Words], least: float) -> Iterator[tuple[int, int, float]]:
        """`(span index, phrase index, likeness)` of each pair that is at least `least` alike."""
        step = max(_MOST_CELLS // max(len(self._letters), 1), 1)
        for first in range(0, len(spans) if self._letters else 0, step):
            letters = [letters_of(span)[:_LONGEST] for span in spans[first : first + step]]
            both = cdist(letters, self._letters, scorer=_similarity)
            both += cdist(list(map(_sounds_of, letters)), self._sounds, scorer=_similarity)
            for row, phrase in np.argwhere(both >= 2 * least - 1e-6).tolist():
                yield first + row, phrase, float(both[row, phrase]) / 2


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
        if self._is_new(heard) and (spoken := spoken_words(heard[0])) != plain_words(heard[0]):
            yield tuple(spoken)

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


class Matcher:
    """Finds where the rules and patterns of a table apply."""

    def __init__(self, table: Table) -> None:
        self._patterns = Patterns(table.words)
        self._by_patterns = lru_cache(maxsize=1 << 16)(self._apply_patterns)
        self._general = [rule for rule in table.rules if rule.pattern]
        self._rules: dict[tuple[Words, str, str], list[Rule]] = defaultdict(list)
        for rule in table.rules:
            self._rules[rule.heard, rule.before, rule.after].append(rule)
        self._phrases = {rule.heard for rule in table.rules}
        self._longest = max([LONGEST_MATCH, *map(len, self._phrases)])

    def corrections(self, transcript: Transcript) -> Iterator[Correction]:
        """Each change that the table offers for one hypothesis."""
        for start, end in transcript.spans(self._longest):
            for meant, rules in self._changes(transcript, start, end):
                if correction := transcript.corrected(start, end, meant, tuple(rules)):
                    yield correction

    def _changes(
        self, transcript: Transcript, start: int, end: int
    ) -> Iterator[tuple[Words, list[Rule]]]:
        """A rule for these very words goes before a pattern."""
        heard, changes = transcript.words[start:end], dict[Words, tuple[Words, list[Rule]]]()
        if heard in self._phrases:
            before, after = transcript.around(start, end)
            for context in (("", ""), (before, ""), ("", after), (before, after)):
                for rule in self._rules.get((heard, *context), ()):
                    changes.setdefault(plain(rule.meant), (rule.meant, []))[1].append(rule)
        for meant, rule in self._by_patterns(heard) if len(heard) <= LONGEST_MATCH else ():
            changes.setdefault(plain(meant), (meant, [rule]))
        return iter(changes.values())

    def _apply_patterns(self, heard: Words) -> list[tuple[Words, Rule]]:
        return [
            (meant, rule)
            for rule in self._general
            for meant in PATTERNS[rule.pattern](self._patterns, heard)
        ]
