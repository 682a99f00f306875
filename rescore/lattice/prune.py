"""Making a valid `Lattice` of some arcs: sorting, trimming, pruning and history expansion."""

import numpy as np

from rescore.lattice.lattice import FINAL, Lattice
from rescore.lattice.paths import NO_LABEL, best_backward, best_forward
from rescore.utils.arrays import Bools, Floats, Ints, stable_order
from rescore.utils.compiled import in_place
from rescore.utils.numbering import empty_slots, number_of

MAX_ARCS = 20_000_000

WHOLE_HISTORY = -1
_LABEL_BITS = 16  # so a 64-bit key holds four labels
_HASH_FACTOR, _NODE_FACTOR = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D
_NODE, _HISTORY, _OLDER = range(3)  # of a token; those of one node are a linked list


class CycleError(ValueError):
    """A graph has a cycle, so it cannot be a lattice."""


def put_in_order(graph: Lattice, start: int) -> Lattice | None:
    """Sorts a graph topologically and trims its dead ends. None if no path is complete.

    `graph` may have any node numbers and arc order; the targets of its FINAL arcs are ignored. An
    arc with a score of minus infinity is no arc.
    """
    is_possible = graph.first_pass + graph.lm + graph.graph > -np.inf
    ends = graph.word == FINAL
    if not (is_possible & ends).any():
        return None
    nodes = np.concatenate([graph.source, np.where(ends, start, graph.target), [start]])
    if nodes.max() > 2 * len(nodes):  # sparse numbers would make the tables below huge
        _, nodes = np.unique(nodes, return_inverse=True)
    final = int(nodes.max()) + 1
    arcs = np.flatnonzero(is_possible)
    source, target = nodes[arcs], np.where(ends[arcs], final, nodes[len(graph) + arcs])
    by_source = stable_order(source)
    first_out = np.concatenate([[0], np.cumsum(np.bincount(source, minlength=final + 1))])
    waiting, order = np.bincount(target, minlength=final + 1), np.empty(len(arcs), np.int64)
    rank, queue = np.empty((2, final + 1), np.int64)
    if _sort(by_source, first_out, target, waiting, queue, rank, order) < len(arcs):
        raise CycleError("the lattice has a cycle")
    source, target = rank[source[order]], rank[target[order]]
    if not len(_on_complete_paths(source, target, rank[nodes[-1]], rank[final])):
        return None
    return connected(graph, arcs[order], source, target, rank[nodes[-1]], rank[final])[0]


def connected(
    lattice: Lattice, arcs: Ints, source: Ints, target: Ints, start: int, final: int
) -> tuple[Lattice, Ints]:
    """Like `Lattice.select`, but drops the arcs that are on no path from `start` to `final`.

    Returns the lattice, and the places in `arcs` of those that it keeps.
    """
    useful = _on_complete_paths(source, target, start, final)
    arcs, source, target = arcs[useful], source[useful], target[useful]
    is_entered = np.zeros(final + 1, bool)
    is_entered[target] = True
    number = np.cumsum(is_entered)
    return lattice.select(arcs, number[source], number[target]), useful


def prune(lattice: Lattice, scores: Floats, beam: float) -> tuple[Lattice, Ints]:
    """Keeps the paths within `beam` of the best, by `scores`, of shape `[arcs]`.

    Returns the pruned lattice, and the number that each of its arcs has in `lattice`.
    """
    return keep_arcs(lattice, within_beam(lattice, scores, beam))


def within_beam(lattice: Lattice, scores: Floats, beam: float) -> Bools:
    """Whether each arc is on a path within `beam` of the best. Both arrays are `[arcs]`."""
    source, target = lattice.source, lattice.target
    forward, _ = best_forward(source, target, scores)
    backward = best_backward(source, target, scores)
    return forward[source] + scores + backward[target] >= lowest_within(backward[0], beam)


def keep_arcs(lattice: Lattice, is_kept: Bools) -> tuple[Lattice, Ints]:
    """The paths that have only kept arcs, and the number that each of their arcs had before."""
    arcs = np.flatnonzero(is_kept)
    source, target = lattice.source[arcs], lattice.target[arcs]
    pruned, useful = connected(lattice, arcs, source, target, 0, lattice.nodes - 1)
    return pruned, arcs[useful]


def lowest_within(best: float, beam: float) -> float:
    """The lowest score that is within `beam` of `best`."""
    # The margin keeps the best path itself, whatever the rounding of its sums.
    return best - beam - 1e-9 * (1 + abs(best))


