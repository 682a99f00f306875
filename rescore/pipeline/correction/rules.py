"""The confusion model's rules, a hypothesis as they see it, and writing new words into it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import regex

from rescore.lattice.lattice import Column
from rescore.text.comparison import Comparison
from rescore.text.normalize import (
    SENTENCE_END,
    SENTENCE_START,
    is_non_speech,
    lower_case,
    prose_forms,
)

Words = tuple[str, ...]

_OPENING = regex.compile(r'[\p{Ps}\p{Pi}"¿¡]*')
_CLOSING = regex.compile(r'(?r)[\p{Pe}”»",.:;!?…—。，、？！]*$')
_STOP = regex.compile(r"[.!?…。？！]")
_INITIALS = regex.compile(r"(?:\p{L}\.)+")


class Rule(NamedTuple):
    """`heard`, or any words that fit `pattern`, may be `meant`.

    Where several rules for one change apply, their weights add. So a rule with a context
    adjusts the one without.
    """

    heard: Words = ()
    meant: Words = ()
    before: str = ""
    after: str = ""
    pattern: str = ""
    weight: float = 0.0  # in natural logs of the LM
    # For the reader: how often it was right, of the times that it applied.
    right: int = 0
    seen: int = 0

    def __str__(self) -> str:
        if self.pattern:
            return self.pattern
        sides = ((side, getattr(self, side)) for side in ("before", "after"))
        context = "".join(f", {side} = {word}" for side, word in sides if word)
        return f"{' '.join(self.heard)} → {' '.join(self.meant) or '(nothing)'}{context}"


@dataclass(frozen=True)
class Table:
    """The rules of a corrections file, and the words that its patterns take as well spelled."""

    rules: Sequence[Rule]
    words: Sequence[str] = ()  # of the references, by which patterns tell a word from a misspelling


class Correction(NamedTuple):
    """A hypothesis's tokens from `start` to `end` are `heard`, and could be `written`."""

    start: int
    end: int
    heard: Words
    written: Words
    rules: tuple[Rule, ...]
    boost: float = 0.0  # what `written` will earn as a listed phrase, which the arc takes back
    column: Column = Column.CORRECTION  # which holds its weight

    @property
    def weight(self) -> float:
        """The sum of its rules' weights, in natural logs of the LM."""
        return sum(rule.weight for rule in self.rules)


@lru_cache(maxsize=1 << 16)
def words_of(token: str) -> Words:
    """A token's words as errors are counted: without case or punctuation. A noise has none."""
    return () if is_non_speech(token) else tuple(Comparison().words_of(token))


def plain(tokens: Sequence[str]) -> Words:
    """The words of some tokens, without case, punctuation or noises."""
    return tuple(word for token in tokens for word in words_of(token))


