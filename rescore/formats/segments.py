"""Setting words against a reference's segments: by their times, or by cutting a text anew.

The two are aligned whole, and the cuts are carried across, as mwerSegmenter does (Matusov et al.
2005). The segments' errors then add up to the fewest that the whole recording can have.
"""

import bisect
import itertools
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rescore.text.alignment import align, edit_distance, paired
from rescore.text.comparison import Comparison
from rescore.text.normalize import word_key
from rescore.text.reference import Choice, Reference, Segment
from rescore.text.sentences import ends_sentence
from rescore.utils.arrays import Floats, Ints

logger = logging.getLogger(__name__)

_CHANNEL_NUMBERS = {"a": "1", "b": "2"}
ROUNDING = 0.05  # seconds by which two files may differ on a segment's start

# What speaks for one cut among several that give equally few errors.
_ALTERNATIVE, _PASSAGE_END, _SENTENCE_END, _SECONDS_APART = 2.0, 1.0, 0.7, -0.5
_MOST_SHIFT = 4  # tokens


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
    """For each part, the utterance of the word that it aligns with, or else of the word before."""
    ours = [word_key(" ".join(readings[0])) for readings in reference.choices()]
    owners, latest = [], 0
    for part, word in align(ours, [word_key(word) for _, word in words]):
        latest = word or latest
        if part is not None:
            owners.append(words[latest][0])
    return owners


@dataclass(frozen=True)
class Passage(Reference):
    """A stretch of a recording's transcript, such as a cue, that may be cut anew for scoring.

    Its `start` and `midpoints` are in seconds from the start of the recording.
    """

    recording: str = ""
    channel: str | None = None  # None if its format has no channels
    start: float | None = None
    alternatives: Collection[str] = ()  # the words of the recogniser's other hypotheses


def cut_like(
    passages: Sequence[Passage], segments: Sequence[Passage], comparison: Comparison
) -> list[Reference]:
    """All the words of `passages`, in order, as one transcript for each of `segments`."""
    parts = [part for passage in passages for part in passage.parts]
    if len(segments) == 1:
        return [Reference(tuple(parts))]
    spelled = [words for passage in passages for words in _words_of_parts(passage, comparison)]
    offsets = np.cumsum([0, *map(len, spelled)])
    firsts = np.cumsum([0, *(len(passage.parts) for passage in passages)])
    cut_scores = np.zeros(offsets[-1] + 1)
    texts = [part if isinstance(part, str) else "" for part in parts]
    is_end = [ends_sentence(*pair) for pair in itertools.pairwise([*texts, ""])]
    cut_scores[offsets[1:][np.array(is_end, bool)]] = _SENTENCE_END
    cut_scores[offsets[firsts]] += _PASSAGE_END
    times = [time for x in passages for time in x.midpoints or [np.nan] * len(x.parts)]
    times_after = np.append(np.repeat(times, np.diff(offsets)), times[-1:] or [np.nan])
    words = list(itertools.chain.from_iterable(spelled))
    cuts = list(_cuts(words, cut_scores, times_after, segments, comparison))

    owners = np.searchsorted(cuts, np.arange(len(words) + 1), "right").tolist()
    shares: list[list[str | Choice]] = [[] for _ in segments]
    opening, owner = set(firsts.tolist()), 0
    for place, (part, own) in enumerate(zip(parts, spelled, strict=True)):
        mine = owners[offsets[place] : offsets[place + 1]]
        if mine and mine[0] != mine[-1] and isinstance(part, str):  # a cut falls inside the token
            for owner, group in itertools.groupby(zip(mine, own, strict=True), lambda x: x[0]):
                some = [word for _, word in group]
                shares[owner] += ["".join(some)] if comparison.unit == "char" else some
            continue
        if mine or place in opening:  # or else it is punctuation, which stays with its word
            owner = owners[offsets[place]]
        shares[owner].append(part)
    references = [Reference(tuple(share)) for share in shares]
    return _mended(references, segments, comparison) if comparison.needs_sentences else references


def errors_between(one: Sequence[str], other: Sequence[str], comparison: Comparison) -> int:
    """The fewest errors between two lists of tokens."""
    return edit_distance(comparison.words(one), comparison.words(other))


def _words_of_parts(passage: Reference, comparison: Comparison) -> list[list[str]]:
    if passage.has_choices:
        return [comparison.words(readings[0]) for readings in passage.choices()]
    return [comparison.words_of(token) for token in comparison.in_context(passage.tokens())]


def _cuts(
    words: list[str],
    cut_scores: Floats,
    times: Floats,
    segments: Sequence[Passage],
    comparison: Comparison,
) -> Iterator[int]:
    """How many of `words` come before each segment but the first.

    `cut_scores` and `times` have one number for each place before a word, and one for the end.
    """
    theirs = [list(itertools.chain(*_words_of_parts(each, comparison))) for each in segments]
    matches = _matches(words, list(itertools.chain.from_iterable(theirs)))
    # Rescoring may bring in a word of another hypothesis, so that word belongs to its segment.
    offered = [
        {word for token in each.alternatives for word in comparison.words_of(token)} - set(own)
        for each, own in zip(segments, theirs, strict=True)
    ]
    cut = previous = 0
    for place, boundary in enumerate(itertools.accumulate(map(len, theirs[:-1]))):
        at = np.searchsorted(matches[:, 1], boundary)
        (low, their_low), (high, their_high) = matches[at - 1] + 1, matches[at]
        low, their_low = max(low, cut), max(their_low, previous)
        # Between two matches, every cut in this range gives as few errors as any.
        first, last = np.clip(
            sorted((low + boundary - their_low, high - (their_high - boundary))), low, high
        )
        votes = [(x in offered[place]) - (x in offered[place + 1]) for x in words[first:last]]
        score = cut_scores[first : last + 1] + _ALTERNATIVE * np.cumsum([0, *votes])
        if (start := segments[place + 1].start) is not None:
            score += _SECONDS_APART * np.nan_to_num(np.log1p(abs(times[first : last + 1] - start)))
        cut, previous = int(first + np.argmax(score)), boundary
        yield cut


def _matches(words: list[str], theirs: list[str]) -> Ints:
    """`[matches + 2, 2]`: the places of the words that a best alignment matches, and both ends."""
    pairs = paired(words, theirs, only_equal=True).T
    return np.asfortranarray(np.vstack([(-1, -1), pairs, (len(words), len(theirs))]))


def _mended(
    shares: list[Reference], segments: Sequence[Passage], comparison: Comparison
) -> list[Reference]:
    """A normaliser that joins tokens, as in "twenty one", may need a cut to move a little."""
    for place, pair in enumerate(itertools.pairwise(segments)):
        parts, cut = shares[place].parts + shares[place + 1].parts, len(shares[place].parts)
        best = None
        for at in sorted(
            range(cut - _MOST_SHIFT, cut + _MOST_SHIFT + 1), key=lambda x: abs(x - cut)
        ):
            halves = [Reference(parts[: max(at, 0)]), Reference(parts[max(at, 0) :])]
            errors = sum(
                errors_between(half.tokens(), segment.tokens(), comparison)
                for half, segment in zip(halves, pair, strict=True)
            )
            if best is None or errors < best:
                best, shares[place : place + 2] = errors, halves
            if not best:
                break
    return shares
