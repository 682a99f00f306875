"""Cutting a long lattice into segments, at nodes that every path crosses, and joining them."""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np

from rescore.lattice.lattice import FINAL, NO_WORD, Alignment, Lattice, causes_of
from rescore.lattice.paths import best_path, best_paths
from rescore.text.alignment import paired
from rescore.text.normalize import is_non_speech
from rescore.utils.arrays import Floats, Ints

_PAUSE = 0.5  # seconds
_SHORTEST, _LONGEST = 2.0, 30.0
_MOST_WORDS = 200  # in a lattice that stays whole
_SECONDS_FOR_A_WORD = 0.4  # where there are no times


def cut_nodes(lattice: Lattice) -> Ints:
    """The nodes that every path crosses, in order, without the first and the last."""
    reach = np.zeros(lattice.nodes, np.int64)
    np.maximum.at(reach, lattice.source, lattice.target)
    inner = np.arange(1, lattice.nodes - 1)
    cuts: Ints = inner[np.maximum.accumulate(reach)[:-2] == inner]
    return cuts


def split_at(lattice: Lattice, cuts: Ints) -> list[Lattice]:
    """The lattices between some of the `cut_nodes`. Each gets a FINAL arc that scores nothing."""
    # An arc follows all the arcs into its source, so each segment's arcs lie together.
    firsts = np.searchsorted(np.maximum.accumulate(lattice.source), cuts)
    segments = []
    for arcs in np.split(np.arange(len(lattice)), firsts):
        start = lattice.source[arcs[0]]
        source, target = lattice.source[arcs] - start, lattice.target[arcs] - start
        if lattice.word[arcs[-1]] == FINAL:
            segments.append(lattice.select(arcs, source, target))
            continue
        end = target[-1]
        segment = lattice.select(
            np.append(arcs, arcs[-1]), np.append(source, end), np.append(target, end + 1)
        )
        segment.word[-1] = FINAL
        for scores in segment.score_arrays():
            scores[-1] = 0
        if segment.times is not None:
            segment.times[-1, 0] = segment.times[-1, 1]
        if segment.alignment is not None:
            segment.alignment.length[-1] = 0
        segments.append(segment)
    return segments


def cut_if_long(lattice: Lattice) -> list[Lattice]:
    """Cuts a long lattice at its best path's pauses, where every path crosses one node."""
    if lattice.nodes <= _MOST_WORDS or lattice.is_tree:
        return [lattice]
    path = best_path(lattice)
    arcs = path[lattice.word[path] > FINAL]
    arcs = arcs[~np.array(list(map(is_non_speech, lattice.spell(arcs))), bool)]
    if len(arcs) <= _MOST_WORDS:
        return [lattice]
    times = _SECONDS_FOR_A_WORD * (np.arange(len(arcs))[:, None] + np.arange(2.0))
    if lattice.times is not None and lattice.times.any():
        times = lattice.times[arcs]
    # The first such node after each word, and whether it comes before the next word.
    nodes = np.append(cut_nodes(lattice), lattice.nodes)
    after = nodes[np.searchsorted(nodes, lattice.target[arcs[:-1]])]
    gaps = np.flatnonzero(after <= lattice.source[arcs[1:]])
    chosen = pauses_to_cut(times[gaps, 1], times[gaps + 1, 0], times[0, 0])
    return split_at(lattice, after[gaps[chosen]])


