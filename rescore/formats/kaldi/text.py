"""One lattice in Kaldi's text form: the rest of the key's line, its rows, and an empty line."""

import re

import numpy as np

from rescore.formats.kaldi.arcs import FINAL_WEIGHT, KaldiArcs
from rescore.formats.kaldi.openfst import ArchiveError, Buffer
from rescore.formats.scanning import (
    NEWLINE,
    field_end,
    find_byte,
    parse_index,
    parse_number,
    skip_blanks,
)
from rescore.lattice.lattice import Alignment
from rescore.lattice.prune import MAX_ARCS
from rescore.utils.arrays import Bytes, Floats, Ints
from rescore.utils.compiled import compiled
from rescore.utils.errors import quote

_EMPTY_LINE = re.compile(rb"\n[ \t\r]*\n")
_COMMA, _UNDERSCORE = b",_"
_SOURCE, _TARGET, _LABEL, _IDS_END = range(4)


class MalformedLineError(ValueError):
    """A line of a text lattice is neither an arc nor a final state."""

    def __init__(self, text: bytes, offset: int) -> None:
        line = text.split(b"\n", offset + 1)[offset].strip().decode(errors="replace")
        super().__init__(f"{quote(line)} is no arc or final state of a Kaldi lattice")
        self.offset = offset  # lines after the key's
        self.entry = text


def decode(buffer: Buffer) -> tuple[KaldiArcs, bytes]:
    """Reads one text lattice. Returns it, and its bytes."""
    text, is_closed = buffer.take_through(_EMPTY_LINE)
    if after_key := text.partition(b"\n")[0].strip():
        if b"\r" in after_key:
            raise ArchiveError("its lines end in CR alone; save the file with LF or CRLF")
        raise ArchiveError("expected the key alone on its line; a lattice may hold no empty line")
    if (lines := text.count(b"\n")) > MAX_ARCS:
        raise ArchiveError(f"the lattice has over {MAX_ARCS:,} arcs")
    rows, costs = np.zeros((lines, 4), np.int64), np.zeros((lines, 2))
    ids = np.empty(len(text) // 2, np.int32)
    count, is_whole, is_compact = _scan(np.frombuffer(text, np.uint8), rows, costs, ids)
    if not is_whole and not is_closed and count + 1 >= lines:
        raise ArchiveError("the file is truncated, or its last line is malformed")
    if not is_whole:
        raise MalformedLineError(text, count + 1)
    source, target, label, ids_end = rows[:count].T
    # Kaldi needs no empty line at the end of a file, but without one a cut could go unseen.
    if not is_closed and not (count and np.isin(target[target != FINAL_WEIGHT], source).all()):
        raise ArchiveError("the file is truncated")
    length = np.diff(ids_end, prepend=0)
    alignment = Alignment(ids[: length.sum()].copy(), ids_end - length, length)
    arcs = KaldiArcs(
        int(source[0]) if count else -1, source, target, label, costs[:count], alignment, is_compact
    )
    return arcs, text if is_closed else text.rstrip() + b"\n\n"


def encode(arcs: KaldiArcs) -> bytes:
    """The text of a CompactLattice. The first row must leave the start state."""
    ids = list(map(str, arcs.alignment.ids.tolist()))
    columns = (
        arcs.source,
        arcs.target,
        arcs.label,
        *arcs.costs.T,
        arcs.alignment.start,
        arcs.alignment.length,
    )
    lines = ["\n"]
    for source, target, label, graph, acoustic, first, length in zip(
        *(column.tolist() for column in columns), strict=True
    ):
        weight = f"{graph:.9g},{acoustic:.9g},{'_'.join(ids[first : first + length])}"
        lines.append(
            f"{source}\t{weight}\n"
            if target == FINAL_WEIGHT
            else f"{source}\t{target}\t{label}\t{weight}\n"
        )
    return "".join([*lines, "\n"]).encode()


@compiled
def _scan(text: Bytes, rows: Ints, costs: Floats, ids: Ints) -> tuple[int, bool, bool]:
    """Fills a row for each good line. Returns their count, if all were, and if all are compact."""
    numbers = np.empty(4, np.int64)
    row, used, is_compact = 0, 0, True
    position = skip_blanks(text, find_byte(text, NEWLINE, 0, len(text)) + 1)
    while position < len(text) and text[position] != NEWLINE:
        count, position = _scan_numbers(text, position, numbers)
        end = field_end(text, position)
        if end > position:
            used = _scan_weight(text, position, end, costs[row], ids, used)
        position = skip_blanks(text, end)
        if used < 0 or count == 0 or count == 2 or field_end(text, position) > position:
            return row, False, is_compact
        rows[row, _SOURCE] = numbers[0]
        rows[row, _TARGET] = FINAL_WEIGHT if count == 1 else numbers[1]
        rows[row, _LABEL] = 0 if count == 1 else numbers[count - 1]
        is_compact &= count < 4
        if count == 4 and numbers[2]:
            ids[used], used = numbers[2], used + 1
        rows[row, _IDS_END] = used
        position, row = skip_blanks(text, position + 1), row + 1
    return row, True, is_compact


@compiled
def _scan_numbers(text: Bytes, position: int, numbers: Ints) -> tuple[int, int]:
    """Reads the states and labels that begin a line. Returns their count, and where they end."""
    for count in range(len(numbers)):
        end = field_end(text, position)
        numbers[count] = parse_index(text, position, end)
        if numbers[count] < 0:
            return count, position
        position = skip_blanks(text, end)
    return len(numbers), position


@compiled
def _scan_weight(text: Bytes, start: int, end: int, costs: Floats, ids: Ints, used: int) -> int:
    """Reads `graph,acoustic[,id_id...]`. Returns how many ids are now in use, or -1."""
    for column in range(2):
        comma = find_byte(text, _COMMA, start, end)
        costs[column] = parse_number(text, start, comma)
        if np.isnan(costs[column]):
            return -1
        start = min(comma + 1, end)
    while start < end:
        stop = find_byte(text, _UNDERSCORE, start, end)
        index = parse_index(text, start, stop)
        if index < 0:
            return -1
        ids[used], used, start = index, used + 1, stop + 1
    return used
