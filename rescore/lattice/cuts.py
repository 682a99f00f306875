"""The nodes that every path crosses. A long lattice can be worked on between them, in pieces."""

import numpy as np

from rescore.arrays import Ints
from rescore.lattice.lattice import FINAL, Lattice


def cut_nodes(lattice: Lattice) -> Ints:
    """In order, without the first node and the last. They are those that no arc passes over."""
    reach = np.zeros(lattice.nodes, np.int64)
    np.maximum.at(reach, lattice.source, lattice.target)
    inner = np.arange(1, lattice.nodes - 1)
    return inner[np.maximum.accumulate(reach)[:-2] == inner]


def split_at(lattice: Lattice, cuts: Ints) -> list[Lattice]:
    """The lattices between some of the `cut_nodes`. Each gets a FINAL arc that scores nothing."""
    # An arc follows all the arcs into its source, so each piece's arcs lie together.
    firsts = np.searchsorted(np.maximum.accumulate(lattice.source), cuts)
    pieces = []
    for arcs in np.split(np.arange(len(lattice)), firsts):
        start = lattice.source[arcs[0]]
        source, target = lattice.source[arcs] - start, lattice.target[arcs] - start
        if lattice.word[arcs[-1]] == FINAL:
            pieces.append(lattice.select(arcs, source, target))
            continue
        end = target[-1]
        piece = lattice.select(
            np.append(arcs, arcs[-1]), np.append(source, end), np.append(target, end + 1)
        )
        piece.word[-1] = FINAL
        piece.first_pass[-1] = piece.lm[-1] = piece.graph[-1] = 0
        if piece.times is not None:
            piece.times[-1, 0] = piece.times[-1, 1]
        if piece.alignment is not None:
            piece.alignment.length[-1] = 0
        pieces.append(piece)
    return pieces
