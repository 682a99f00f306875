"""Which part of a long reference each node of a lattice need be compared with."""

import numpy as np
from rapidfuzz.distance import Levenshtein

from rescore.arrays import Bools, Ints
from rescore.compiled import compiled
from rescore.lattice.labels import NO_LABEL
from rescore.lattice.lattice import Lattice
from rescore.lattice.paths import best_path

WHOLE_CELLS = 4_000_000  # nodes times reference nodes, up to which all are compared
MARGIN = 200  # reference nodes, on each side
_LONGEST_GAP = 2000  # words


def band(lattice: Lattice, labels: Ints, reference: Lattice, said: Ints) -> tuple[Ints, Ints]:
    """For each node, a range of reference nodes around where the best path matches it."""
    size = reference.nodes
    if size <= MARGIN or lattice.nodes * size <= WHOLE_CELLS:
        return np.zeros(lattice.nodes, np.int64), np.full(lattice.nodes, size)
    arcs, steps = best_path(lattice), best_path(reference)
    arcs, steps = arcs[labels[arcs] != NO_LABEL], steps[said[steps] != NO_LABEL]
    ours, theirs = paired(labels[arcs], said[steps])
    arcs, steps = arcs[ours], steps[theirs]
    is_anchor = _anchors(labels[arcs] == said[steps])
    nodes, places = lattice.target[arcs[is_anchor]], reference.target[steps[is_anchor]]
    behind, ahead = np.zeros(lattice.nodes, np.int64), np.zeros(lattice.nodes, np.int64)
    behind[nodes], ahead[nodes] = places, size - places
    low = _highest_before(lattice.source, lattice.target, behind)
    high = size - _highest_before(lattice.target[::-1].copy(), lattice.source[::-1].copy(), ahead)
    return (low - MARGIN).clip(min=0), (high + MARGIN).clip(max=size)


def _anchors(agrees: Bools) -> Bools:
    """The last of five words that agree. The band spans the whole gap between two of these."""
    places = np.arange(len(agrees))
    is_sure = places - np.maximum.accumulate(np.where(agrees, -1, places)) >= 5
    since = places - np.maximum.accumulate(np.where(is_sure, places, -1))
    is_anchor: Bools = since % _LONGEST_GAP == 0
    return is_anchor


def paired(one: Ints, other: Ints) -> tuple[Ints, Ints]:
    """The places in two sequences that their alignment sets against each other."""
    blocks = Levenshtein.opcodes(one.tolist(), other.tolist(), score_hint=0).as_list()
    pairs = [
        (start + offset, first + offset)
        for tag, start, end, first, _ in blocks
        if tag in ("equal", "replace")
        for offset in range(end - start)
    ]
    ours, theirs = np.array(pairs, np.int64).reshape(-1, 2).T
    return ours, theirs


@compiled
def _highest_before(source: Ints, target: Ints, values: Ints) -> Ints:
    """For each node, the highest value of any other node that leads to it."""
    highest = np.zeros(len(values), np.int64)
    for arc in range(len(source)):
        highest[target[arc]] = max(highest[target[arc]], highest[source[arc]], values[source[arc]])
    return highest
