"""One lattice in Kaldi's binary form."""

import numpy as np

from rescore.formats.kaldi.arcs import FINAL_WEIGHT, KaldiArcs
from rescore.formats.kaldi.openfst import (
    ArchiveError,
    Buffer,
    FstHeader,
    read_header,
    read_vector_body,
)
from rescore.lattice.lattice import Alignment
from rescore.lattice.prune import MAX_ARCS
from rescore.utils.arrays import Floats, Ints, ranges
from rescore.utils.compiled import compiled, inlined

_COMPACT, _FRAME_BY_FRAME = "compactlattice44", "lattice4"


def decode(buffer: Buffer) -> tuple[KaldiArcs, bytes]:
    """Reads one binary lattice. Returns it, and its bytes."""
    header = read_header(buffer, MAX_ARCS)
    if header.container != "vector" or header.arc_type not in (_COMPACT, _FRAME_BY_FRAME):
        raise ArchiveError(
            f"it is a {header.container} FST with {header.arc_type} arcs, not a Kaldi lattice"
        )
    is_compact = header.arc_type == _COMPACT
    body = read_vector_body(buffer, header.states, 2, is_compact, MAX_ARCS)
    cells, weight, is_final = body.cells, body.weight, body.is_final
    if is_compact:
        start, length = weight + 3, cells[weight + 2].astype(np.int64)
        after_weight = start + length
    else:
        start, after_weight = weight - 2, weight + 2
        length = (~is_final & (cells[start] != 0)).astype(np.int64)
    target = np.where(is_final, FINAL_WEIGHT, cells[after_weight].astype(np.int64))
    if (~is_final & ((target < 0) | (target >= header.states))).any():
        raise ArchiveError("an arc leads to a state that does not exist")
    with np.errstate(invalid="ignore"):  # a signalling NaN is reported later, like any other
        floats = cells.view("<f4")
        costs = np.stack([floats[weight], floats[weight + 1]], 1, dtype=np.float64)
    alignment = Alignment(cells[ranges(start, length)], np.cumsum(length) - length, length)
    label = np.where(is_final, 0, cells[weight - 1])
    if (label < 0).any():
        raise ArchiveError("an arc has a negative word id")
    arcs = KaldiArcs(header.start, body.state, target, label, costs, alignment, is_compact)
    return arcs, header.encode() + cells.tobytes()


def encode(arcs: KaldiArcs) -> bytes:
    """The bytes of a CompactLattice. Rows must be sorted by source, final weights first."""
    states, alignment = int(arcs.source[-1]) + 1, arcs.alignment
    # A state is a weight and a 64-bit count; an arc is two labels, a weight and a target.
    size = 5 * states + 6 * np.count_nonzero(arcs.target != FINAL_WEIGHT) + alignment.length.sum()
    cells = np.zeros(size, "<i4")
    weights = arcs.costs, alignment.ids.astype("<i4"), alignment.start, alignment.length
    _fill(cells, cells.view("<f4"), arcs.source, arcs.target, arcs.label, weights)
    return FstHeader("vector", _COMPACT, arcs.start, states).encode() + cells.tobytes()


_Weights = tuple[Floats, Ints, Ints, Ints]  # the costs, and the fields of the alignment


@compiled
def _fill(
    cells: Ints, floats: Floats, source: Ints, target: Ints, label: Ints, weights: _Weights
) -> None:
    cell = row = 0
    for state in range(source[-1] + 1):
        if source[row] == state and target[row] == FINAL_WEIGHT:
            count, row = _put_weight(cells, floats, cell, weights, row), row + 1
        else:
            floats[cell] = floats[cell + 1] = np.inf
            count = cell + 3
        cell = count + 2
        while row < len(source) and source[row] == state:
            cells[cell] = cells[cell + 1] = label[row]
            cell = _put_weight(cells, floats, cell + 2, weights, row)
            cells[cell] = target[row]
            cells[count] += 1
            cell, row = cell + 1, row + 1


@inlined
def _put_weight(cells: Ints, floats: Floats, cell: int, weights: _Weights, row: int) -> int:
    """Returns the cell after it."""
    costs, ids, start, length = weights
    floats[cell], floats[cell + 1], cells[cell + 2] = costs[row, 0], costs[row, 1], length[row]
    for frame in range(length[row]):
        cells[cell + 3 + frame] = ids[start[row] + frame]
    return int(cell + 3 + length[row])
