"""A whole combination: matching the inputs' utterances, aligning them, and taking the vote."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from rescore.formats.collection import Collection
from rescore.formats.segments import ROUNDING, channel_number
from rescore.lattice.nbest import Span
from rescore.lattice.utterance import Utterance
from rescore.metrics.wer import WordErrors
from rescore.pipeline.combination.alignment import Aligned, Column, aligned
from rescore.pipeline.combination.network import Network
from rescore.pipeline.combination.result import lattice_of
from rescore.pipeline.combination.voting import (
    CONSTANTS,
    Constants,
    Vote,
    doubts_and_rates,
    with_references,
)
from rescore.utils.arrays import Floats
from rescore.utils.spool import Spool

_EM_STEPS, _EM_COLUMNS = 3, 20_000  # more steps would leave all the weight with one recogniser


class Entry(NamedTuple):
    """Where an utterance is, in its input and in its recording. Inputs are matched by these."""

    place: int  # in its input
    id: str
    recording: str | None
    channel: str
    start: float | None
    end: float | None


# By recogniser. Each has one utterance, or all those of a recording, in the order spoken.
Group: TypeAlias = dict[int, list[Entry]]


def entries_of(utterances: Iterable[Utterance]) -> list[Entry]:
    """An entry for each utterance of one input."""
    return [
        Entry(place, x.id, x.recording, x.channel, x.start, x.end)
        for place, x in enumerate(utterances)
    ]


def matched(inputs: Sequence[list[Entry]]) -> list[Group]:
    """Groups the inputs' utterances by id, in any letter case.

    A recording that the inputs cut differently is one group.
    """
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


class Combiner:
    """Aligns each group's networks, and estimates each recogniser's error rate from them.

    `networks[i][j]` is that of utterance `j` of `inputs[i]`. Iterating gives the aligned
    utterances.
    """

    def __init__(
        self,
        inputs: Sequence[Collection],
        networks: Sequence[Spool[Network | None]],
        groups: list[Group],
        constants: Constants = CONSTANTS,
    ) -> None:
        def joined(group: Group) -> dict[int, Network]:
            found = {at: [networks[at][x.place] for x in each] for at, each in group.items()}
            return {
                number: [slot for network in some for slot in network or ()]
                for number, some in found.items()
                if some.count(None) < len(some)
            }

        self._inputs, self._aligned = inputs, Spool[Aligned]()
        self._vote = Vote(*doubts_and_rates(map(joined, groups), len(inputs)), constants)
        shared, columns = [], 0
        for group in groups:
            for utterance in _aligned_utterances(group, joined(group), self._vote.rates):
                if len(utterance.recognisers) > 1:
                    shared.append(len(self._aligned))
                    columns += len(utterance.columns)
                self._aligned[len(self._aligned)] = utterance
        sample = [self._aligned[index] for index in shared[:: 1 + columns // _EM_COLUMNS]]
        for _ in range(_EM_STEPS):
            self._vote = self._vote.reestimated(sample)
        self.inform([{} for _ in inputs])

    def __iter__(self) -> Iterator[Aligned]:
        return (self._aligned[index] for index in range(len(self._aligned)))

    def vote(self, without: str = "") -> Vote:
        """The vote, with error rates that use every reference but that of the id `without`."""
        own = np.array([each.get(without, (0, 0)) for each in self._counts])
        return replace(self._vote, rates=with_references(self._vote.rates, *(self._totals - own).T))

    def inform(self, errors: Sequence[Mapping[str, WordErrors]]) -> None:
        """Sets each recogniser's errors, by id, on the utterances that have references."""
        self._counts = [{key: (x.errors, x.words) for key, x in each.items()} for each in errors]
        self._totals = np.array([np.sum([(0, 0), *each.values()], 0) for each in self._counts])

    def utterances(self) -> Iterator[Utterance]:
        """The combined utterances, each with a lattice of the vote's posteriors."""
        for each in self:
            named = self._inputs[each.source[0]][each.source[1]]
            yield Utterance(
                named.id,
                lattice_of(each, self.vote(named.id).posteriors(each)),
                named.path,
                named.line,
                recording=named.recording,
                start=each.start,
                end=each.end,
                reference=named.reference,
                channel=named.channel,
                speaker=named.speaker,
            )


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
            key = "" if is_whole else name.casefold(), channel_number(entry.channel)
            found[key].setdefault(number, []).append(entry)
    return [
        group
        for group in found.values()
        if len(group) > 1 and any(x[0].start is not None for x in group.values())
    ]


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
    return all(max(times) - min(times) <= ROUNDING for times in edges if times) and all(
        any(len(by_id[x.id.casefold()]) > 1 for x in entries) for entries in group.values()
    )


def _aligned_utterances(
    group: Group, networks: Mapping[int, Network], rates: Floats
) -> Iterator[Aligned]:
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
