"""The best paths through a lattice. A path is an array of arcs; the earlier arc wins a tie."""

import heapq

import numpy as np

from rescore.arrays import Floats, Ints
from rescore.compiled import compiled
from rescore.lattice.lattice import FINAL, NO_WORD, Lattice

# A list gives all its hypotheses unless told otherwise, but a lattice has too many.
DEFAULT_PATHS = 100


def best_path(lattice: Lattice, scores: Floats | None = None) -> Ints:
    if lattice.is_one_path:
        return np.arange(len(lattice))
    scores = lattice.scores() if scores is None else scores
    _, entry = best_forward(lattice.source, lattice.target, scores)
    return _trace_back(lattice.source, entry, entry[-1])


def best_words(lattice: Lattice) -> list[str]:
    return lattice.spell(best_path(lattice))


def best_paths(lattice: Lattice, most: int | None = None) -> list[Ints]:
    """Best first. Where paths meet, only the best one with each word sequence is given."""
    source, target, scores = lattice.source, lattice.target, lattice.scores()
    if lattice.is_tree:
        forward, entry = best_forward(source, target, scores)
        ends = np.flatnonzero(lattice.word == FINAL)
        ranked = ends[np.argsort(-(forward[source[ends]] + scores[ends]), kind="stable")]
        return [_trace_back(source, entry, end) for end in ranked[:most].tolist()]
    backward = best_backward(source, target, scores)
    loss = backward[source] - (scores + backward[target])
    by_source = np.lexsort((loss, source))
    first_out = np.searchsorted(source[by_source], np.arange(lattice.nodes + 1))
    return _distinct_paths(by_source, first_out, target, lattice.word, loss, most or DEFAULT_PATHS)


@compiled
def best_forward(source: Ints, target: Ints, scores: Floats) -> tuple[Floats, Ints]:
    """For each node, the best score from the start, and the last arc of that path."""
    forward = np.zeros(target[-1] + 1)
    entry = np.full(target[-1] + 1, -1)
    for arc in range(len(source)):
        score = forward[source[arc]] + scores[arc]
        if entry[target[arc]] < 0 or score > forward[target[arc]]:
            forward[target[arc]] = score
            entry[target[arc]] = arc
    return forward, entry


@compiled
def best_backward(source: Ints, target: Ints, scores: Floats) -> Floats:
    """For each node, the best score from it to the end."""
    backward = np.full(target[-1] + 1, -np.inf)
    backward[-1] = 0.0
    for arc in range(len(source) - 1, -1, -1):
        backward[source[arc]] = max(backward[source[arc]], scores[arc] + backward[target[arc]])
    return backward


@compiled
def _trace_back(source: Ints, entry: Ints, last: int) -> Ints:
    length, arc = 0, last
    while arc >= 0:
        length, arc = length + 1, entry[source[arc]]
    path = np.empty(length, np.int64)
    for place in range(length - 1, -1, -1):
        path[place], last = last, entry[source[last]]
    return path


@compiled
def _distinct_paths(
    by_source: Ints, first_out: Ints, target: Ints, word: Ints, loss: Floats, most: int
) -> list[Ints]:
    """A* (Mohri and Riley 2002) over pairs of a node and a word prefix.

    `loss` is what an arc gives up on the best.
    A step queues only its next-best sibling and its best continuation. Among equal losses the
    deepest step goes first, so that ties cannot make the search breadth-first.
    """
    final = len(first_out) - 2
    prefixes = {(-1, -1): 0}
    visited = {(0, 0): True}
    steps = [(-1, -1, 0, 0)]  # the step before, the arc taken, the word prefix, the depth
    losses = [0.0]
    queue = [(0.0, 0, 0, 0)]  # loss, -depth, the step to go on from, the place in `by_source`
    paths = [np.empty(0, np.int64) for _ in range(0)]
    while queue and len(paths) < most:
        total, _, before, place = heapq.heappop(queue)
        _, last_arc, prefix, depth = steps[before]
        arc = by_source[place]
        if place + 1 < first_out[(target[last_arc] if before else 0) + 1]:
            sibling = losses[before] + loss[by_source[place + 1]]
            heapq.heappush(queue, (sibling, -depth, before, place + 1))
        if word[arc] != NO_WORD:
            if (prefix, word[arc]) not in prefixes:
                prefixes[prefix, word[arc]] = len(prefixes)
            prefix = prefixes[prefix, word[arc]]
        if (target[arc], prefix) in visited:
            continue
        visited[target[arc], prefix] = True
        steps.append((before, arc, prefix, depth + 1))
        losses.append(total)
        step = len(steps) - 1
        if target[arc] != final:
            heapq.heappush(queue, (total, -depth - 1, step, first_out[target[arc]]))
            continue
        path = np.empty(depth + 1, np.int64)
        for back in range(depth, -1, -1):
            step, path[back] = steps[step][0], steps[step][1]
        paths.append(path)
    return paths
