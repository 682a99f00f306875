"""Setting words against the segments of a timed reference."""

import bisect
import itertools
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from rescore.text.reference import Choice, Reference, Segment

logger = logging.getLogger(__name__)

_CHANNEL_NUMBERS = {"a": "1", "b": "2"}
ROUNDING = 0.05  # seconds by which two files may differ on a segment's start


class FirstPass(NamedTuple):
    """An utterance's best hypothesis. `midpoints` are its words' times, from `start`."""

    id: str
    file: str
    channel: str
    start: float
    words: Sequence[str]
    midpoints: Sequence[float] | None


class _Channel:
    """Its segments, in order."""

    def __init__(self, segments: Mapping[str, Segment]) -> None:
        self.ids = sorted(segments, key=lambda key: segments[key].start)
        self.segments = [segments[key] for key in self.ids]
        ends = itertools.accumulate((each.end for each in self.segments[:-1]), max)
        self._limits = [-math.inf, *ends, math.inf]

    def places(self, midpoints: Iterable[float]) -> list[int]:
        """As in `sclite`, a word goes to the first segment that ends after its middle."""
        in_order = itertools.accumulate(midpoints, max)
        return [bisect.bisect_right(self._limits, time) - 1 for time in in_order]

    def started_by(self, time: float) -> int:
        return max(bisect.bisect(self.segments, time + ROUNDING, key=lambda x: x.start) - 1, 0)

    def boundaries(self, sizes: Mapping[int, int], origin: float) -> tuple[tuple[float, int], ...]:
        """`Reference.boundaries`, from the number of parts that each segment gives."""
        places = sorted(sizes)[:-1]
        times = (self._limits[place + 1] - origin for place in places)
        return tuple(zip(times, itertools.accumulate(map(sizes.__getitem__, places)), strict=True))

    def ignored(self, origin: float) -> tuple[tuple[float, float], ...]:
        spans = zip(self.segments, itertools.pairwise(self._limits), strict=True)
        return tuple((a - origin, b - origin) for x, (a, b) in spans if x.is_ignored and b > origin)


def channel_number(channel: str) -> str:
    """Channels `A` and `B` are `1` and `2`."""
    return _CHANNEL_NUMBERS.get(channel.casefold(), channel.casefold())


def _source(file: str, channel: str) -> tuple[str, str]:
    return file.casefold(), channel_number(channel)


def _channels(references: Mapping[str, Reference]) -> dict[tuple[str, str], _Channel]:
    segments = defaultdict[tuple[str, str], dict[str, Segment]](dict)
    for key, reference in references.items():
        if reference.segment:
            segments[_source(reference.segment.file, reference.segment.channel)][key] = (
                reference.segment
            )
    return {source: _Channel(each) for source, each in segments.items()}


def by_segment(
    transcripts: Mapping[str, Reference], references: Mapping[str, Reference]
) -> dict[str, Reference]:
    """A `ctm`'s words under the ids of the references' segments. Ignored ones are left out."""
    channels, chopped = _channels(references), {}
    for key, hypothesis in transcripts.items():
        source = hypothesis.segment and _source(hypothesis.segment.file, hypothesis.segment.channel)
        if hypothesis.midpoints is None or source not in channels:
            chopped[key] = hypothesis
            continue
        channel = channels[source]
        parts: list[list[str | Choice]] = [[] for _ in channel.ids]
        for place, part in zip(channel.places(hypothesis.midpoints), hypothesis.parts, strict=True):
            parts[place].append(part)
        for name, segment, some in zip(channel.ids, channel.segments, parts, strict=True):
            if not segment.is_ignored:
                chopped[name] = Reference(tuple(some))
    return chopped


def by_utterance(
    references: Mapping[str, Reference], utterances: Iterable[FirstPass]
) -> dict[str, Reference]:
    """Timed references under the utterances' ids. A channel without utterances keeps its own."""
    channels, members = _channels(references), defaultdict[tuple[str, str], list[FirstPass]](list)
    for hypothesis in utterances:
        members[_source(hypothesis.file, hypothesis.channel)].append(hypothesis)
    shared: dict[str, Reference] = {}
    for source, channel in channels.items():
        if source in members:
            shared |= _share(channel, references, sorted(members[source], key=_onset))
        else:
            shared |= {key: references[key] for key in channel.ids}
    return shared


def _onset(hypothesis: FirstPass) -> float:
    return hypothesis.start + min(hypothesis.midpoints or [0.0])


def _share(
    channel: _Channel, references: Mapping[str, Reference], utterances: list[FirstPass]
) -> dict[str, Reference]:
    inside: list[list[tuple[str, str]]] = [[] for _ in channel.ids]  # ids, and their words
    parts: dict[str, list[str | Choice]] = {hypothesis.id: [] for hypothesis in utterances}
    sizes = {
        hypothesis.id: Counter[int]() for hypothesis in utterances
    }  # of its share of each segment
    for hypothesis in utterances:
        places = [channel.started_by(hypothesis.start)] * len(hypothesis.words)
        if hypothesis.midpoints is not None:
            places = channel.places(hypothesis.start + time for time in hypothesis.midpoints)
        for place, word in zip(places, hypothesis.words, strict=True):
            inside[place].append((hypothesis.id, word))
            sizes[hypothesis.id][place] = 0
    onsets = list(map(_onset, utterances))
    for place, (segment, words) in enumerate(zip(channel.segments, inside, strict=True)):
        latest = utterances[max(bisect.bisect(onsets, (segment.start + segment.end) / 2) - 1, 0)]
        reference = references[channel.ids[place]]
        for part, owner in zip(
            reference.parts, _owners(reference, words or [(latest.id, "")]), strict=True
        ):
            parts[owner].append(part)
            sizes[owner][place] += 1

    shared = {}
    for hypothesis in utterances:
        ignored = channel.ignored(hypothesis.start + ROUNDING * (hypothesis.midpoints is None))
        if ignored and hypothesis.midpoints is None and parts[hypothesis.id]:
            if len(utterances) == 1:  # and so it is the whole recording
                logger.warning(
                    "%s has no word times, so its ignored spans are scored", hypothesis.id
                )
            ignored = ()
        boundaries = (
            channel.boundaries(sizes[hypothesis.id], hypothesis.start)
            if hypothesis.midpoints
            else ()
        )
        shared[hypothesis.id] = Reference(
            tuple(parts[hypothesis.id]), ignored=ignored, boundaries=boundaries
        )
    return shared


def _owners(reference: Reference, words: list[tuple[str, str]]) -> list[str]:
    """For each part, the utterance of the word that it aligns with."""
    ours = [" ".join(readings[0]).casefold() for readings in reference.choices()]
    theirs = [word.casefold() for _, word in words]
    return [
        words[first + offset if tag != "delete" else max(first - 1, 0)][0]
        for tag, start, end, first, _ in Levenshtein.opcodes(ours, theirs).as_list()
        for offset in range(end - start)
    ]
