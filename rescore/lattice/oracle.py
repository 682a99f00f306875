"""The fewest edits between any path of a lattice and any path of a reference."""

import numpy as np

from rescore.arrays import Ints
from rescore.compiled import compiled
from rescore.lattice.labels import NO_LABEL
from rescore.lattice.lattice import Lattice

# A cost packs four counts, so no path need be kept: edits, substitutions, deletions and hits.
_BITS = 15
MAX_WORDS = (1 << _BITS) - 1
_HIT = 1
_INSERTION = 1 << 3 * _BITS
_SUBSTITUTION = _INSERTION + (1 << 2 * _BITS)
_DELETION = _INSERTION + (1 << _BITS)
_UNREACHED = 1 << 62


def fewest_edits(
    lattice: Lattice, labels: Ints, reference: Lattice, reference_labels: Ints
) -> tuple[int, int, int, int]:
    """Substitutions, deletions, insertions and reference words, of MAX_WORDS at most."""
    last_use = np.zeros(lattice.nodes, np.int64)
    np.maximum.at(last_use, lattice.source, np.arange(len(lattice)))
    cost = _align(
        lattice.source,
        lattice.target,
        labels,
        last_use,
        reference.source,
        reference.target,
        reference_labels,
    )
    hits, deletions, substitutions = (cost >> shift * _BITS & MAX_WORDS for shift in range(3))
    insertions = cost // _INSERTION - substitutions - deletions
    return substitutions, deletions, insertions, hits + substitutions + deletions


@compiled
def _align(
    source: Ints, target: Ints, labels: Ints, last_use: Ints, before: Ints, after: Ints, said: Ints
) -> int:
    """Each node has a row of costs, one for each reference node, from its first use to its last."""
    size = after[-1] + 1
    nothing = np.empty(0, np.int64)
    rows = [nothing for _ in range(len(last_use))]
    rows[0] = np.full(size, _UNREACHED)
    rows[0][0] = 0
    has_deletions = np.zeros(len(last_use), np.bool_)
    for arc in range(len(source)):
        row = rows[source[arc]]
        if not has_deletions[source[arc]]:
            has_deletions[source[arc]] = True
            for step in range(len(said)):
                cost = 0 if said[step] == NO_LABEL else _DELETION
                row[after[step]] = min(row[after[step]], row[before[step]] + cost)
        if len(rows[target[arc]]) == 0:
            rows[target[arc]] = np.full(size, _UNREACHED)
        next_row, label = rows[target[arc]], labels[arc]
        for node in range(size):
            next_row[node] = min(
                next_row[node], row[node] + (0 if label == NO_LABEL else _INSERTION)
            )
        if label != NO_LABEL:
            for step in range(len(said)):
                if said[step] != NO_LABEL:
                    cost = _HIT if said[step] == label else _SUBSTITUTION
                    next_row[after[step]] = min(next_row[after[step]], row[before[step]] + cost)
        if last_use[source[arc]] == arc:
            rows[source[arc]] = nothing
    return int(rows[-1][-1])
