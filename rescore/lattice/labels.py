"""Giving each arc one label, where a token may stand for no word or for several."""

from collections.abc import Sequence

import numpy as np

from rescore.arrays import Ints, ranges
from rescore.lattice.lattice import FINAL, NO_WORD, Lattice

NO_LABEL = -1


def hoist_labels(lattice: Lattice, labels: Ints) -> Ints:
    """Where words start at nodes, as PocketSphinx's do, their labels move to the arcs before.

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
    lattice: Lattice, pieces: Sequence[Sequence[int]], entries: Ints | None = None
) -> tuple[Lattice, Ints]:
    """`pieces[w]` are the labels of `lattice.words[w]`. Returns a lattice and its arcs' labels.

    Where labels depend on context, `entries`, of shape `[arcs]`, has each arc's place in `pieces`.
    An arc with several labels becomes a chain, whose first arc keeps the word and the scores.
    """
    entries = lattice.word if entries is None else entries
    labels = np.array([label for piece in pieces for label in piece or (NO_LABEL,)])
    if len(labels) == len(pieces):
        return lattice, labels[entries]

    sizes = np.array([len(piece) or 1 for piece in pieces])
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
