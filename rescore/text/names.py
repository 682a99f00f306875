"""Listed names in running text: the words that they are made of, and their letter case."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from importlib.resources import files
from itertools import pairwise
from typing import NamedTuple

import regex

from rescore.text.characters import split_unspaced
from rescore.text.frequency import ENGLISH, language_of, zipf
from rescore.text.normalize import (
    is_non_speech,
    is_unknown_token,
    lower_case,
    spoken_words,
    word_key,
)

# On the Zipf scale: from here up, a word or a pair is a name only if english_names.txt has it.
COMMON_WORD, COMMON_PAIR = 3.0, 4.5
_COMMON_ELSEWHERE = 4.0  # in a language for which no such file tells names from words
_LONGEST_TOKEN = 200  # characters
_TITLES = frozenset(
    {"mr", "mrs", "ms", "mister", "missus", "dr", "herr", "frau", "señor", "señora"}
)

# Korean joins particles to a name, so each syllable stands alone, as a Chinese character does.
_PART = regex.compile(
    r"(?V1i)(\p{Hangul}|(?:[[\p{L}\p{M}\p{N}\xad]--[\p{Hangul}ʼ]]|(?<=\d)[.,](?=\d))+"
    r"(?:['’ʼ]t\b)?)(['’ʼ](?:s|d|m|ll|re|ve)\b)?"
)

Key = tuple[str, ...]


class Part(NamedTuple):
    """A word within a token. Hyphens and apostrophes separate parts: "Altman-led" has two."""

    token: int  # its index in the hypothesis
    start: int  # in the token
    end: int
    text: str
    key: str  # the same for any letter case
    ending: str  # such as the possessive's, which lies past `end`


def parts_of(tokens: Iterable[str]) -> list[Part]:
    """The words of a hypothesis, without its tags and punctuation."""
    return [Part(at, *part) for at, token in enumerate(tokens) for part in _parts(token)]


def key_of(tokens: Iterable[str]) -> Key:
    """What a phrase is matched by. Case, punctuation, tags and possessives do not count."""
    return tuple(part[3] for token in tokens for part in _parts(token))


@lru_cache(maxsize=1 << 16)
def _parts(token: str) -> tuple[tuple[int, int, str, str, str], ...]:
    if token.isascii() and token.isalpha():  # as nearly all are
        return ((0, len(token), token, token.lower(), ""),)
    if is_non_speech(token) or is_unknown_token(token):
        return ()
    parts, offset = [], 0
    for stretch in split_unspaced(token):
        for match in _PART.finditer(stretch):
            key = word_key(unicodedata.normalize("NFKC", match[1][:_LONGEST_TOKEN]))
            parts.append(
                (offset + match.start(), offset + match.end(1), match[1], key, match[2] or "")
            )
        offset += len(stretch)
    return tuple(parts)


def with_parts(tokens: Sequence[str], texts: Mapping[Part, str]) -> list[str]:
    """The tokens, with new texts for some of their parts."""
    written = list(tokens)
    for part in sorted(texts, reverse=True):
        token = written[part.token]
        written[part.token] = token[: part.start] + texts[part] + token[part.end :]
    return written


class Names:
    """The phrases of a list, by their keys."""

    def __init__(self, phrases: Iterable[str]) -> None:
        self.texts: dict[Key, str] = {}
        for phrase in phrases:
            key = key_of(phrase.split())
            if key and not _is_mixed(self.texts.get(key, "")):
                self.texts[key] = phrase
        self.words = frozenset(word for key in self.texts for word in key)
        self._prefixes = {key[:size] for key in self.texts for size in range(1, len(key) + 1)}
        capitals = sum(map(str.isupper, self.texts.values()))
        self._has_acronyms = any(map(_is_mixed, self.texts.values())) and (
            capitals <= max(0.8 * len(self.texts), 1)
        )

    def find(self, key: Key) -> Iterator[tuple[int, int]]:
        """The start and end of each phrase among a hypothesis's parts."""
        for start in range(len(key)):
            end = start + 1
            while end <= len(key) and key[start:end] in self._prefixes:
                if key[start:end] in self.texts:
                    yield start, end
                end += 1

    def held_by(self, tokens: Sequence[str]) -> list[str]:
        """The phrases in a hypothesis, each once, whether it writes numbers in digits or words."""
        keys = {key_of(tokens), key_of(spoken_words(" ".join(tokens)))}
        found = {self.texts[key[a:b]] for key in keys for a, b in self.find(key)}
        if self._spoken:
            found |= {self._with_digits[x] for x in self._spoken.held_by(tokens)}
        return sorted(found)

    @cached_property
    def _with_digits(self) -> dict[str, str]:
        """The phrases that have digits, by how they are spoken."""
        texts = (text for text in self.texts.values() if any(map(str.isdigit, text)))
        spoken = {" ".join(spoken_words(text)): text for text in texts}
        return {x: text for x, text in spoken.items() if not any(map(str.isdigit, x))}

    @cached_property
    def _spoken(self) -> "Names | None":
        return Names(self._with_digits) if self._with_digits else None

    def shows_case(self, text: str) -> bool:
        """Whether a phrase's case is deliberate: not so in lower case, or in a list of capitals."""
        return _is_mixed(text) or (self._has_acronyms and text.isupper())

    def recased(self, tokens: Sequence[str]) -> list[str]:
        """A hypothesis with its names in the list's case. Common words and capitals keep theirs."""
        key = key_of(tokens)
        spans = [(a, b) for a, b in self.find(key) if self.shows_case(self.texts[key[a:b]])]
        parts = parts_of(tokens) if spans else []
        if not spans or is_in_capitals(parts):
            return list(tokens)
        texts, language = dict[Part, str](), language_of(key)
        for start, end in sorted(spans, key=lambda span: span[1] - span[0]):  # the longest decides
            listed, found = parts_of(self.texts[key[start:end]].split()), parts[start:end]
            if all(x.text == y.text for x, y in zip(listed, found, strict=True)):
                texts |= {part: part.text for part in found}
            elif runs_on(tokens, found) and (
                (start and key[start - 1] in _TITLES) or _is_name(listed, language)
            ):
                # A capital where the list has none may begin a sentence.
                texts |= {
                    old: old.text if new.text.islower() else new.text
                    for old, new in zip(found, listed, strict=True)
                }
        return with_parts(tokens, texts)