class Transcript:
    """A hypothesis's tokens and their plain `words`. Corrections keep its case and punctuation."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self.tokens, self.words = tokens, plain(tokens)
        self._token_at = [at for at, token in enumerate(tokens) for _ in words_of(token)]
        spoken = " ".join(token for token in tokens if words_of(token))
        self._case = str.upper if spoken.isupper() else lower_case if spoken.islower() else None

    def spans(self, longest: int) -> Iterator[tuple[int, int]]:
        """The start and end of each run of up to `longest` words that covers whole tokens."""
        at, size = self._token_at, len(self.words)
        is_edge = [True, *(at[place - 1] != at[place] for place in range(1, size)), True]
        for start in filter(is_edge.__getitem__, range(size)):
            ends = range(start + 1, min(start + longest, size) + 1)
            yield from ((start, end) for end in ends if is_edge[end])

    def around(self, start: int, end: int) -> tuple[str, str]:
        """The word before a span and the word after it, or the sentence's boundary marks."""
        before = self.words[start - 1] if start else SENTENCE_START
        return before, self.words[end] if end < len(self.words) else SENTENCE_END

    def own_forms(self) -> Iterator[tuple[str, str | None]]:
        """Each word, and how it is written, where its place in the text does not decide that."""
        for word, at in zip(self.words, self._token_at, strict=True):
            is_forced = self._case is str.upper or self._opens_sentence(at)
            is_own = not is_forced and lower_case(self._bare(at)) == word
            yield word, self._bare(at) if is_own else None

    def corrected(
        self, start: int, end: int, meant: Words, rules: tuple[Rule, ...]
    ) -> Correction | None:
        """With `meant` for a span of `words`. None if the end of a sentence would be lost."""
        first, last = self._token_at[start], self._token_at[end - 1] + 1
        opens, closing = self._opens_sentence(first), self._closing(last - 1)
        if not meant and _STOP.search(closing) and not opens:
            first, meant = first - 1, (self._bare(first - 1),)  # it takes the stop
        elif not meant and opens and not self._case and not _STOP.search(closing):
            meant = tuple(map(self._bare, range(last, len(self.tokens))[:1]))  # and the capital
            last += len(meant)
        written = self._rewritten(first, last, meant) if meant else ()
        heard = tuple(self.tokens[first:last])
        if written is None or written == heard:
            return None
        return Correction(first, last, heard, written, rules)

    def _rewritten(self, first: int, last: int, meant: Words) -> Words | None:
        heard = [self._bare(first), *self.tokens[first + 1 : last]]
        heard[0] += self._closing(first)
        heard[-1] = heard[-1].removesuffix(self._closing(last - 1))
        has_capital = not self._case and self._opens_sentence(first) and heard[0][:1].isupper()
        if has_capital and heard[0][1:] == lower_case(heard[0][1:]):
            heard[0] = prose_forms(lower_case(heard[0]))[0]

        head = _shared(heard, meant)
        tail = _shared(heard[head:][::-1], meant[head:][::-1])
        old, new = heard[head : len(heard) - tail], meant[head : len(meant) - tail]
        marks = [self._closing(at) for at in range(first + head, last - 1)][: len(old)]
        if len(old) == len(new):
            middle = list(map(self._in_case, new, old))
            middle[: len(marks)] = map(str.__add__, middle, marks)
        elif any(map(_STOP.search, marks)):
            return None
        else:
            like = old[0] if len(old) == 1 and old[0].isupper() else ""
            middle = [self._in_case(word, like) for word in new]
        written = [*heard[:head], *middle, *heard[len(heard) - tail :]]
        if has_capital and written[0] == lower_case(written[0]):
            written[0] = written[0].capitalize()
        written[0] = self._opening(first) + written[0]
        if not written[-1].endswith(closing := self._closing(last - 1)):
            written[-1] += closing
        return tuple(written)

    def _in_case(self, word: str, replaced: str) -> str:
        """A word with capitals of its own keeps them, where the transcript has both cases."""
        if self._case:
            return self._case(word)
        if word != lower_case(word):
            return word
        if replaced.isupper() and len(replaced) > 1 and len(word) <= len(replaced):
            return word.upper()
        is_name = replaced[:1].isupper() and prose_forms(lower_case(replaced))[0] != replaced
        return word.capitalize() if is_name else prose_forms(word)[0]

    def _opens_sentence(self, at: int) -> bool:
        return not self._token_at or at <= self._token_at[0] or bool(self._stops(at - 1))

    def _stops(self, at: int) -> bool:
        return bool(_STOP.search(self._closing(at)))

    def _opening(self, at: int) -> str:
        match = _OPENING.match(self.tokens[at])
        return match[0] if match and words_of(self.tokens[at]) else ""

    def _closing(self, at: int) -> str:
        """The points of initials belong to them, but for one that ends the transcript."""
        token = self.tokens[at]
        if is_non_speech(token) or (_INITIALS.fullmatch(token) and at + 1 < len(self.tokens)):
            return ""
        match = _CLOSING.search(token)
        return match[0] if match else ""

    def _bare(self, at: int) -> str:
        return self.tokens[at].removeprefix(self._opening(at)).removesuffix(self._closing(at))


def _shared(tokens: Sequence[str], words: Sequence[str]) -> int:
    """How many begin both."""
    same = [words_of(token) == words_of(word) for token, word in zip(tokens, words, strict=False)]
    return [*same, False].index(False)
