"""Cutting timed words into subtitles that can be read at a glance.

As in Knuth and Plass's line breaking, each cut and each cue has a cost, and dynamic programming
finds the cheapest cuts of a whole recording.
"""

import itertools
import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import regex

from rescore.formats.transcription import LONG_PAUSE
from rescore.lattice.utterance import Word
from rescore.text.characters import is_unspaced
from rescore.text.sentences import ends_sentence, is_title_or_initial

# Broadcasters' customary limits. A cue has two lines at most.
LINE_LENGTH = 42
SHORTEST, LONGEST = 1.0, 7.0  # seconds
_WIDE_LETTER = 2.5  # so a line holds 16 Chinese, Japanese or Korean characters
_READING_SPEED = 20  # letters a second

# The cost of a cut, by what it follows. One of less than zero is made unless a cue would flash.
_LONG_PAUSE, _UTTERANCE, _SENTENCE, _CLAUSE, _WORD, _LETTER, _TITLE = -20, -5, 1, 2, 3.5, 8, 100
_BRIEFNESS = 30  # the cost of each second that a cue lacks

_BEFORE_NUMBERS = ("no.", "nos.", "nr.", "fig.", "vol.", "art.", "p.", "pp.")
_CLAUSE_ENDS = tuple(",;:，、；：،")
# No line starts with a closing mark or a small kana, or ends with an opening mark or a Thai vowel
# that is written before its consonant.
_MAY_BREAK = regex.compile(
    r"(?<![\p{lb=OP}\p{Pi}\p{Logical_Order_Exception}\p{ccc=Virama}])"
    r"(?=[\p{L}\p{N}\p{lb=OP}\p{Pi}])(?![\p{lb=NS}\p{lb=CJ}ะาำๆະາຳໆ])"
)
# A mark between spaces, as French has them, stays with its word. The line break stands for the cut.
_LONE_MARK = regex.compile(r"^ [-\p{Ps}\p{Pi}]\n|\n[\p{Pe}\p{Pf}.,:;!?…]+ ")


class Cue(NamedTuple):
    """One subtitle. A line that is followed by another keeps the space, if any, between them."""

    start: float
    end: float
    lines: list[str]
    speaker: str | None


class _Unit(NamedTuple):
    """Text that is never cut: a word with its space, or a character of a script without spaces."""

    text: str
    start: float
    end: float
    speaker: str | None
    cost: float  # of a cut after it


def cues_of(utterances: Iterable[Sequence[Sequence[Word]]]) -> Iterator[Cue]:
    """The cues of one channel, whose utterances come in order.

    An utterance is a list of tokens. A token is a list of the timed parts that spell it.
    """
    units = list(_units(utterances))
    turns = [list(turn) for _, turn in itertools.groupby(units, lambda unit: unit.speaker)]
    for turn, following in itertools.zip_longest(turns, turns[1:]):
        yield from _cheapest_cues(
            turn, max(following[0].start, turn[-1].end) if following else math.inf
        )


def scheduled(cues: Iterable[Cue]) -> list[Cue]:
    """The cues one after another, each long enough to read, and moved as little as that allows."""
    cues = sorted(cues, key=lambda cue: cue.start)
    if not cues:
        return []
    needs = [min(x.end - x.start, _width("".join(x.lines)) / _READING_SPEED) for x in cues]
    # In milliseconds, so that no rounding makes cues overlap.
    least = np.round(1000 * np.clip(needs, SHORTEST, LONGEST))
    earliest = np.cumsum(least) - least
    slack = np.round([1000 * cue.start for cue in cues]) - earliest
    if (np.diff(slack) < 0).any():
        from scipy.optimize import isotonic_regression

        slack = np.round(isotonic_regression(slack).x)
    starts = earliest + np.maximum(slack, 0)
    ends = np.clip([1000 * cue.end for cue in cues], starts + least, starts + 1000 * LONGEST)
    ends = np.minimum(np.round(ends), [*starts[1:], math.inf])
    spans = zip(cues, (starts / 1000).tolist(), (ends / 1000).tolist(), strict=True)
    return [cue._replace(start=start, end=end) for cue, start, end in spans]


def needs_no_space(left: str, right: str) -> bool:
    """Whether two texts meet inside a script that puts no spaces between words."""
    before, after = (
        [x for x in edge if is_unspaced(x) or unicodedata.category(x)[0] != "P"][:1]
        for edge in (left[:-5:-1], right[:4])
    )
    is_after_mark = left.endswith(tuple("。，、！？"))
    return is_after_mark or bool(before and after and all(map(is_unspaced, before + after)))


