"""What OpenFst's binary files share, whatever their arcs are."""

import re
import struct
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from rescore.formats.scanning import byte_at
from rescore.utils.arrays import Bools, Bytes, Ints
from rescore.utils.compiled import compiled, inlined
from rescore.utils.reading import MAX_DOCUMENT_LENGTH

_BLOCK = 1 << 20

MAGIC = struct.pack("<i", 0x7EB2FDD6)
_NUMBERS = struct.Struct("<iiQqqq")  # version, flags, properties, start, states, arcs
_INPUT_SYMBOLS, _OUTPUT_SYMBOLS, _ALIGNED = 1, 2, 4
_LONGEST_NAME = 4096
_NEEDS_MORE, _ABSURD = -1, -2


class ArchiveError(ValueError):
    """The entry cannot be read to its end, so nothing after it can be found."""


class Buffer:
    """A binary stream with look-ahead. `data[position:]` has not been consumed yet."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.data = b""
        self.position = 0

    def grow(self) -> bool:
        """Doubles what is at hand. False at the end of the stream."""
        held = len(self.data) - self.position
        if held > MAX_DOCUMENT_LENGTH:
            raise ArchiveError(f"the entry has over {MAX_DOCUMENT_LENGTH:,} bytes")
        if block := self._file.read(max(held, _BLOCK)):
            self.data, self.position = self.data[self.position :] + block, 0
        return bool(block)

    def peek(self, size: int) -> bytes:
        """The next `size` bytes, or fewer at the end of the file, without moving on."""
        while len(self.data) - self.position < size and self.grow():
            pass
        return self.data[self.position : self.position + size]

    def take(self, size: int) -> bytes:
        """The next `size` bytes. It is an error if the file ends first."""
        if len(taken := self.peek(size)) < size:
            raise ArchiveError("the file is truncated")
        self.position += size
        return taken

    def take_through(self, pattern: re.Pattern[bytes]) -> tuple[bytes, bool]:
        """The bytes up to the end of the first match, or else of the stream; and which it was."""
        while not (match := pattern.search(self.data, self.position)) and self.grow():
            pass
        return self.take((match.end() if match else len(self.data)) - self.position), bool(match)

    def seek(self, offset: int) -> None:
        """Moves to an offset in the file, without reading again what is already held."""
        ahead = offset - (self._file.tell() - len(self.data))
        if 0 <= ahead <= len(self.data):
            self.position = ahead
        else:
            self._file.seek(offset)
            self.data, self.position = b"", 0


@dataclass(frozen=True)
class FstHeader:
    """The types and sizes with which a binary FST begins."""

    container: str
    arc_type: str
    start: int
    states: int
    arcs: int = 0
    is_aligned: bool = False

    def encode(self) -> bytes:
        """The header's bytes, for an FST without symbol tables."""
        names = b"".join(
            struct.pack("<i", len(name)) + name.encode() for name in (self.container, self.arc_type)
        )
        return MAGIC + names + _NUMBERS.pack(2, 0, 3, self.start, self.states, self.arcs)


def read_header(buffer: Buffer, most_states: int) -> FstHeader:
    """Reads and checks a header, and skips any symbol tables after it."""
    if buffer.take(len(MAGIC)) != MAGIC:
        raise ArchiveError("expected an FST in OpenFst's binary format")
    container, arc_type = _name(buffer), _name(buffer)
    version, flags, _, start, states, arcs = _NUMBERS.unpack(buffer.take(_NUMBERS.size))
    if not 0 <= states <= most_states or not -1 <= start < states:
        raise ArchiveError(
            f"it declares {states:,} states and starts at {start}; the limit is {most_states:,}"
        )
    for table in (_INPUT_SYMBOLS, _OUTPUT_SYMBOLS):
        if flags & table:
            _skip_symbols(buffer)
    return FstHeader(
        container, arc_type, start, states, arcs, bool(flags & _ALIGNED) or version == 1
    )


def _name(buffer: Buffer) -> str:
    (length,) = struct.unpack("<I", buffer.take(4))
    if length > _LONGEST_NAME:
        raise ArchiveError(f"it declares a name of {length:,} bytes")
    return buffer.take(length).decode(errors="replace")


def _skip_symbols(buffer: Buffer) -> None:
    buffer.take(4)
    _name(buffer)
    for _ in range(struct.unpack("<qq", buffer.take(16))[1]):
        _name(buffer)
        buffer.take(8)


@dataclass(frozen=True)
class VectorBody:
    """The body as 32-bit cells. A row is a final weight or an arc, found by where its weight is."""

    cells: Ints
    state: Ints
    weight: Ints
    is_final: Bools


def read_vector_body(
    buffer: Buffer, states: int, floats: int, has_ids: bool, most_arcs: int
) -> VectorBody:
    """Reads the states and arcs of a vector FST.

    A weight is `floats` numbers and, with `has_ids`, a counted string of integers.
    """
    while True:
        data = np.frombuffer(buffer.data, np.uint8, offset=buffer.position)
        size, rows = _walk(data, states, floats, has_ids, most_arcs)
        if size == _ABSURD:
            raise ArchiveError(f"it declares a negative size, or over {most_arcs:,} arcs")
        if size != _NEEDS_MORE:
            break
        if not buffer.grow():
            raise ArchiveError("the file is truncated")
    state = rows[:, 0]
    return VectorBody(
        np.frombuffer(buffer.take(4 * size), "<i4"),
        state,
        rows[:, 1],
        np.diff(state, prepend=-1) > 0,
    )


@inlined
def _cell(data: Bytes, cell: int) -> int:
    """Unsigned, so that a negative count is an absurdly large one."""
    value = 0
    for byte in range(4):
        value |= byte_at(data, 4 * cell + byte) << 8 * byte
    return value


@compiled
def _walk(data: Bytes, states: int, floats: int, has_ids: bool, most_arcs: int) -> tuple[int, Ints]:
    cells, cell, count = len(data) // 4, 0, 0
    rows = np.empty((min(cells // 3, states + most_arcs) + 1, 2), np.int64)  # of 3 cells or more
    for state in range(states):
        arc, arcs = -1, 0  # arc -1 is the final weight, which the number of arcs follows
        while arc < arcs:
            cell += 0 if arc < 0 else 2
            rows[count, 0], rows[count, 1] = state, cell
            count += 1
            cell += floats
            if has_ids and cell < cells:
                if _cell(data, cell) > most_arcs:
                    return _ABSURD, rows
                cell += 1 + _cell(data, cell)
            cell += 2 if arc < 0 else 1
            if cell > cells:
                return _NEEDS_MORE, rows
            if arc < 0:
                arcs = _cell(data, cell - 2)
                if _cell(data, cell - 1) or count - state + arcs > most_arcs:
                    return _ABSURD, rows
            arc += 1
    return cell, rows[:count]
