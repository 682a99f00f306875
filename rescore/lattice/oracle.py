"""The fewest edits between any path of a lattice and any path of a reference."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rescore.lattice.lattice import Lattice
from rescore.lattice.paths import NO_LABEL, best_path
from rescore.text.alignment import paired
from rescore.utils.arrays import Bools, Ints
from rescore.utils.compiled import compiled, in_place, inlined

WHOLE_CELLS = 4_000_000  # nodes times reference nodes, up to which all are compared
MARGIN = 200  # reference nodes, on each side
_LONGEST_GAP = 2000  # words

# A cost packs three counts, so no path need be kept: edits, substitutions and deletions.
_BITS = 20
_INSERTION = 1 << 2 * _BITS
_SUBSTITUTION = _INSERTION + (1 << _BITS)
_DELETION = _INSERTION + 1
_UNREACHED = 1 << 62

_ROW, _LOW, _HIGH, _STAGE = range(4)  # of a node
_NEW, _ENTERED, _LEFT = range(3)  # its stages
_BEFORE, _AFTER, _EXPECTED, _SKIP = range(4)  # of a step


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
    source, target = lattice.source, lattice.target
    first, size = _rows(lattice, high - low, may_reuse=not trace)
    cells, row = np.full(size, _UNREACHED), first - low  # a cost is `cells[row[node] + place]`
    cells[0] = 0
    nodes = np.stack([row, low, high, np.zeros_like(low)], 1)
    _align(source, target, labels, nodes, np.stack([before, after, expected, skip], 1), into, cells)
    edits, rest = divmod(int(cells[row[-1] + high[-1] - 1]), _INSERTION)
    substitutions, deletions = divmod(rest, 1 << _BITS)
    result = Edits(substitutions, deletions, edits - substitutions - deletions, [], [])
    if not trace:
        return result

    by_target = np.argsort(target, kind="stable")
    first_in = np.searchsorted(target[by_target], np.arange(lattice.nodes + 1))

    def cost(node: int, place: int) -> int:
        return int(cells[row[node] + place]) if low[node] <= place < high[node] else _UNREACHED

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


def _rows(lattice: Lattice, widths: Ints, *, may_reuse: bool) -> tuple[Ints, int]:
    """The first cell of each node's row of costs, and how many cells there are."""
    ends = np.cumsum(widths)
    if not may_reuse or ends[-1] <= WHOLE_CELLS:
        return ends - widths, int(ends[-1])
    last_use, rows = np.full((2, lattice.nodes), -1)
    np.maximum.at(last_use, lattice.source, np.arange(len(lattice)))
    _share_rows(
        lattice.source, lattice.target, last_use, np.arange(lattice.nodes)[::-1].copy(), rows
    )
    return rows * widths.max(), int((rows.max() + 1) * widths.max())


@in_place
def _share_rows(source: Ints, target: Ints, last_use: Ints, free: Ints, rows: Ints) -> None:
    """A node takes a row from the stack `free` at its first arc, and returns it after its last."""
    rows[0], left = 0, len(free) - 1
    for arc in range(len(source)):
        if rows[target[arc]] < 0:
            rows[target[arc]], left = free[left - 1], left - 1
        if last_use[source[arc]] == arc:
            free[left], left = rows[source[arc]], left + 1


@in_place
def _align(
    source: Ints, target: Ints, labels: Ints, nodes: Ints, steps: Ints, into: Ints, cells: Ints
) -> None:
    """Fills in each node's row of costs, for the reference nodes of its window."""
    for arc in range(len(source) + 1):
        node = source[arc] if arc < len(source) else target[-1]
        row, start, end = nodes[node, _ROW], nodes[node, _LOW], nodes[node, _HIGH]
        if nodes[node, _STAGE] != _LEFT:  # all its arcs have come in, so deletions can follow
            nodes[node, _STAGE] = _LEFT
            for step in range(into[start], into[end]):
                if steps[step, _BEFORE] >= start:
                    cost = cells[row + steps[step, _BEFORE]] + steps[step, _SKIP]
                    _lower(cells, row + steps[step, _AFTER], cost)
        if arc == len(source):
            break
        node, label = target[arc], labels[arc]
        next_row, first, last = nodes[node, _ROW], nodes[node, _LOW], nodes[node, _HIGH]
        for place in range(first, last):
            if nodes[node, _STAGE] == _NEW:
                cells[next_row + place] = _UNREACHED
            if start <= place < end:
                _lower(
                    cells, next_row + place, cells[row + place] + _INSERTION * (label != NO_LABEL)
                )
        nodes[node, _STAGE] = _ENTERED
        if label != NO_LABEL:
            for step in range(into[first], into[last]):
                before, expected = steps[step, _BEFORE], steps[step, _EXPECTED]
                if expected != NO_LABEL and start <= before < end:
                    cost = cells[row + before] + _SUBSTITUTION * (expected != label)
                    _lower(cells, next_row + steps[step, _AFTER], cost)


@inlined
def _lower(cells: Ints, cell: int, cost: int) -> None:
    cells[cell] = cost if cost < cells[cell] else cells[cell]
