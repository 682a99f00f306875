"""The fewest edits between any path of a lattice and any path of a reference."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rescore.lattice.lattice import Lattice
from rescore.lattice.paths import NO_LABEL, best_path
from rescore.text.alignment import paired
from rescore.utils.arrays import Bools, Ints
from rescore.utils.compiled import compiled

WHOLE_CELLS = 4_000_000  # nodes times reference nodes, up to which all are compared
MARGIN = 200  # reference nodes, on each side
_LONGEST_GAP = 2000  # words

# A cost packs three counts, so no path need be kept: edits, substitutions and deletions.
_BITS = 20
_INSERTION = 1 << 2 * _BITS
_SUBSTITUTION = _INSERTION + (1 << _BITS)
_DELETION = _INSERTION + 1
_UNREACHED = 1 << 62


@dataclass(frozen=True)
class Edits:
    """The counts of a best alignment and, if it was traced, the two paths that it joins."""

    substitutions: int
    deletions: int
    insertions: int
    # If traced: the lattice's arcs, and the reference's, each with whether a word was set to it.
    path: list[int]
    steps: list[tuple[int, bool]]


def fewest_edits(
    lattice: Lattice,
    labels: Ints,
    reference: Lattice,
    expected: Ints,
    is_optional: Bools,
    trace: bool,
) -> Edits:
    """Levenshtein's recurrence over two graphs. The reference's arcs are called steps.

    `labels` is `[arcs]`, and `expected`, the reference's labels, is `[steps]`. So is `is_optional`,
    which marks the steps that can be left out at no cost. If both graphs are long, each node is
    compared only with a window of the reference, so the count is an upper bound.
    """
    low, high = _windows(lattice, labels, reference, expected)
    order = np.argsort(reference.target, kind="stable")
    before, after, expected = reference.source[order], reference.target[order], expected[order]
    skip = np.where(is_optional[order] | (expected == NO_LABEL), 0, _DELETION)
    into = np.searchsorted(after, np.arange(reference.nodes + 1))
    last_use = np.full(lattice.nodes, -1)
    if not trace:
        np.maximum.at(last_use, lattice.source, np.arange(len(lattice)))
    source, target = lattice.source, lattice.target
    rows = _align(source, target, labels, last_use, low, high, before, after, expected, skip, into)
    edits, rest = divmod(int(rows[-1][-1]), _INSERTION)
    substitutions, deletions = divmod(rest, 1 << _BITS)
    result = Edits(substitutions, deletions, edits - substitutions - deletions, [], [])
    if not trace:
        return result

    by_target = np.argsort(target, kind="stable")
    first_in = np.searchsorted(target[by_target], np.arange(lattice.nodes + 1))

    def cost(node: int, place: int) -> int:
        return int(rows[node][place - low[node]]) if low[node] <= place < high[node] else _UNREACHED

    def moves(node: int, place: int) -> Iterator[tuple[int, int, int, int, int]]:
        """What each costs, the node and place that it comes from, and its arc and step, or -1."""
        steps = range(into[place], into[place + 1])
        for arc in by_target[first_in[node] : first_in[node + 1]].tolist():
            for step in steps:
                if NO_LABEL not in (labels[arc], expected[step]):
                    price = 0 if labels[arc] == expected[step] else _SUBSTITUTION
                    yield price, source[arc], before[step], arc, step
            yield 0 if labels[arc] == NO_LABEL else _INSERTION, source[arc], place, arc, -1
        for step in steps:
            yield skip[step], node, before[step], -1, step

    node, place = lattice.nodes - 1, reference.nodes - 1
    while node or place:
        _, node, place, arc, step = min(moves(node, place), key=lambda x: x[0] + cost(x[1], x[2]))
        result.path.extend([arc] * (arc >= 0))
        result.steps.extend([(int(order[step]), arc >= 0)] * (step >= 0))
    result.path.reverse()
    result.steps.reverse()
    return result


def _windows(
    lattice: Lattice, labels: Ints, reference: Lattice, expected: Ints
) -> tuple[Ints, Ints]:
    """For each node, a range of reference nodes around where the best path matches it."""
    size = reference.nodes
    if size <= MARGIN or lattice.nodes * size <= WHOLE_CELLS:
        return np.zeros(lattice.nodes, np.int64), np.full(lattice.nodes, size)
    arcs, steps = best_path(lattice), best_path(reference)
    arcs, steps = arcs[labels[arcs] != NO_LABEL], steps[expected[steps] != NO_LABEL]
    ours, theirs = paired(labels[arcs], expected[steps])
    arcs, steps = arcs[ours], steps[theirs]
    is_anchor = _anchors(labels[arcs] == expected[steps])
    nodes, places = lattice.target[arcs[is_anchor]], reference.target[steps[is_anchor]]
    behind, ahead = np.zeros(lattice.nodes, np.int64), np.zeros(lattice.nodes, np.int64)
    behind[nodes], ahead[nodes] = places, size - places
    low = _highest_before(lattice.source, lattice.target, behind)
    high = size - _highest_before(lattice.target[::-1].copy(), lattice.source[::-1].copy(), ahead)
    return (low - MARGIN).clip(min=0), (high + MARGIN).clip(max=size)


def _anchors(agrees: Bools) -> Bools:
    """The last of five words that agree. A window spans the whole gap between two of these."""
    places = np.arange(len(agrees))
    is_sure = places - np.maximum.accumulate(np.where(agrees, -1, places)) >= 5
    since = places - np.maximum.accumulate(np.where(is_sure, places, -1))
    is_anchor: Bools = since % _LONGEST_GAP == 0
    return is_anchor


@compiled
def _highest_before(source: Ints, target: Ints, values: Ints) -> Ints:
    """For each node, the highest value of any other node that leads to it."""
    highest = np.zeros(len(values), np.int64)
    for arc in range(len(source)):
        highest[target[arc]] = max(highest[target[arc]], highest[source[arc]], values[source[arc]])
    return highest


@compiled
def _align(
    source: Ints,
    target: Ints,
    labels: Ints,
    last_use: Ints,
    low: Ints,
    high: Ints,
    before: Ints,
    after: Ints,
    expected: Ints,
    skip: Ints,
    into: Ints,
) -> list[Ints]:
    """Each node has a row of costs, for the reference nodes of its window, until its last use."""
    nothing = np.empty(0, np.int64)
    rows = [nothing for _ in range(len(low))]
    rows[0] = np.full(high[0], _UNREACHED)
    rows[0][0] = 0
    has_deletions = np.zeros(len(low), np.bool_)
    for arc in range(len(source) + 1):
        node = source[arc] if arc < len(source) else target[-1]
        row, start, end = rows[node], low[node], high[node]
        if not has_deletions[node]:
            has_deletions[node] = True
            for step in range(into[start], into[end]):
                if before[step] >= start:
                    at = after[step] - start
                    row[at] = min(row[at], row[before[step] - start] + skip[step])
        if arc == len(source):
            break
        first, last, label = low[target[arc]], high[target[arc]], labels[arc]
        if len(rows[target[arc]]) == 0:
            rows[target[arc]] = np.full(last - first, _UNREACHED)
        next_row, cost = rows[target[arc]], 0 if label == NO_LABEL else _INSERTION
        for place in range(max(start, first), min(end, last)):
            next_row[place - first] = min(next_row[place - first], row[place - start] + cost)
        if label != NO_LABEL:
            for step in range(into[first], into[last]):
                if expected[step] != NO_LABEL and start <= before[step] < end:
                    at, cost = after[step] - first, 0 if expected[step] == label else _SUBSTITUTION
                    next_row[at] = min(next_row[at], row[before[step] - start] + cost)
        if last_use[node] == arc:
            rows[node] = nothing
    return rows if last_use[0] < 0 else rows[-1:]
