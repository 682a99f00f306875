"""Paths through a lattice: the best ones, and the labels that a model reads along them.

A path is an array of arcs. The earlier arc wins a tie.
"""

import heapq
from collections.abc import Sequence

import numpy as np

from rescore.lattice.lattice import FINAL, NO_WORD, Lattice
from rescore.utils.arrays import Floats, Ints, ranges
from rescore.utils.compiled import compiled, in_place

# A list gives all its hypotheses unless told otherwise, but a lattice has too many.
DEFAULT_PATHS = 100

NO_LABEL = -1


def best_path(lattice: Lattice, scores: Floats | None = None) -> Ints:
    """The arcs of the best path, by `scores`, of shape `[arcs]`, or else by the lattice's own."""
    if lattice.is_one_path:
        return np.arange(len(lattice))
    scores = lattice.scores() if scores is None else scores
    _, entry = best_forward(lattice.source, lattice.target, scores)
    return _trace_back(lattice.source, entry, entry[-1])


def best_words(lattice: Lattice) -> list[str]:
    """The transcript on the best path."""
    return lattice.spell(best_path(lattice))


def best_paths(lattice: Lattice, most: int | None = None) -> list[Ints]:
    """The `most` best paths, best first: by default all of a list, or 100 of a lattice.

    Where paths meet, only the best one with each word sequence is given.
    """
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


def best_forward(source: Ints, target: Ints, scores: Floats) -> tuple[Floats, Ints]:
    """Viterbi's forward pass, on `[arcs]`.

    Returns two `[nodes]`: the best score from the start, and the last arc of that path.
    """
    forward, entry = np.zeros(target[-1] + 1), np.full(target[-1] + 1, -1)
    _fill_forward(source, target, scores, forward, entry)
    return forward, entry


def best_backward(source: Ints, target: Ints, scores: Floats) -> Floats:
    """Viterbi's backward pass, on `[arcs]`. Returns `[nodes]`: the best score to the end."""
    backward = np.full(target[-1] + 1, -np.inf)
    backward[-1] = 0.0
    _fill_backward(source, target, scores, backward)
    return backward


def _trace_back(source: Ints, entry: Ints, last: int) -> Ints:
    room = np.empty(len(entry), np.int64)
    return room[_fill_path(source, entry, last, room) :].copy()


@in_place
def _fill_forward(source: Ints, target: Ints, scores: Floats, forward: Floats, entry: Ints) -> None:
    for arc in range(len(source)):
        node, score = target[arc], forward[source[arc]] + scores[arc]
        if entry[node] < 0 or score > forward[node]:
            forward[node], entry[node] = score, arc


@in_place
def _fill_backward(source: Ints, target: Ints, scores: Floats, backward: Floats) -> None:
    for arc in range(len(source) - 1, -1, -1):
        node, score = source[arc], scores[arc] + backward[target[arc]]
        if score > backward[node]:
            backward[node] = score


@in_place
def _fill_path(source: Ints, entry: Ints, arc: int, room: Ints) -> int:
    """Puts the path that ends in `arc` at the end of `room`, and returns where it begins."""
    place = len(room)
    while arc >= 0:
        place -= 1
        room[place], arc = arc, entry[source[arc]]
    return place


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


def hoist_labels(lattice: Lattice, labels: Ints) -> Ints:
    """Moves `[arcs]` of labels one arc earlier, if words start at nodes, as PocketSphinx's do.

    Each path keeps its labels. A model then reads a word before the paths fan out from it, and
    splits the lattice into far fewer arcs.
    """
    if labels[0] != NO_LABEL:  # it leaves the start, which has no arc before
        return labels
    leaving = np.full(lattice.nodes, NO_LABEL)
    leaving[lattice.source] = labels
    starts_at_nodes = np.array_equal(leaving[lattice.source], labels)
    return leaving[lattice.target] if starts_at_nodes else labels


def label_arcs(
    lattice: Lattice, word_labels: Sequence[Sequence[int]], entries: Ints | None = None
) -> tuple[Lattice, Ints]:
    """Gives each arc at most one label. Returns the lattice, and `[arcs]` of labels.

    `word_labels[w]` are the labels of `lattice.words[w]`. Where labels depend on context,
    `entries`, of shape `[arcs]`, has each arc's place in `word_labels`. An arc with several labels
    becomes a chain, whose first arc keeps the word and the scores.
    """
    entries = lattice.word if entries is None else entries
    labels = np.array([label for some in word_labels for label in some or (NO_LABEL,)])
    if len(labels) == len(word_labels):
        return lattice, labels[entries]

    sizes = np.array([len(some) or 1 for some in word_labels])
    lengths = sizes[entries]
    arcs = np.repeat(np.arange(len(lattice)), lengths)
    added = np.flatnonzero(np.diff(arcs, prepend=-1) == 0)
    # A chain's new nodes are numbered right after its source, which keeps the nodes in order.
    anchors = np.concatenate([np.arange(lattice.nodes), lattice.source[arcs[added]]])
    number = np.argsort(np.argsort(anchors, kind="stable"))
    source, target = number[lattice.source[arcs]], number[lattice.target[arcs]]
    source[added] = target[added - 1] = number[lattice.nodes :]

    chains = lattice.select(arcs, source, target)
    chains.word[added] = chains.word[chains.word == FINAL] = NO_WORD
    chains.word[target == number[lattice.nodes - 1]] = FINAL
    for scores in chains.score_arrays():
        scores[added] = 0
    if chains.times is not None:
        chains.times[added, 0] = chains.times[added, 1]
    if chains.alignment is not None:
        chains.alignment.length[added] = 0
    if chains.causes is not None:
        chains.causes[added] = None
    return chains, labels[ranges((np.cumsum(sizes) - sizes)[entries], lengths)]