def _units(utterances: Iterable[Sequence[Sequence[Word]]]) -> Iterator[_Unit]:
    marked = [
        unit._replace(cost=_UTTERANCE) if place == len(units) else unit
        for tokens in utterances
        if (units := [unit for parts in tokens for unit in _units_of_token(parts)])
        for place, unit in enumerate(units, 1)
    ]
    for unit, following in itertools.pairwise(marked):
        text, pause = unit.text.rstrip(), max(following.start - unit.end, 0)
        is_numbered = text.lower() in _BEFORE_NUMBERS and following.text[0].isdecimal()
        is_title = is_numbered or is_title_or_initial(text)
        if is_title or _LONE_MARK.search(f"{text[-2:]:>2}\n{following.text[:3]}"):
            cost: float = _TITLE
        elif pause > LONG_PAUSE:
            cost = _LONG_PAUSE
        else:
            cost = _CLAUSE if text.endswith(_CLAUSE_ENDS) else unit.cost
            cost = (_SENTENCE if ends_sentence(text, following.text) else cost) - pause / LONG_PAUSE
        yield unit._replace(cost=cost if cost == _TITLE else min(cost, unit.cost))
    yield from marked[-1:]


def _units_of_token(parts: Sequence[Word]) -> Iterator[_Unit]:
    token, speaker = "".join(part.word for part in parts), parts[0].speaker
    if token.isascii() or not any(map(is_unspaced, token)):
        yield _Unit(f"{token} ", parts[0].start, parts[-1].end, speaker, _WORD)
        return
    spans = [
        span
        for part in parts
        for span in itertools.pairwise(np.linspace(part.start, part.end, len(part.word) + 1))
    ]
    places = (match.start() for match in _MAY_BREAK.finditer(token, 1))
    cuts = [at for at in places if needs_no_space(token[max(at - 4, 0) : at], token[at : at + 4])]
    word_ends = set(itertools.accumulate(map(len, _phrases(token))))
    for first, last in itertools.pairwise([0, *cuts, len(token)]):
        text = token[first:last] + " " * (last == len(token))
        cost = _WORD if last in word_ends else _LETTER
        yield _Unit(text, float(spans[first][0]), float(spans[last - 1][1]), speaker, cost)


def _phrases(text: str) -> list[str]:
    """Where BudouX would let a line of Japanese, Thai or Chinese end."""
    is_japanese, is_thai = (regex.search(x, text) for x in (r"\p{Hiragana}", r"\p{Thai}"))
    language = "japanese" if is_japanese else "thai" if is_thai else "simplified_chinese"
    return list(_phrase_parser(language).parse(text))


@cache
def _phrase_parser(language: str) -> Any:
    import budoux

    return getattr(budoux, f"load_default_{language}_parser")()


def _cheapest_cues(units: list[_Unit], next_start: float) -> list[Cue]:
    """For one speaker's turn, after which another begins at `next_start`."""
    lefts = [0.0, *itertools.accumulate(_width(unit.text) for unit in units)]
    rights = [0.0, *(x - y.text.endswith(" ") for x, y in zip(lefts[1:], units, strict=True))]
    starts = list(itertools.accumulate([*(unit.start for unit in units), next_start], max))

    def line_break(first: int, last: int) -> tuple[float, int]:
        """Its cost and place. That is `last` if one line is enough."""
        if rights[last] - lefts[first] <= LINE_LENGTH or last == first + 1:
            return 0, last
        best = math.inf, last
        for at in range(last - 1, first, -1):
            upper, lower = rights[at] - lefts[first], rights[last] - lefts[at]
            if lower > LINE_LENGTH:
                break
            if upper <= LINE_LENGTH:
                cost = max(units[at - 1].cost, 0) / 5 + abs(upper - lower) / LINE_LENGTH
                best = min(best, (cost, at))
        return best

    # For the units before each place: the least cost, and the last cue's start and line break.
    cheapest = [(0.0, 0, 0)]
    for last in range(1, len(units) + 1):
        best, kept = (math.inf, 0, 0), 0.0
        for first in range(last - 1, -1, -1):
            width, seconds = rights[last] - lefts[first], units[last - 1].end - starts[first]
            if first < last - 1 and (width > 2 * LINE_LENGTH + 1 or seconds > LONGEST + 1e-6):
                break
            # Squaring favours cues of even length, so that no word is left on its own.
            cost = cheapest[first][0] + kept + (width / (2 * LINE_LENGTH)) ** 2
            cost += _BRIEFNESS * max(SHORTEST - (starts[last] - starts[first]), 0)
            if cost < best[0]:
                more, at = line_break(first, last)
                best = min(best, (cost + more, first, at))
            kept -= min(units[first - 1].cost, 0)
        cheapest.append((best[0] + max(units[last - 1].cost, 0), *best[1:]))

    cues, last = [], len(units)
    while last:
        _, first, at = cheapest[last]
        lines = [
            "".join(x.text for x in line) for line in (units[first:at], units[at:last]) if line
        ]
        lines[-1] = lines[-1].rstrip()
        cues.append(Cue(starts[first], units[last - 1].end, lines, units[first].speaker))
        last = first
    return cues[::-1]


def _width(text: str) -> float:
    if text.isascii():
        return len(text)
    return sum(_WIDE_LETTER if unicodedata.east_asian_width(x) in "WF" else 1 for x in text)
