"""Compiled steps for parsing lattices straight from bytes into arrays."""

import numpy as np

from rescore.utils.arrays import Bytes
from rescore.utils.compiled import in_place, inlined

NEWLINE, _SPACE = ord("\n"), ord(" ")
_ZERO, _MINUS, _PLUS, _POINT, _E, _LOWER_CASE = ord("0"), ord("-"), ord("+"), ord("."), ord("e"), 32
_POWERS_OF_TEN = 10.0 ** np.arange(281)
_INFINITY = np.frombuffer(b"infinity", np.uint8)


@inlined
def byte_at(text: Bytes, position: int) -> int:
    """A byte as a signed integer, so that arithmetic on it does not wrap."""
    return int(np.int64(text[position]))


@inlined
def skip_blanks(text: Bytes, position: int) -> int:
    """The next position on this line that holds no white space; or the line's end."""
    while position < len(text) and text[position] <= _SPACE and text[position] != NEWLINE:
        position += 1
    return position


@inlined
def field_end(text: Bytes, position: int) -> int:
    """The place of the next space or control byte from `position` on, or the text's end."""
    while position < len(text) and text[position] > _SPACE:
        position += 1
    return position


@inlined
def find_byte(text: Bytes, byte: int, start: int, end: int) -> int:
    """The first position of `byte` from `start` on, or `end` if there is none before that."""
    while start < end and text[start] != byte:
        start += 1
    return start


@inlined
def parse_index(text: Bytes, start: int, end: int) -> int:
    """Parses a whole number of 31 bits; -1 for anything else."""
    value = 0
    for position in range(start, end):
        digit = byte_at(text, position) - _ZERO
        value = value * 10 + digit
        if not 0 <= digit <= 9 or value >= 2**31:
            return -1
    return value if end > start else -1


@in_place
def parse_number(text: Bytes, start: int, end: int) -> float:
    """A decimal number or an infinity; NaN for anything else."""
    sign = -1.0 if start < end and text[start] == _MINUS else 1.0
    if start < end and (text[start] == _MINUS or text[start] == _PLUS):
        start += 1
    value, digits, dropped, point, position = 0.0, 0, 0, -1, start
    while position < end:
        if 0 <= byte_at(text, position) - _ZERO <= 9:
            digits += 1
            if value < 1e19:
                value = value * 10 + (text[position] - _ZERO)
            else:  # a float holds no more, and hundreds of digits would overflow it
                dropped += 1
        elif text[position] == _POINT and point < 0:
            point = digits
        else:
            break
        position += 1
    if digits == 0:
        matched = 0
        while (
            matched < min(end - start, 8)
            and text[start + matched] | _LOWER_CASE == _INFINITY[matched]
        ):
            matched += 1
        return sign * np.inf if matched == end - start and matched in (3, 8) else np.nan

    exponent = dropped + (point - digits if point >= 0 else 0)
    if position < end:
        if text[position] | _LOWER_CASE != _E or position + 1 == end:
            return np.nan
        is_negative = text[position + 1] == _MINUS
        written = parse_index(
            text, position + 1 + (is_negative or text[position + 1] == _PLUS), end
        )
        if written < 0:
            return np.nan
        exponent += -written if is_negative else written
    scale: float = _POWERS_OF_TEN[min(abs(exponent), 280)]
    return sign * (value / scale if exponent < 0 else value * scale)
