"""Aligning confusion networks with each other, slot by slot (Evermann and Woodland 2000)."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from rapidfuzz.distance import Indel

from rescore.lattice.nbest import Span
from rescore.pipeline.combination.network import NOTHING, Network, Slot, joined
from rescore.text.alignment import runs
from rescore.text.comparison import English

Column: TypeAlias = dict[int, Slot]  # by recogniser; one that is left out has no word here
_Pair: TypeAlias = tuple[int | None, int | None]

_LONGEST = 60  # slots that are aligned at once; a longer disagreement is cut in proportion
_GAP = 0.75  # so two unlike words share a slot, unless that would part two that are alike
_SPELLING = 0.5  # what two words' likeness in letters counts for, beside being the same word
_MOST_EXTRA_WORDS = 6  # on each side of a number, that another reading of it may take
_LONGEST_NUMBER = 200  # characters
_BRACKETS = re.compile(r"[][()<>]")
_A_FOR_ONE = re.compile(r"\ba(?= (hundred|thousand|[mb]illion))", re.IGNORECASE)


@dataclass(frozen=True)
class Aligned:
    """One utterance, with the recognisers' slots set against each other in columns."""

    source: tuple[int, int]  # the input that names it, and its place there
    recognisers: list[int]  # those that have it, the most accurate first
    columns: list[Column]
    spans: list[Span | None]  # of the columns, from `start`
    start: float | None  # and the end, widened for words that its first input lacks
    end: float | None

    def tokens(self, number: int, ignored: Sequence[Span] = ()) -> list[str]:
        """One recogniser's transcript, but for any words in the `ignored` spans."""
        return [
            token
            for column, span in zip(self.columns, self.spans, strict=True)
            if (slot := column.get(number)) and slot.best
            if not (span and any(start <= sum(span) / 2 < end for start, end in ignored))
            for token in slot.tokens[slot.best].split(" ")
        ]


def aligned(networks: Sequence[tuple[int, Network]]) -> list[Column]:
    """Aligns networks, each given with its recogniser's number, into columns.

    Each joins the columns of those before it, so the most accurate should come first.
    """
    columns: list[Column] = []
    for number, network in networks:
        ours = [_posteriors(list(column.values())) for column in columns]
        theirs = [_posteriors([slot]) for slot in network]
        columns = [
            ({} if one is None else columns[one])
            | ({} if other is None else {number: network[other]})
            for one, other in _pairs(ours, theirs)
        ]
    return [_alike(_joined(columns[start:end])) for start, end in _spans_of_forms(columns)]


def _spans_of_forms(columns: list[Column]) -> Iterator[tuple[int, int]]:
    """Runs of columns that take no written form apart, since half of `$25` cannot be written."""
    is_tied = [False] * (len(columns) + 1)  # whether each column goes with the one before
    starts: dict[int, int] = {}  # of the form that each recogniser is within
    for at, column in enumerate(columns):
        for number, slot in column.items():
            if slot.words_left:
                starts.setdefault(number, at)
            elif slot.best:
                start, end = starts.pop(number, at), at + 1
                if _has_digits(slot.form or slot):
                    start, end = _with_longer_readings(columns, number, start, end)
                is_tied[start + 1 : end] = [True] * (end - start - 1)
    return itertools.pairwise(at for at, tied in enumerate(is_tied) if not tied)


def _has_digits(slot: Slot) -> bool:
    return any(map(str.isdigit, slot.tokens[slot.best]))


def _with_longer_readings(
    columns: list[Column], number: int, start: int, end: int
) -> tuple[int, int]:
    """A recogniser that differs on a number may take more words for it. They join its span."""

    def word(column: Column, recogniser: int) -> str:
        return column[recogniser].best if recogniser in column else NOTHING

    inside = columns[start:end]
    present = {x for column in inside for x in column if column[x].best}
    differing = [x for x in present if any(word(y, x) != word(y, number) for y in inside)]

    def is_extra(at: int) -> bool:
        column = columns[at] if 0 <= at < len(columns) else {}
        return not word(column, number) and any(word(column, x) for x in differing)

    for _ in range(_MOST_EXTRA_WORDS):
        start, end = start - is_extra(start - 1), end + is_extra(end)
    return start, end


