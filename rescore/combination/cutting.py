"""From a group's networks to aligned utterances, which are those of its first input."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rescore.arrays import Floats
from rescore.combination.alignment import Column, aligned
from rescore.combination.matching import Entry, Group
from rescore.combination.network import Network
from rescore.lattice.nbest import Span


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