def expand_histories(
    lattice: Lattice, labels: Ints, scores: Floats, beam: float, history: int, most_arcs: int
) -> tuple[Lattice, Ints] | None:
    """N-gram history expansion (Liu et al. 2014), within a beam.

    It splits nodes until the paths into each agree in their last `history` labels. `labels` and
    `scores` are `[arcs]`. Returns the lattice and the origin of each of its arcs, or None if there
    would be over `most_arcs`.
    """
    backward = best_backward(lattice.source, lattice.target, scores)
    floor = lowest_within(backward[0], beam)
    graph = lattice.source, lattice.target, labels, scores, backward
    room, count = 4 * len(lattice), 0
    while not count:  # the usual case needs far less room than the limit
        room = min(room, most_arcs)
        copies, tokens = np.empty((room, 3), np.int64), np.zeros((room + 1, 3), np.int64)
        tables = np.zeros(room + 1), np.full(lattice.nodes, -1), empty_slots(room)
        count, made = _split(*graph, floor, history, copies, tokens, *tables)
        if not count and room == most_arcs:
            return None
        room *= 4
    copies, nodes = copies[:count], tokens[:made, _NODE]
    number = np.argsort(np.argsort(nodes, kind="stable"))
    split, useful = connected(
        lattice, copies[:, 0], number[copies[:, 1]], number[copies[:, 2]], 0, len(nodes) - 1
    )
    return split, copies[useful, 0]


def _on_complete_paths(source: Ints, target: Ints, start: int, final: int) -> Ints:
    size = max(source.max(), target.max(), start, final) + 1
    is_reached, reaches_end = np.zeros((2, size), bool)
    is_reached[start] = reaches_end[final] = True
    _spread(source, target, is_reached, reaches_end)
    return np.flatnonzero(is_reached[source] & reaches_end[target])


@in_place
def _spread(source: Ints, target: Ints, is_reached: Bools, reaches_end: Bools) -> None:
    for arc in range(len(source)):
        is_reached[target[arc]] |= is_reached[source[arc]]
    for arc in range(len(source) - 1, -1, -1):
        reaches_end[source[arc]] |= reaches_end[target[arc]]


@in_place
def _sort(
    by_source: Ints,
    first_out: Ints,
    target: Ints,
    waiting: Ints,
    queue: Ints,
    rank: Ints,
    order: Ints,
) -> int:
    """Kahn's algorithm. It fills in each node's `rank`, and the arcs in `order`.

    Returns how many arcs it reached, which is not all if there is a cycle.
    """
    queued = ranked = ordered = 0
    for node in range(len(waiting)):
        if waiting[node] == 0:
            queue[queued], queued = node, queued + 1
    while ranked < queued:
        node = queue[ranked]
        rank[node] = ranked
        ranked += 1
        for place in range(first_out[node], first_out[node + 1]):
            arc = order[ordered] = by_source[place]
            ordered += 1
            waiting[target[arc]] -= 1
            if waiting[target[arc]] == 0:
                queue[queued], queued = target[arc], queued + 1
    return ordered


@in_place
def _split(
    source: Ints,
    target: Ints,
    labels: Ints,
    scores: Floats,
    backward: Floats,
    floor: float,
    history: int,
    copies: Ints,
    tokens: Ints,
    forward: Floats,
    newest: Ints,
    slots: Ints,
) -> tuple[int, int]:
    """Passes tokens, each a node and a history. A row of `copies` is an arc and its two tokens.

    Returns how many copies and tokens there are, or two zeros if there is too little room.
    """
    mask = (1 << history * _LABEL_BITS) - 1 if 0 <= history * _LABEL_BITS < 64 else -1
    newest[0], tokens[0, _OLDER], copied, made = 0, -1, 0, 1
    for arc in range(len(source)):
        token, node, label = newest[source[arc]], target[arc], labels[arc]
        while token >= 0:
            score, key = forward[token] + scores[arc], tokens[token, _HISTORY]
            if score + backward[node] >= floor:
                if copied == len(copies):
                    return 0, 0
                if node == len(newest) - 1:
                    key = 0
                elif label != NO_LABEL and history == WHOLE_HISTORY:
                    key = (key ^ key >> 32 ^ label + 1) * _HASH_FACTOR
                elif label != NO_LABEL:
                    key = (key << _LABEL_BITS ^ label) & mask
                reached = number_of(slots, key ^ node * _NODE_FACTOR, made)
                if reached == made:
                    tokens[made, _NODE], tokens[made, _HISTORY] = node, key
                    tokens[made, _OLDER], newest[node] = newest[node], made
                if reached == made or score > forward[reached]:
                    forward[reached] = score
                copies[copied, 0], copies[copied, 1], copies[copied, 2] = arc, token, reached
                copied, made = copied + 1, made + (reached == made)
            token = tokens[token, _OLDER]
    return copied, made
