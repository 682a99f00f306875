"""What the attention and transducer searches share: hypotheses, their bonuses, and the lattice.

A scorer's gains could be earned again and again, so two bounds hold by construction. Words that
repeat those just before them earn nothing, and nor do words that are added to greedy decoding's
transcript. So no bonus ever pays for a loop or an invented sentence.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import regex

from rescore.decode.scorer import Spellings
from rescore.lattice.lattice import FINAL, RESERVED_WORDS, Column, Lattice
from rescore.lattice.nbest import Span
from rescore.lattice.prune import put_in_order
from rescore.lattice.timing import fit_times
from rescore.lattice.utterance import Word
from rescore.text.alignment import runs
from rescore.text.characters import split_unspaced
from rescore.utils.arrays import Floats, Ints

SPARE_LETTERS = 8  # that may be added to greedy decoding's, and still earn a bonus
MOST_MISSING = 16  # letters that a hypothesis may lack, since a short one costs less
_MOST_FOR_A_USED_WORD = 2.0  # a recogniser readily copies its own words, and needs no more help
_MERGED_AFTER = 3  # equal words
_NEGLIGIBLE = -9.0  # a token's log-probability
_LEAST_DOUBT = 1e-4  # words that all have a confidence of 1 would be taken to have none
_MOST_MERGED = 40  # hypotheses of that kind in a lattice
_NO_LETTERS = regex.compile(r"[^\p{L}\p{M}\p{N}\udc80-\udcff]+")  # the last are parts of UTF-8
_UNSPOKEN = regex.compile(r"(?!(?<=\d).\d)[^\p{L}\p{M}\p{N}'\u2019]")  # but for that of 1.5
_DIGITS = regex.compile(r"\d+")
# Scripts without spaces are cut after their punctuation, so that subtitles can be.
_STOP = "。|、|，|！|？".encode()
_WORD = regex.compile(rb"(?:(?!%s)\S)+(?:%s)*" % (_STOP, _STOP))


class Limits(NamedTuple):
    """How much a search keeps at each step."""

    beams: int = 8
    candidates: int = 64  # of the next token, for each hypothesis
    margin: float = 12.0  # behind the best hypothesis, in natural logs


class TokenTexts:
    """What each token of a recogniser spells, as `Vocabulary.spellings` gives it."""

    def __init__(self, written: Sequence[bytes]) -> None:
        self.written = written
        self._plain: dict[int, list[str]] = {}

    @cached_property
    def spellings(self) -> Spellings:
        """As scorers take them."""
        return Spellings.of(self.written)

    def plain(self, token: int) -> list[str]:
        """The token without case or punctuation, split where a word ends: `["", "the"]`."""
        if token not in self._plain:
            text = self.written[token].decode(errors="surrogateescape").casefold()
            spaced = " ".join(split_unspaced(f"_{text}"))[1:] if text else ""
            self._plain[token] = _NO_LETTERS.split(spaced)
        return self._plain[token]


@dataclass(slots=True, eq=False)
class Prefix:
    """A hypothesis so far: its last token, and the hypothesis before that."""

    state: Ints  # the scorer's
    parent: "Prefix | None" = None
    token: int = -1
    logp: float = 0.0  # the recogniser's own score
    bonus: float = 0.0  # the scorer's gains, within their bounds
    unbounded: float = 0.0  # the same, if the last word should turn out to be no repeat
    words: tuple[str, ...] = ()  # without case or punctuation
    is_in_word: bool = False  # so the next token may add to the last
    earned: tuple[float, ...] = ()  # the bonus before each word
    letters: int = 0
    repeats: int = 0  # words at the end that repeat those before them
    network: Any = None  # what the recogniser needs to go on from here
    is_merged: bool = False  # into a better one
    choices: tuple[Ints, Floats] | None = None  # the best tokens in its last one's place, and logp

    @property
    def total(self) -> float:
        """The score by which a search ranks it."""
        return self.logp + self.bonus

    @property
    def ending(self) -> tuple[Any, ...]:
        """Hypotheses that have this in common will go on alike, so only the best need to."""
        return self.words[-_MERGED_AFTER:], self.token, self.state.tobytes()

    def extended(
        self, token: int, plain: list[str], logp: float, gain: float, state: Ints, paid: float
    ) -> "Prefix":
        """With one more token, whose text is `plain`. Only the first `paid` letters earn."""
        words, earned, unbounded = self.words, self.earned, self.unbounded
        for at, part in enumerate(plain):
            if part and (at or not self.is_in_word):
                words, earned, unbounded = (*words, part), (*earned, self.bonus), self.bonus
            elif part:
                words = (*words[:-1], words[-1] + part)
        is_in_word = bool(plain[-1]) or (self.is_in_word and len(plain) == 1)
        letters = self.letters + sum(map(_letters, plain))
        bonus = unbounded = unbounded + gain
        if repeats := _repeats(words):
            bonus = min(bonus, *earned[-repeats:])
        elif words and words[-1] in words[:-1]:
            bonus = min(bonus, earned[-1] + _MOST_FOR_A_USED_WORD)
        if letters > paid:
            bonus = min(bonus, self.bonus)
        fields = bonus, unbounded, words, is_in_word, earned, letters, repeats
        return Prefix(state, self, token, self.logp + logp, *fields)

    def line(self) -> list["Prefix"]:
        """One prefix for each token, the first token's first."""
        line, prefix = [], self
        while prefix.parent:
            line.append(prefix)
            prefix = prefix.parent
        return line[::-1]


