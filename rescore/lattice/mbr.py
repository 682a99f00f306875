"""Minimum-Bayes-risk decoding, word confidences and word times (Xu et al. 2011).

A transcript is a row of slots: a word, a gap, a word, and so on. Aligning all the lattice's paths
to it gives each word a posterior in each slot. Taking the likeliest word in each slot can only
lower the expected number of errors, so that is repeated until nothing changes.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from rescore.lattice.cuts import in_segments
from rescore.lattice.lattice import FINAL, NO_WORD, Lattice
from rescore.lattice.paths import best_path
from rescore.lattice.prune import prune
from rescore.utils.arrays import Floats, Ints
from rescore.utils.compiled import compiled

MBR_BEAM = 12.0  # paths further behind than this have no posterior to speak of
_BEAMS = MBR_BEAM * 0.7 ** np.arange(12)
_SEGMENT_WORDS = 250
_MOST_CELLS = 50_000_000  # nodes times slots; the beam is narrowed to fit
_MOST_ROUNDS = 100
_INSERTION = 1 + 1e-5  # so that an extra word takes a gap where it can
_TAKES_SLOT, _INSERTED, _SKIPS_SLOT = 0, 1, 2
_NEGLIGIBLE = 1e-7


class TooLongError(ValueError):
    """A lattice is too long to align, even when it is pruned and cut."""


class SlotPosteriors(NamedTuple):
    """A confusion network, as `[entries]` of a slot and a word, with their posteriors.

    Word `i` of `best`, the best path's words, has slot `2 * i + 1`. The even slots are the gaps.
    What the words of a slot leave over is the posterior of no word.
    """

    best: Ints
    slot: Ints
    word: Ints
    posterior: Floats  # [scorings, entries]


def mbr_decode(lattice: Lattice, *, minimise_risk: bool) -> Lattice:
    """A lattice of one path, with word confidences: the path of least risk, or else the best."""
    if lattice.is_one_path:  # there is nothing to align
        return lattice
    decoded = [_decode(segment, minimise_risk) for segment in _likely_segments(lattice, _BEAMS)]
    return _as_path(lattice, *map(np.concatenate, zip(*decoded, strict=True)))


def slot_posteriors(lattice: Lattice, scorings: Callable[[Lattice], Floats]) -> SlotPosteriors:
    """Aligns all the likely paths to the best one, and sums each word's posterior in each slot.

    `scorings` gives `[scorings, arcs]` of scores, in natural logs, for any segment of the lattice.
    """
    parts, first = [], 0
    for segment in _likely_segments(lattice, _BEAMS):
        words, local, chosen = _numbered(segment)
        graph, times = (segment.source, segment.target), np.zeros((len(segment), 2))
        sums = [
            _align(*graph, local, _shares(*graph, scores), times, _with_gaps(chosen))[:, 1:, 0]
            for scores in scorings(segment)
        ]
        posteriors = np.stack(sums)
        slot, word = np.nonzero(posteriors.max(0) > _NEGLIGIBLE)
        parts.append((words[chosen], slot + first, words[word + 1], posteriors[:, slot, word]))
        first += 2 * len(chosen)
    return SlotPosteriors(*(np.concatenate(each, -1) for each in zip(*parts, strict=True)))


def arc_posteriors(lattice: Lattice, scores: Floats) -> Floats:
    """Forward-backward: from `[arcs]` of scores to the probability that a path takes each."""
    return _flows(lattice.source, lattice.target, _shares(lattice.source, lattice.target, scores))


def _likely_segments(lattice: Lattice, beams: Floats) -> Iterator[Lattice]:
    """Aligning takes the square of the length, so a long lattice is cut where it can be."""
    if not len(beams):
        raise TooLongError("the lattice is too long for confidences; split it into utterances")
    lattice, _ = prune(lattice, lattice.scores(), beams[0] * lattice.weights.unit)
    is_long = _length(lattice) > 2 * _SEGMENT_WORDS
    for segment in in_segments(lattice, _SEGMENT_WORDS) if is_long else [lattice]:
        if segment.nodes * (2 * _length(segment) + 1) <= _MOST_CELLS:
            yield segment
        else:
            yield from _likely_segments(segment, beams[1:])


def _length(lattice: Lattice) -> int:
    return int(np.count_nonzero(lattice.word[best_path(lattice)] > FINAL))


def _numbered(lattice: Lattice) -> tuple[Ints, Ints, Ints]:
    """The words in use, and the places among them of each arc's word and of the best path's."""
    best = lattice.word[best_path(lattice)]
    spoken = np.where(lattice.word > FINAL, lattice.word, NO_WORD)
    words, local = np.unique(spoken, return_inverse=True)  # NO_WORD stays 0
    return words, local, np.searchsorted(words, best[best > FINAL])


def _with_gaps(words: Ints) -> Ints:
    slots = np.zeros(2 * len(words) + 1, np.int64)
    slots[1::2] = words
    return slots


def _decode(lattice: Lattice, minimise_risk: bool) -> tuple[Ints, Floats]:
    """The words, and each one's sums from `_align`."""
    words, local, chosen = _numbered(lattice)
    shares = _shares(lattice.source, lattice.target, lattice.scores() / lattice.weights.unit)
    times = np.zeros((len(lattice), 2)) if lattice.times is None else lattice.times

    for rounds_left in reversed(range(_MOST_ROUNDS)):
        slots = _with_gaps(chosen)
        sums = _align(lattice.source, lattice.target, local, shares, times, slots)
        held, posteriors = sums[np.arange(len(slots)), slots], sums[:, :, 0]
        improved = np.where(posteriors.max(1) > held[:, 0] + 1e-9, posteriors.argmax(1), slots)
        if not minimise_risk or not rounds_left or np.array_equal(improved, slots):
            break
        chosen = improved[improved != NO_WORD]
    return words[chosen], held[1::2]


