"""Keeping the part of a lattice that lies near its best path."""

import numpy as np

from rescore.arrays import Floats, Ints
from rescore.compiled import compiled
from rescore.lattice.labels import NO_LABEL
from rescore.lattice.lattice import Lattice
from rescore.lattice.order import connected
from rescore.lattice.paths import best_backward, best_forward

WHOLE_HISTORY = -1
_LABEL_BITS = 16  # so a 64-bit key holds four labels
_HASH_FACTOR = 0x2545F4914F6CDD1D


def prune(lattice: Lattice, scores: Floats, beam: float) -> tuple[Lattice, Ints]:
    """The arcs on paths within `beam` of the best, and their numbers in `lattice`."""
    source, target = lattice.source, lattice.target
    forward, _ = best_forward(source, target, scores)
    backward = best_backward(source, target, scores)
    arcs = np.flatnonzero(
        forward[source] + scores + backward[target] >= lowest_within(backward[0], beam)
    )
    pruned, useful = connected(lattice, arcs, source[arcs], target[arcs], 0, lattice.nodes - 1)
    return pruned, arcs[useful]


def expand_histories(
    lattice: Lattice, labels: Ints, scores: Floats, beam: float, history: int, most_arcs: int
) -> tuple[Lattice, Ints] | None:
    """N-gram history expansion (Liu et al. 2014), within a beam.

    It splits nodes until the paths into each agree in their last `history` labels.
    Returns the lattice and the origin of each arc, or None if there would be over `most_arcs`.
    """
    backward = best_backward(lattice.source, lattice.target, scores)
    floor = lowest_within(backward[0], beam)
    copies, nodes = _split(
        lattice.source, lattice.target, labels, scores, backward, floor, history, most_arcs
    )
    if len(copies) > most_arcs:
        return None
    number = np.argsort(np.argsort(nodes, kind="stable"))
    split, useful = connected(
        lattice, copies[:, 0], number[copies[:, 1]], number[copies[:, 2]], 0, len(nodes) - 1
    )
    return split, copies[useful, 0]


def lowest_within(best: float, beam: float) -> float:
    # The margin keeps the best path itself, whatever the rounding of its sums.
    return best - beam - 1e-9 * (1 + abs(best))


@compiled
def _split(
    source: Ints,
    target: Ints,
    labels: Ints,
    scores: Floats,
    backward: Floats,
    floor: float,
    history: int,
    most_arcs: int,
) -> tuple[Ints, Ints]:
    """Passes tokens, each a node and a history. Returns rows of an arc and its two tokens."""
    final = target[-1]
    mask = (1 << history * _LABEL_BITS) - 1 if 0 <= history * _LABEL_BITS < 64 else -1
    tokens = {(0, 0): 0}
    nodes, keys, forward = [0], [0], [0.0]
    newest, older = np.full(final + 1, -1), [-1]  # each node's tokens, as a linked list
    newest[0] = 0
    copies = [0 for _ in range(0)]
    for arc in range(len(source)):
        token, node = newest[source[arc]], target[arc]
        while token >= 0 and len(copies) <= 3 * most_arcs:
            score, key = forward[token] + scores[arc], keys[token]
            if score + backward[node] >= floor:
                if node == final:
                    key = 0
                elif labels[arc] != NO_LABEL and history == WHOLE_HISTORY:
                    key = (key ^ key >> 32 ^ labels[arc] + 1) * _HASH_FACTOR
                elif labels[arc] != NO_LABEL:
                    key = (key << _LABEL_BITS ^ labels[arc]) & mask
                reached = tokens.setdefault((node, key), len(nodes))
                if reached == len(nodes):
                    nodes.append(node)
                    keys.append(key)
                    forward.append(score)
                    older.append(newest[node])
                    newest[node] = reached
                forward[reached] = max(forward[reached], score)
                copies.extend([arc, token, reached])
            token = older[token]
    return np.array(copies).reshape(-1, 3), np.array(nodes)