def in_segments(lattice: Lattice, words: int) -> list[Lattice]:
    """Cuts a lattice or list about every so many `words`. Its paths keep their posteriors."""
    if lattice.is_tree:
        return _split_list(lattice, words)
    cuts, path = cut_nodes(lattice), best_path(lattice)
    depth = np.cumsum(lattice.word[path] > FINAL)[np.searchsorted(lattice.target[path], cuts)]
    # Of the cuts in each stretch, the one with the fewest arcs has the fewest choices around it.
    degree = np.bincount(np.append(lattice.source, lattice.target))[cuts]
    order = np.lexsort((degree, depth // words))
    _, firsts = np.unique(depth[order] // words, return_index=True)
    first_pass = lattice.first_pass.copy()
    first_pass[path] += 1e-7  # sums round another way in a segment, which must not decide a tie
    return split_at(replace(lattice, first_pass=first_pass), cuts[order[firsts]])


def pauses_to_cut(ends: Floats, starts: Floats, since: float) -> list[int]:
    """The indices of the pauses to cut at. `ends` and `starts` are `[pauses]`, in seconds.

    A pause runs from the end of a word to the start of the next. The first segment begins at
    `since`. The longer a segment has grown, the shorter is the pause that ends it. No choice
    depends on what comes later, so a stream is cut as a whole is.
    """
    chosen = []
    for at, (end, start) in enumerate(zip(ends.tolist(), starts.tolist(), strict=True)):
        length, pause = end - since, max(start - end, 0)
        if length >= _SHORTEST and pause >= _PAUSE * (1 - length / _LONGEST):
            chosen.append(at)
            since = start
    return chosen


def joined(segments: Sequence[Lattice]) -> Lattice:
    """Concatenates lattices, keeping the order of their arcs. Inner FINAL arcs lose their word."""
    if len(segments) == 1:
        return segments[0]

    def field(name: str) -> Any:
        parts = list(map(attrgetter(name), segments))
        return None if parts[0] is None else np.concatenate(parts)

    spellings = dict.fromkeys(word for segment in segments for word in segment.words)
    numbers = {word: number for number, word in enumerate(spellings)}
    word = np.concatenate([np.array([numbers[x] for x in p.words])[p.word] for p in segments])
    firsts = np.cumsum([0, *(segment.nodes - 1 for segment in segments)])
    shift = np.repeat(firsts[:-1], list(map(len, segments)))
    word[(word == FINAL) & (shift < shift[-1])] = NO_WORD
    return replace(
        segments[0],
        words=list(numbers),
        word=word,
        alignment=_joined_alignment(
            [segment.alignment for segment in segments if segment.alignment]
        ),
        causes=np.concatenate([causes_of(segment) for segment in segments])
        if any(segment.causes is not None for segment in segments)
        else None,
        columns={
            name: np.concatenate([segment.column(name) for segment in segments])
            for name in dict.fromkeys(name for segment in segments for name in segment.columns)
        },
        **{name: field(name) + shift for name in ("source", "target")},
        **{name: field(name) for name in ("first_pass", "lm", "graph", "times", "confidence")},
    )


def _split_list(lattice: Lattice, words: int) -> list[Lattice]:
    """Hypotheses never meet again, so each is cut where it aligns with a cut of the best."""
    paths, scores = best_paths(lattice), lattice.scores()
    best = lattice.word[paths[0]]
    agreed, places = np.zeros(len(best)), []
    for path in paths:
        ours, theirs = paired(lattice.word[path], best)
        agreed[theirs] += lattice.word[path[ours]] == best[theirs]
        places.append(np.interp(np.arange(len(best)), theirs, ours).astype(np.int64))
    sureness = np.append(0, agreed[:-2] + agreed[1:-1])  # of the words on both sides of a cut
    cuts = [at + sureness[at : at + words].argmax() for at in range(1, len(sureness), words)]
    split = [np.split(path[:-1], at[cuts]) for path, at in zip(paths, places, strict=True)]
    segments, wholes = [], [scores[path].sum() for path in paths]
    for parts in zip(*split, strict=True):
        segment = lattice.along([np.append(part, paths[0][-1]) for part in parts])
        totals, zeros = np.zeros(len(segment)), np.zeros(len(segment))
        totals[segment.word == FINAL] = wholes
        segment = replace(segment, first_pass=totals, lm=zeros, graph=zeros, columns={})
        segments.append(segment.reweighted(word_penalty=0.0))
    return segments


def _joined_alignment(parts: Sequence[Alignment]) -> Alignment | None:
    """Segments share their ids, but for those that gained arcs."""
    if not parts:
        return None
    ids = {id(part.ids): part.ids for part in parts}
    firsts = dict(zip(ids, np.cumsum([0, *map(len, ids.values())]), strict=False))
    return Alignment(
        np.concatenate(list(ids.values())),
        np.concatenate([part.start + firsts[id(part.ids)] for part in parts]),
        np.concatenate([part.length for part in parts]),
    )
