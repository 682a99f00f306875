"""The confusion model's rules, a hypothesis as they see it, and writing new words into it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import regex

from rescore.lattice.lattice import Column
from rescore.text.comparison import Comparison
from rescore.text.names import has_a_name
from rescore.text.normalize import (
    SENTENCE_END,
    SENTENCE_START,
    is_non_speech,
    lower_case,
    prose_forms,
)
from rescore.text.sentences import is_title_or_initial

Words = tuple[str, ...]

_OPENING = regex.compile(r'[\p{Ps}\p{Pi}"¿¡]*')
_CLOSING = regex.compile(r'(?r)[\p{Pe}”»",.:;!?…—。，、？！]*$')
_STOP = regex.compile(r"[.!?…。？！]")
_POSSESSIVE = regex.compile(r"(?<=\w)['’][sS]$")
_INITIALS = regex.compile(r"(?:\p{L}\.)+")


class Rule(NamedTuple):
    """`heard`, or any words that fit `pattern`, may be `meant`.

    Where several rules for one change apply, their weights add. So a rule with a context
    adjusts the one without. A rule with no weight is a rewrite, which is always made.
    """

    heard: Words = ()
    meant: Words = ()
    before: str = ""
    after: str = ""
    pattern: str = ""
    weight: float | None = 0.0  # in natural logs of the LM
    # For the reader: how often it was right, of the times that it applied.
    right: int = 0
    seen: int = 0
    language: str = ""  # of the only transcripts that a rewrite changes

    def __str__(self) -> str:
        if self.pattern:
            return self.pattern
        sides = ((side, getattr(self, side)) for side in ("before", "after"))
        context = "".join(f", {side} = {word}" for side, word in sides if word)
        return f"{' '.join(self.heard)} → {' '.join(self.meant) or '(nothing)'}{context}"


@dataclass(frozen=True)
class Table:
    """What a corrections file holds."""

    rules: Sequence[Rule]
    words: Sequence[str] = ()  # of the references, by which patterns tell a word from a misspelling
    phrases: Sequence[str] = ()  # to boost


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
        return sum(rule.weight or 0.0 for rule in self.rules)


@lru_cache(maxsize=1 << 16)
def words_of(token: str) -> Words:
    """A token's words as errors are counted: without case or punctuation. A noise has none."""
    return () if is_non_speech(token) else tuple(Comparison().words_of(token))


def plain(tokens: Sequence[str]) -> Words:
    """The words of some tokens, without case, punctuation or noises."""
    return tuple(word for token in tokens for word in words_of(token))


def without_possessive(word: str) -> str:
    """A word without an English 's at its end, in any case and with either apostrophe."""
    return _POSSESSIVE.sub("", word)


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

    def rewritten(self, start: int, end: int, rule: Rule, keeps_ending: bool) -> Correction | None:
        """With a rule's words as it writes them, and any possessive ending that they lack.

        None if the end of a sentence would be lost.
        """
        if not rule.meant:
            return None if keeps_ending else self.corrected(start, end, (), (rule,))
        first, last = self._token_at[start], self._token_at[end - 1] + 1
        heard, written = tuple(self.tokens[first:last]), list(rule.meant)
        if any(map(self._opens_sentence, range(first + 1, last))):
            return None
        if self._case is str.upper and len(self.words) > end - start:
            written = [word.upper() for word in written]
        elif (
            self._opens_sentence(first) and self._bare(first)[:1].isupper() and written[0].islower()
        ):
            written[0] = written[0].capitalize()
        if len(written) == len(heard):
            for at, word in enumerate(written[:-1]):
                written[at] += self._closing(first + at) * word[-1].isalnum()
        bare, closing = self._bare(last - 1), self._closing(last - 1)
        written[-1] += bare.removeprefix(without_possessive(bare)) * keeps_ending
        if is_title_or_initial(heard[-1]) and last < len(self.tokens):
            closing = ""
        written[-1] = written[-1].removesuffix(closing[:1]) + closing
        written[0] = self._opening(first) + written[0]
        return Correction(first, last, heard, tuple(written), (rule,))

    def token_of(self, place: int) -> str:
        """The token that holds one of the `words`."""
        return self.tokens[self._token_at[place]]

    def bare_tokens(self, start: int, end: int) -> Words:
        """The tokens of a span of `words`, without the punctuation around each."""
        return tuple(map(self._bare, dict.fromkeys(self._token_at[start:end])))

    @property
    def has_case(self) -> bool:
        """Whether it has both capitals and small letters."""
        return not self._case

    @property
    def is_in_capitals(self) -> bool:
        """Whether it has capitals alone."""
        return self._case is str.upper

    def opens_with(self, place: int, token: str) -> bool:
        """Whether the word at a place begins a sentence, and is this token."""
        at = self._token_at[place]
        return self._opens_sentence(at) and self._bare(at) == token

    def is_a_name(self, place: int) -> bool:
        """Whether a word has a capital. At the start of a sentence, a common one does not count."""
        token = self._bare(at := self._token_at[place])
        if self._case or token == lower_case(token) or prose_forms(lower_case(token))[0] == token:
            return False
        return not self._opens_sentence(at) or has_a_name(token)

    def runs_on(self, span: slice) -> bool:
        """Whether no punctuation stands among a span's words."""
        inside = sorted(set(self._token_at[span]))
        return not any(self._closing(at) or self._opening(at + 1) for at in inside[:-1])

    def is_a_whole(self, span: slice) -> bool:
        """Whether a span of `words` covers whole tokens, of one sentence."""
        start, end, at, inside = span.start, span.stop, self._token_at, self._token_at[span]
        splits_one = not set(inside).isdisjoint(
            [*at[max(start - 1, 0) : start], *at[end : end + 1]]
        )
        return not splits_one and not any(map(self._opens_sentence, set(inside) - {*inside[:1]}))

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
        if not self._token_at or at <= self._token_at[0]:
            return True
        return self._stops(at - 1) and not is_title_or_initial(self.tokens[at - 1])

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