def is_in_capitals(parts: Sequence[Part]) -> bool:
    """Whether the recogniser writes everything in capitals."""
    return "".join(part.text for part in parts).isupper()


def between(tokens: Sequence[str], left: Part, right: Part) -> str:
    """The endings and marks between two neighbouring parts, without spaces and tags."""
    if left.token == right.token:
        return tokens[left.token][left.end : right.start]
    marks = (x for x in tokens[left.token + 1 : right.token] if not is_non_speech(x))
    return "".join([tokens[left.token][left.end :], *marks, tokens[right.token][: right.start]])


def runs_on(tokens: Sequence[str], parts: Sequence[Part]) -> bool:
    """Whether no clause ends among these parts. The point of "Dr." or "J." ends none."""
    return not any(
        regex.search(r"[,;:!?…—]" if len(x.key) <= 2 else r"[.,;:!?…—]", between(tokens, x, y))
        for x, y in pairwise(parts)
    )


def has_a_name(text: str) -> bool:
    """Whether any word is a known name, or rare in English: not so in "Sales" or "on leave"."""
    return any(x in _english_names() or zipf(x) < COMMON_WORD for x in key_of(text.split()))


def is_a_known_name(word: str) -> bool:
    """Whether a word is common in English, and nearly always a name."""
    return word_key(word) in _english_names()


def is_a_title(word: str) -> bool:
    """Whether a word, without its point, is one such as "Mrs"."""
    return word_key(word) in _TITLES


def _is_mixed(text: str) -> bool:
    return text != lower_case(text) and not text.isupper()


def _is_name(listed: Sequence[Part], language: str) -> bool:
    """Whether these words are seldom anything but a name: "Bannister" is, and "Mark" is not."""
    known, rarest = _english_names(), min(zipf(part.key, language) for part in listed)

    def is_known(key: str) -> bool:
        # A name is about as common in any language. Spanish "luz" is a word.
        return key in known and (language == ENGLISH or zipf(key, language) < zipf(key) + 1)

    if any(is_known(part.key) for part in listed) or " ".join(x.key for x in listed) in known:
        return True
    if len(listed) == 1 and not _is_mixed(listed[0].text[1:]):
        return rarest < (COMMON_WORD if language == ENGLISH else _COMMON_ELSEWHERE)
    return rarest < COMMON_PAIR or len(listed) > 3


@cache
def _english_names() -> frozenset[str]:
    """Common words and pairs that are nearly always names. scripts/english_names.py lists them."""
    return frozenset(files(__package__).joinpath("english_names.txt").read_text().splitlines())
