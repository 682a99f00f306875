"""The header of an SLF lattice, and the quoting of its strings."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from rescore.errors import InputError, quote
from rescore.formats.fields import parse_score
from rescore.lattice.order import MAX_ARCS

_FIELD = re.compile(
    rb"""\s*([A-Za-z_][A-Za-z_0-9]*)=("(?:\\.|[^"\\])*"(?!\S)|'(?:\\.|[^'\\])*'(?!\S)|(?:\\.|\S)*)"""
)
_COMMENT = re.compile(rb"\s*#")
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")
_SHORT_NAMES = {"u": "utterance", "n": "nodes", "l": "links", "s": "sublat"}
_SHORTEST_DEFINITION = len("I=0")
_MOST_BYTES = 1 << 20


def unquote(value: bytes) -> bytes:
    if len(value) > 1 and value[0] in b"\"'" and value[-1] == value[0]:
        value = value[1:-1]
    return _ESCAPE.sub(
        lambda match: bytes([int(match[1], 8)]) if len(match[1]) == 3 else match[1], value
    )


def escape(word: str) -> str:
    return re.sub(r"""^["']|[\\ ]""", r"\\\g<0>", word)


@dataclass(frozen=True)
class Header:
    fields: dict[str, tuple[int, str]]  # by long name: the line and the value
    path: Path

    @classmethod
    def parse(cls, text: bytes, path: Path, first_line: int) -> "Header":
        if len(text) > _MOST_BYTES:
            raise InputError(f"the header has over {_MOST_BYTES:,} bytes", path, first_line)
        fields = {}
        for number, line in enumerate(text.split(b"\n"), first_line):
            line, position = line.strip(), 0
            while position < len(line) and not _COMMENT.match(line, position):
                if not (field := _FIELD.match(line, position)):
                    raise InputError("expected fields of the form name=value", path, number)
                name, position = field[1].decode().lower(), field.end()
                fields[_SHORT_NAMES.get(name, name)] = (
                    number,
                    unquote(field[2]).decode(errors="replace"),
                )
        if "sublat" in fields:
            raise InputError("sub-lattices are not supported", path, fields["sublat"][0])
        return cls(fields, path)

    def number(self, name: str, default: float) -> float:
        if name not in self.fields:
            return default
        line, value = self.fields[name]
        return parse_score(value, self.path, line)

    def index(self, name: str, bound: int) -> int | None:
        if name not in self.fields:
            return None
        line, value = self.fields[name]
        if not re.fullmatch("[0-9]{1,18}", value) or int(value) >= bound:
            raise InputError(
                f"{name} is {quote(value)}, not a whole number below {bound:,}", self.path, line
            )
        return int(value)

    def size(self, name: str, body_bytes: int) -> int:
        """The declared count of nodes or links, checked before any memory is taken for them."""
        if (size := self.index(name, MAX_ARCS + 1)) is None:
            raise InputError(f"the header does not give the number of {name}", self.path)
        if size * _SHORTEST_DEFINITION > body_bytes:
            raise InputError(
                f"the lattice is truncated: it declares {size:,} {name}",
                self.path,
                self.fields[name][0],
            )
        return size

    def log_of_base(self) -> float | None:
        """What turns a score into a natural log; None if scores are plain probabilities."""
        base = self.number("base", math.e)
        if base < 0 or base == 1:
            raise InputError(f"{base} is no base for logarithms", self.path, self.fields["base"][0])
        return math.log(base) if base else None
