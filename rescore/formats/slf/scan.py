"""The node and link lines of an SLF file, as tables of numbers."""

import numpy as np

from rescore.formats.scanning import (
    NEWLINE,
    byte_at,
    field_end,
    find_byte,
    parse_index,
    parse_number,
    skip_blanks,
)
from rescore.utils.arrays import Bytes, Floats, Ints
from rescore.utils.compiled import in_place, inlined
from rescore.utils.numbering import empty_slots, number_of

# Columns. A word is held as its number in the table of spellings; NaN marks an absent field.
LINE, WORD, TIME, START, END, ACOUSTIC, LANGUAGE, NGRAM, PRONUNCIATION = range(9)
COLUMNS = 9

FAULTS = (
    "",
    "expected fields of the form name=value",
    "a line after the header must begin with I= or J=",
    "this node or link has a number outside the declared size",
    "this node or link is defined twice",
    "a value on this line is not a number",
    "sub-lattices are not supported",
)
_MALFORMED, _NOT_A_DEFINITION, _OUT_OF_RANGE, _TWICE, _NOT_A_NUMBER, _HAS_SUBLATTICE = range(1, 7)

_EQUALS, _HASH, _BACKSLASH, _SPACE, _APOSTROPHE, _QUOTE, _NODE, _LINK = b"=#\\ '\"ij"
_SUBLATTICE, _LOWER_CASE = ord("L"), 32


def _names(columns: dict[int, str]) -> Ints:
    """Rows of a field's name, packed as `_packed_name` does, and its column."""
    pairs = [(name.encode(), column) for column, names in columns.items() for name in names.split()]
    return np.array([(int.from_bytes(name[-8:], "big"), column) for name, column in pairs])


# SRILM may put scores on nodes.
_SCORES = {ACOUSTIC: "a acoustic", LANGUAGE: "l language", NGRAM: "n ngram", PRONUNCIATION: "r"}
_NODE_FIELDS = _names({WORD: "w word", TIME: "t time", **_SCORES})
_LINK_FIELDS = _names({START: "s start", END: "e end", WORD: "w word", **_SCORES})


def scan(
    text: bytes, position: int, line: int, nodes: Floats, links: Floats, has_quoting: bool
) -> tuple[int, int, list[bytes]]:
    """Fills `nodes` and `links`. Returns a fault, its line, and the spellings."""
    most = len(nodes) + len(links)
    spans, data = np.empty((most, 2), np.int64), np.frombuffer(text, np.uint8)
    fault, line, count = _scan_lines(
        data, position, line, nodes, links, has_quoting, spans, empty_slots(most)
    )
    return fault, line, [text[low:high] for low, high in spans[:count].tolist()]


@in_place
def _scan_lines(
    text: Bytes,
    position: int,
    line: int,
    nodes: Floats,
    links: Floats,
    has_quoting: bool,
    spans: Ints,
    slots: Ints,
) -> tuple[int, int, int]:
    """Returns a fault, its line, and how many spellings have their byte range in `spans`."""
    count = 0
    while position < len(text):
        first = skip_blanks(text, position)
        line_end = find_byte(text, NEWLINE, first, len(text))
        if first < line_end and text[first] != _HASH:
            kind, end = text[first] | _LOWER_CASE, field_end(text, first)
            if (kind != _NODE and kind != _LINK) or end - first < 2 or text[first + 1] != _EQUALS:
                return _NOT_A_DEFINITION, line, 0
            table, row = nodes if kind == _NODE else links, parse_index(text, first + 2, end)
            if not 0 <= row < len(table):
                return _OUT_OF_RANGE, line, 0
            if table[row, LINE] >= 0:
                return _TWICE, line, 0
            table[row, LINE] = line
            fault, low, high = _scan_fields(
                text, end, line_end, kind == _NODE, table[row], has_quoting
            )
            if fault:
                return fault, line, 0
            if low:
                table[row, WORD] = number = number_of(slots, _hash(text, low, high), count)
                if number == count:
                    spans[count, 0], spans[count, 1], count = low, high, count + 1
        position, line = line_end + 1, line + 1
    return 0, line - 1, count


@inlined
def _scan_fields(
    text: Bytes, position: int, line_end: int, is_node: bool, row: Floats, has_quoting: bool
) -> tuple[int, int, int]:
    """Stores the numbers of one line. Returns a fault, and the byte range of its word."""
    low = high = 0
    position = skip_blanks(text, position)
    while position < line_end and text[position] != _HASH:
        end = field_end(text, position)
        equals = find_byte(text, _EQUALS, position, end)
        if equals == end:
            return _MALFORMED, 0, 0
        column = _column(is_node, _packed_name(text, position, equals))
        if is_node and text[position] == _SUBLATTICE and equals == position + 1:
            return _HAS_SUBLATTICE, 0, 0
        if column == START and not np.isnan(row[START]):  # after S=, s= is SRILM's list of states
            column = -1
        if has_quoting and (column == WORD or column < 0):
            end = _string_end(text, equals + 1)
        if column == WORD:
            low, high = equals + 1, end
        elif column >= 0:
            row[column] = parse_number(text, equals + 1, end)
            if np.isnan(row[column]):
                return _NOT_A_NUMBER, 0, 0
        position = skip_blanks(text, end)
    return 0, low, high


@inlined
def _packed_name(text: Bytes, start: int, end: int) -> int:
    name = 0
    for position in range(start, end):
        name = name << 8 | byte_at(text, position) | _LOWER_CASE
    return name


@inlined
def _column(is_node: bool, name: int) -> int:
    fields = _NODE_FIELDS if is_node else _LINK_FIELDS
    for row in range(len(fields)):
        if fields[row, 0] == name:
            return int(fields[row, 1])
    return -1


@inlined
def _hash(text: Bytes, start: int, end: int) -> int:
    value = end - start
    for position in range(start, end):
        value = (value ^ value >> 32 ^ byte_at(text, position)) * 0x2545F4914F6CDD1D
    return value


@inlined
def _string_end(text: Bytes, start: int) -> int:
    """Where a value with quotes or backslashes ends. A quote that is never closed is a letter."""
    is_quoted = start < len(text) and (text[start] == _APOSTROPHE or text[start] == _QUOTE)
    position, bare_end = start, -1
    while position < len(text) and text[position] != NEWLINE:
        if (
            text[position] == _BACKSLASH
            and position + 1 < len(text)
            and text[position + 1] >= _SPACE
        ):
            position += 1
        elif text[position] <= _SPACE and bare_end < 0:
            bare_end = position
            if not is_quoted:
                break
        elif is_quoted and position > start and text[position] == text[start]:
            if position + 1 == len(text) or text[position + 1] <= _SPACE:
                return position + 1
            if bare_end >= 0:  # it belongs to a later field
                break
        position += 1
    return position if bare_end < 0 else bare_end
