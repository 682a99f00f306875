"""One lattice in Kaldi's binary form."""

import numpy as np

from rescore.arrays import ranges
from rescore.formats.kaldi.arcs import FINAL_WEIGHT, KaldiArcs
from rescore.formats.kaldi.buffer import ArchiveError, Buffer
from rescore.formats.kaldi.openfst import FstHeader, read_header, read_vector_body
from rescore.lattice.lattice import Alignment
from rescore.lattice.order import MAX_ARCS

_COMPACT, _FRAME_BY_FRAME = "compactlattice44", "lattice4"


def decode(buffer: Buffer) -> tuple[KaldiArcs, bytes]:
    """The lattice, and its bytes."""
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
        costs = cells.view("<f4")[weight[:, None] + np.arange(2)].astype(np.float64)
    alignment = Alignment(cells[ranges(start, length)], np.cumsum(length) - length, length)
    label = np.where(is_final, 0, cells[weight - 1])
    if (label < 0).any():
        raise ArchiveError("an arc has a negative word id")
    arcs = KaldiArcs(header.start, body.state, target, label, costs, alignment, is_compact)
    return arcs, header.encode() + cells.tobytes()


def encode(arcs: KaldiArcs) -> bytes:
    """A CompactLattice. The rows must be sorted by source, each state's final weight first."""
    states, length = int(arcs.source[-1]) + 1, arcs.alignment.length
    is_arc = arcs.target != FINAL_WEIGHT
    # A state is a weight and a 64-bit count; an arc is two labels, a weight and a target.
    row_cells = length + 6 * is_arc
    row_start = np.cumsum(row_cells) - row_cells + 5 * arcs.source + 5 * is_arc
    first_row = np.searchsorted(arcs.source, np.arange(states))
    state_start = row_start[first_row] - 5 * is_arc[first_row]
    weight = row_start + 2 * is_arc

    cells = np.zeros(row_cells.sum() + 5 * states, "<i4")
    floats = cells.view("<f4")
    floats[state_start] = floats[state_start + 1] = np.inf
    floats[weight], floats[weight + 1] = arcs.costs.T
    cells[weight + 2] = length
    cells[ranges(weight + 3, length)] = arcs.alignment.ids[ranges(arcs.alignment.start, length)]
    cells[state_start + 3 + cells[state_start + 2]] = np.bincount(
        arcs.source[is_arc], minlength=states
    )
    cells[row_start[is_arc]] = cells[row_start[is_arc] + 1] = arcs.label[is_arc]
    cells[(weight + 3 + length)[is_arc]] = arcs.target[is_arc]
    return FstHeader("vector", _COMPACT, arcs.start, states).encode() + cells.tobytes()