def _as_path(lattice: Lattice, words: Ints, sums: Floats) -> Lattice:
    times = None
    if lattice.times is not None:
        spans = _without_overlaps(sums[:, 1:] / np.maximum(sums[:, :1], 1e-300))
        times = np.maximum.accumulate(np.append(spans, [0.0, 0.0])).reshape(-1, 2)
    source, zeros = np.arange(len(words) + 1), np.zeros(len(words) + 1)
    return Lattice(
        lattice.words,
        source,
        source + 1,
        np.append(words, FINAL),
        zeros,
        zeros,
        zeros,
        times=times,
        confidence=np.append(sums[:, 0], 1.0).clip(0, 1),
    )


def _without_overlaps(spans: Floats) -> Floats:
    """Averaged times may overlap. As in Kaldi, two such words share their time by duration."""
    for place in range(1, len(spans)):
        pair = spans[place - 1 : place + 1]
        if pair[0, 1] > pair[1, 0]:
            start = max(pair[:, 0].min(), spans[place - 2, 1] if place > 1 else 0.0)
            end, (first, second) = pair[:, 1].max(), pair[:, 1] - pair[:, 0]
            middle = start + (end - start) * first / max(first + second, 1e-9)
            pair[:] = (start, middle), (middle, end)
    return spans


@compiled
def _shares(source: Ints, target: Ints, scores: Floats) -> Floats:
    """Each arc's share of the probability that reaches its target."""
    forward = np.full(target[-1] + 1, -np.inf)
    forward[0] = 0.0
    for arc in range(len(source)):
        forward[target[arc]] = np.logaddexp(
            forward[target[arc]], forward[source[arc]] + scores[arc]
        )
    shares: Floats = np.exp(forward[source] + scores - forward[target])
    return shares


@compiled
def _flows(source: Ints, target: Ints, shares: Floats) -> Floats:
    mass, flows = np.zeros(target[-1] + 1), np.zeros(len(source))
    mass[-1] = 1.0
    for arc in range(len(source) - 1, -1, -1):
        flows[arc] = shares[arc] * mass[target[arc]]
        mass[source[arc]] += flows[arc]
    return flows


@compiled
def _extend(before: Floats, word: int, slots: Ints, costs: Floats, moves: Ints) -> None:
    """One row of the edit distance: `costs[q]` aligns the paths so far with the first q slots."""
    insertion = 0.0 if word == NO_WORD else _INSERTION
    costs[0], moves[0] = before[0] + insertion, _INSERTED
    for q in range(1, len(costs)):
        costs[q], moves[q] = before[q - 1] + (word != slots[q - 1]), _TAKES_SLOT
        if before[q] + insertion < costs[q]:
            costs[q], moves[q] = before[q] + insertion, _INSERTED
        if costs[q - 1] + (slots[q - 1] != NO_WORD) < costs[q]:
            costs[q], moves[q] = costs[q - 1] + (slots[q - 1] != NO_WORD), _SKIPS_SLOT


@compiled
def _align(
    source: Ints, target: Ints, word: Ints, shares: Floats, times: Floats, slots: Ints
) -> Floats:
    """`[slots, words, 3]`: the posterior, and the start and the end, each weighted by it."""
    size = len(slots) + 1
    costs, moves = np.empty(size), np.empty(size, np.int64)
    expected = np.zeros((target[-1] + 1, size))
    for q in range(1, size):
        expected[0, q] = expected[0, q - 1] + (slots[q - 1] != NO_WORD)
    for arc in range(len(source)):
        _extend(expected[source[arc]], word[arc], slots, costs, moves)
        for q in range(size):
            expected[target[arc], q] += shares[arc] * costs[q]

    sums = np.zeros((len(slots), word.max() + 1, 3))
    mass = np.zeros(expected.shape)
    mass[-1, -1] = 1.0
    for arc in range(len(source) - 1, -1, -1):
        _extend(expected[source[arc]], word[arc], slots, costs, moves)
        flow = 0.0
        for q in range(size - 1, -1, -1):
            flow += shares[arc] * mass[target[arc], q]
            if moves[q] == _SKIPS_SLOT:
                sums[q - 1, NO_WORD, 0] += flow
                continue
            if moves[q] == _TAKES_SLOT:
                sums[q - 1, word[arc], 0] += flow
                sums[q - 1, word[arc], 1] += flow * times[arc, 0]
                sums[q - 1, word[arc], 2] += flow * times[arc, 1]
            mass[source[arc], q - (moves[q] == _TAKES_SLOT)] += flow
            flow = 0.0
    flow = 0.0
    for q in range(size - 1, 0, -1):
        flow += mass[0, q]
        sums[q - 1, NO_WORD, 0] += flow
    return sums