def _letters(text: str) -> int:
    """A character that takes several tokens counts once, at its first byte."""
    return len(text) if text.isascii() else sum(not "\udc80" <= x <= "\udcbf" for x in text)


def _repeats(words: tuple[str, ...]) -> int:
    """How many of the last words follow a copy of themselves: 3 for "x a b a b a", else 0."""
    last, most = len(words) - 1, 0
    for period in range(1, len(words) // 2 + 1):
        if words[last] == words[last - period] and most + period <= last:
            run = 1
            while run + period <= last and words[last - run] == words[last - run - period]:
                run += 1
            most = max(most, run * (run >= period))
    return most


class Found(NamedTuple):
    """The result of a search."""

    greedy: Prefix
    finished: list[Prefix]  # best first
    merged: list[tuple[Prefix, Prefix]]  # each hypothesis that was dropped, and the one that won


class _Scored(NamedTuple):
    """A written word, or "" for the end, with its share of the scores."""

    text: str
    logp: float
    bonus: float
    probability: float  # the recogniser's, whatever the case and punctuation
    tokens: tuple[int, int]  # the places of its first and its last with a letter

    @property
    def confidence(self) -> float:
        """The probability, with its odds raised by any bonus."""
        rivals = (1 - self.probability) * math.exp(-max(self.bonus, 0.0))
        return min(self.probability / (self.probability + rivals + 1e-30), 1 - _LEAST_DOUBT)


def timed_words(prefix: Prefix, texts: TokenTexts, spans: Floats) -> list[Word]:
    """The words as the recogniser writes them. `spans`, `[tokens, 2]`, has each token's times."""
    words = _written(prefix.line(), texts)[:-1]
    return [Word(x.text, spans[x.tokens[0], 0], spans[x.tokens[1], 1]) for x in words]


def lattice_of(found: Found, texts: TokenTexts, timed: Sequence[Word], span: Span) -> Lattice:
    """The best hypothesis, whose words are `timed`, with a detour for each other one.

    A hypothesis that differs only in case or punctuation has none. `first_pass` has the
    recogniser's scores, the column `STEERING` the bonuses, and `confidence` what its tokens'
    probabilities make of each word.
    """
    greedy = _written(found.greedy.line(), texts)
    best, *rivals = (_within_bounds(_written(x, texts), greedy) for x in _lines(found))
    spans = [(word.start, word.end) for word in timed] + [(span[1], span[1])]
    arcs = [(at, at + 1, *x[:3], x.confidence, *spans[at]) for at, x in enumerate(best)]
    nodes, seen = itertools.count(len(best) + 1), {_plain(best)}
    for words in sorted(rivals, key=lambda words: -sum(x.logp + x.bonus for x in words)):
        if (key := _plain(words)) not in seen:
            seen.add(key)
            arcs += _detour(best, words, timed, span, nodes)
    return _from_arcs(arcs)


def _lines(found: Found) -> Iterator[list[Prefix]]:
    """The finished hypotheses, and then the best that were merged into the first, with its end."""
    yield from (each.line() for each in found.finished)
    line = found.finished[0].line()
    places = {prefix: at for at, prefix in enumerate(line)}
    merged = [(loser, winner) for loser, winner in found.merged if winner in places]
    for loser, winner in sorted(merged, key=lambda x: x[1].total - x[0].total)[:_MOST_MERGED]:
        logp, bonus = loser.logp - winner.logp, loser.bonus - winner.bonus
        rest = line[places[winner] + 1 :]
        yield loser.line() + [replace(x, logp=x.logp + logp, bonus=x.bonus + bonus) for x in rest]


def _within_bounds(words: list[_Scored], greedy: list[_Scored]) -> list[_Scored]:
    """Words earn nothing where they add much to greedy decoding's, or replace its numbers.

    A text cannot tell which number was said: it just has some of them more often.
    """
    bounded = list(words)
    for is_equal, ours, theirs in runs(_plain(words), _plain(greedy)):
        if is_equal:
            continue
        new, old = (" ".join(x.text for x in side) for side in (words[ours], greedy[theirs]))
        own, other = ([*filter(None, _NO_LETTERS.split(text))] for text in (new, old))
        adds = len(own) > len(other) + 1 or len("".join(own)) > len("".join(other)) + SPARE_LETTERS
        if adds or _DIGITS.findall(old) not in ([], _DIGITS.findall(new)):
            paid = slice(ours.start, ours.stop + 1)  # a word's last gain comes with the next word
            bounded[paid] = [word._replace(bonus=min(word.bonus, 0.0)) for word in words[paid]]
    return bounded


def _written(line: Sequence[Prefix], texts: TokenTexts) -> list[_Scored]:
    """A token's scores go to the word in which it ends."""
    pieces = [texts.written[prefix.token] for prefix in line]
    ends = np.cumsum([len(piece) for piece in pieces])
    words, logp, bonus = [], 0.0, 0.0
    for match in _WORD.finditer(b"".join(pieces)):
        first, last = np.searchsorted(ends, [match.start() + 1, match.end()]).tolist()
        if text := match[0].decode(errors="ignore").strip():
            prefix, spoken = line[last], last
            while spoken > first and not any(texts.plain(line[spoken].token)):
                spoken -= 1
            scores = prefix.logp - logp, prefix.bonus - bonus
            probability = math.prod(_probability(x, texts) for x in line[first : spoken + 1])
            words.append(_Scored(text, *scores, probability, (first, spoken)))
            logp, bonus = prefix.logp, prefix.bonus
    rest = (line[-1].logp - logp, line[-1].bonus - bonus) if line else (0.0, 0.0)
    return [*words, _Scored("", *rest, 1.0, (0, 0))]


def _probability(prefix: Prefix, texts: TokenTexts) -> float:
    """Of the last token's letters. Other letter cases are the same, and punctuation is no rival."""
    own = texts.plain(prefix.token)
    if not prefix.choices or not any(own):
        return 1.0
    tokens, logp = prefix.choices
    is_kept = (logp > _NEGLIGIBLE) | (tokens == prefix.token)
    same = marks = 0.0
    for token, each in zip(tokens[is_kept].tolist(), np.exp(logp[is_kept]).tolist(), strict=True):
        plain = texts.plain(token)
        same += each * (plain == own)
        marks += each * (plain == ["", ""])
    return same / max(1 - marks, same, 1e-30)


def _plain(words: Iterable[_Scored]) -> tuple[str, ...]:
    """The end of the text is a space, which no word is."""
    return tuple(_UNSPOKEN.sub("", x.text.casefold()) if x.text else " " for x in words)


def _detour(
    best: list[_Scored],
    words: list[_Scored],
    timed: Sequence[Word],
    span: Span,
    nodes: Iterator[int],
) -> list[tuple[Any, ...]]:
    """Arcs for the part of `words` that differs from `best`, which make up its whole score."""
    ours, theirs = _plain(best), _plain(words)
    shortest = min(len(ours), len(theirs))
    first = next(at for at in range(shortest) if ours[at] != theirs[at])
    shared = 0
    while shared < shortest - first - 1 and ours[~shared] == theirs[~shared]:
        shared += 1
    replaced, own = best[first : len(best) - shared], words[first : len(words) - shared]
    logp, bonus = (
        (sum(map(score, words + replaced)) - sum(map(score, best))) / len(own)
        for score in (attrgetter("logp"), attrgetter("bonus"))
    )
    fitted = fit_times([word.text for word in words[:-1]], timed or [Word("", *span)])
    spans = [(word.start, word.end) for word in fitted] + [(span[1], span[1])]
    way = [first, *itertools.islice(nodes, len(own) - 1), len(best) - shared]
    return [
        (way[at], way[at + 1], word.text, logp, bonus, word.confidence, *spans[first + at])
        for at, word in enumerate(own)
    ]


def _from_arcs(arcs: list[tuple[Any, ...]]) -> Lattice:
    source, target, texts, logp, bonus, confidence, *times = zip(*arcs, strict=True)
    numbers = {word: number for number, word in enumerate(RESERVED_WORDS)}
    word = [numbers.setdefault(text, len(numbers)) if text else FINAL for text in texts]
    graph = Lattice(
        list(numbers),
        np.array(source),
        np.array(target),
        np.array(word),
        first_pass=np.array(logp),
        lm=np.zeros(len(arcs)),
        graph=np.zeros(len(arcs)),
        times=np.array(times, float).T,
        confidence=np.array(confidence),
        columns={Column.STEERING: np.array(bonus)},
    )
    lattice = put_in_order(graph, 0)
    assert lattice is not None
    return lattice