def _joined(columns: list[Column]) -> Column:
    """One column, in which each recogniser has whole written forms again."""
    if len(columns) == 1:
        return columns[0]
    forms = defaultdict[int, list[Slot]](list)
    for column in columns:
        for number, slot in column.items():
            if slot.best and not slot.words_left:
                forms[number].append(slot.form or slot)
    return {number: joined(slots) for number, slots in forms.items()}


def _alike(column: Column) -> Column:
    """Readings of one number are one word: `105`, `a hundred and five` and `one oh five`."""
    slots = {number: slot for number, slot in sorted(column.items()) if slot.best}
    if len({x.best for x in slots.values()}) < 2 or not any(map(_has_digits, slots.values())):
        return column
    words: dict[tuple[str, ...], str] = {}
    for number, slot in slots.items():
        if len(text := slot.tokens[slot.best]) <= _LONGEST_NUMBER:
            # The normaliser would drop whatever stands in brackets.
            in_digits = English().words([_A_FOR_ONE.sub("one", _BRACKETS.sub(" ", text))])
            word = words.setdefault(tuple(in_digits), slot.best)
            rivals = {x: share for x, share in slot.rivals.items() if x != word}
            column[number] = replace(
                slot, best=word, rivals=rivals, tokens=slot.tokens | {word: text}
            )
    return column


def _posteriors(slots: list[Slot]) -> dict[str, float]:
    """Likeliest first."""
    sums: dict[str, float] = {}
    for slot in slots:
        doubt = min(slot.doubt, 0.45)
        for word, share in (
            (slot.best, 1 - doubt),
            *((x, doubt * y) for x, y in slot.rivals.items()),
        ):
            sums[word] = sums.get(word, 0.0) + share / len(slots)
    return dict(sorted(sums.items(), key=lambda pair: -pair[1]))


def _pairs(ours: list[dict[str, float]], theirs: list[dict[str, float]]) -> Iterator[_Pair]:
    """Words in the midst of an agreement are paired outright, so time grows with the length."""
    places = [[at for at, x in enumerate(each) if next(iter(x))] for each in (ours, theirs)]
    words = (
        [next(iter(x[at])) for at in some] for x, some in zip((ours, theirs), places, strict=True)
    )
    anchors = [
        anchor
        for run in runs(*words)
        if run.is_equal
        for anchor in zip(places[0][run.ours][1:-1], places[1][run.theirs][1:-1], strict=True)
    ]
    first = second = 0
    for one, other in [*anchors, (len(ours), len(theirs))]:
        parts = 1 + max(one - first, other - second) // _LONGEST
        for part in range(parts):
            rows, columns = (
                range(low + (high - low) * part // parts, low + (high - low) * (part + 1) // parts)
                for low, high in ((first, one), (second, other))
            )
            yield from _cheapest(ours, theirs, rows, columns)
        if one < len(ours):
            yield one, other
        first, second = one + 1, other + 1


def _cheapest(
    ours: list[dict[str, float]], theirs: list[dict[str, float]], rows: range, columns: range
) -> list[_Pair]:
    best: dict[tuple[int, int], tuple[float, int, int]] = {(rows.start, columns.start): (0, 0, 0)}
    for row in range(rows.start, rows.stop + 1):
        for column in range(columns.start, columns.stop + 1):
            steps = []
            if row > rows.start:
                steps.append((_alone(ours[row - 1]), 1, 0))
            if column > columns.start:
                steps.append((_alone(theirs[column - 1]), 0, 1))
            if len(steps) == 2:
                steps.append((_together(ours[row - 1], theirs[column - 1]), 1, 1))
            if steps:
                best[row, column] = min(
                    (x + best[row - y, column - z][0], y, z) for x, y, z in steps
                )
    pairs: list[_Pair] = []
    while (row, column) != (rows.start, columns.start):
        _, down, across = best[row, column]
        row, column = row - down, column - across
        pairs.append((row if down else None, column if across else None))
    return pairs[::-1]


def _alone(slot: dict[str, float]) -> float:
    return _GAP * (1 - slot.get(NOTHING, 0.0))


def _together(one: dict[str, float], other: dict[str, float]) -> float:
    """One less their overlap (the Bhattacharyya coefficient), and less any likeness in letters."""
    overlap: float = sum((share * other.get(word, 0.0)) ** 0.5 for word, share in one.items())
    first, second = next(iter(one)), next(iter(other))
    likeness = Indel.normalized_similarity(first, second) if first and second else 0.0
    return (1 - overlap) * (1 - _SPELLING * likeness)
