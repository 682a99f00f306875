"""Setting confusion networks against each other, slot by slot (Evermann and Woodland 2000)."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from rapidfuzz.distance import Indel

from rescore.lattice.nbest import Span
from rescore.lattice.utterance import Utterance
from rescore.pipeline.combination.network import NOTHING, Network, Slot, joined
from rescore.text.alignment import runs
from rescore.text.comparison import English
from rescore.utils.arrays import Floats

Column: TypeAlias = dict[int, Slot]  # by recogniser; one that is left out has no word here
_Pair: TypeAlias = tuple[int | None, int | None]

_LONGEST = 60  # slots that are aligned at once; a longer disagreement is cut in proportion
_GAP = 0.75  # so two unlike words share a slot, unless that would part two that are alike
_SPELLING = 0.5  # what two words' likeness in letters counts for, beside being the same word
_MOST_EXTRA_WORDS = 6  # on each side of a number, that another reading of it may take
_LONGEST_NUMBER = 200  # characters
_BRACKETS = re.compile(r"[][()<>]")
_A_FOR_ONE = re.compile(r"\ba(?= (hundred|thousand|[mb]illion))", re.IGNORECASE)

_ROUNDING = 0.05  # seconds by which two inputs may differ on the same segment


def aligned(networks: Sequence[tuple[int, Network]]) -> list[Column]:
    """Each numbered network joins the columns of those before it, so the best should come first."""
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


class Entry(NamedTuple):
    place: int  # in its input
    id: str
    recording: str | None
    channel: str
    start: float | None
    end: float | None


# By recogniser. Each has one utterance, or all those of a recording, in the order spoken.
Group: TypeAlias = dict[int, list[Entry]]


def entries_of(utterances: Iterable[Utterance]) -> list[Entry]:
    return [
        Entry(place, x.id, x.recording, x.channel, x.start, x.end)
        for place, x in enumerate(utterances)
    ]


def matched(inputs: Sequence[list[Entry]]) -> list[Group]:
    """By id, in any letter case. A recording that the inputs cut differently is matched whole."""
    groups: list[Group] = [x for x in _recordings(inputs) if not _are_cut_alike(x)]
    taken = {(number, x.place) for group in groups for number in group for x in group[number]}
    # As in `sclite`, case counts only where it tells two ids of an input apart.
    has_case = any(len({x.id.casefold() for x in each}) < len(each) for each in inputs)
    by_id = defaultdict[str, Group](dict)
    for number, entries in enumerate(inputs):
        for entry in entries:
            if (number, entry.place) not in taken:
                by_id[entry.id if has_case else entry.id.casefold()][number] = [entry]
    return sorted([*groups, *by_id.values()], key=lambda x: (min(x), x[min(x)][0].place))


def _recordings(inputs: Sequence[list[Entry]]) -> list[Group]:
    """Those that some input places in time. Another may have one utterance of the same name."""
    names = [{x.recording or x.id for x in each} for each in inputs]
    # A service's output is named after its file, so `whisper.json` goes with `aws.json`.
    is_lone = all(len(each) == 1 for each in names)
    found = defaultdict[tuple[str, str], Group](dict)
    for number, entries in enumerate(inputs):
        for entry in sorted(entries, key=lambda each: each.start or 0.0):
            name = entry.id if entry.start is None else entry.recording or entry.id
            is_whole = is_lone and (entry.start is not None or len(entries) == 1)
            key = "" if is_whole else name.casefold(), _channel(entry)
            found[key].setdefault(number, []).append(entry)
    return [
        group
        for group in found.values()
        if len(group) > 1 and any(x[0].start is not None for x in group.values())
    ]


def _channel(entry: Entry) -> str:
    return {"a": "1", "b": "2"}.get(entry.channel.casefold(), entry.channel.casefold())


def _are_cut_alike(group: Group) -> bool:
    """Each input shares some id with another, and an id has the same times wherever it has any."""
    by_id = defaultdict[str, list[Entry]](list)
    for entry in (each for entries in group.values() for each in entries):
        by_id[entry.id.casefold()].append(entry)
    edges = (
        [time for time in times if time is not None]
        for same in by_id.values()
        for times in ([x.start for x in same], [x.end for x in same])
    )
    return all(max(times) - min(times) <= _ROUNDING for times in edges if times) and all(
        any(len(by_id[x.id.casefold()]) > 1 for x in entries) for entries in group.values()
    )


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


def cut(group: Group, networks: Mapping[int, Network], rates: Floats) -> Iterator[Aligned]:
    """Aligns a group's networks, by recogniser, and cuts them as its first input is cut."""
    order, lead = sorted(networks, key=lambda number: rates[number]), min(group)
    entries = group[lead]
    places = {entry.place: at for at, entry in enumerate(entries)}
    shifts = {number: _clock_shift(entries, group[number]) for number in order}
    parts, at = [list[tuple[Column, Span | None]]() for _ in entries], 0
    columns = aligned([(number, networks[number]) for number in order])
    # A column that the first input lacks may go to any utterance up to that of its next slot.
    limits = [len(entries) - 1]
    for column in reversed(columns):
        limits.append(places[column[lead].index] if lead in column else limits[-1])
    for column, limit in zip(columns, reversed(limits), strict=False):
        timed = (_shifted(column[x].span, shifts[x]) for x in order if x in column)
        span = next(filter(None, timed), None)
        while at < limit and (lead in column or _is_nearer_next(span, *entries[at : at + 2])):
            at += 1
        parts[at].append((column, span))
    for entry, part in zip(entries, parts, strict=True):
        times = [time for _, span in part for time in span or ()]
        start = None if entry.start is None else min([entry.start, *times])
        end = None if entry.end is None else max([entry.end, *times])
        spans = [_shifted(span, -(start or 0.0)) for _, span in part]
        yield Aligned((lead, entry.place), order, [x for x, _ in part], spans, start, end)


def _clock_shift(lead: list[Entry], own: list[Entry]) -> float:
    """Where just one of two inputs places an utterance in its recording, their clocks differ."""
    ours, theirs = own[0].start, lead[0].start
    is_same = len(own) == len(lead) == 1 and own[0].id.casefold() == lead[0].id.casefold()
    if not is_same or (ours is None) == (theirs is None):
        return 0.0
    return (theirs or 0.0) - (ours or 0.0)


def _shifted(span: Span | None, seconds: float) -> Span | None:
    return span and (span[0] + seconds, span[1] + seconds)


def _is_nearer_next(span: Span | None, entry: Entry, following: Entry) -> bool:
    start = following.start or 0.0
    return span is not None and sum(span) > (start if entry.end is None else entry.end) + start
