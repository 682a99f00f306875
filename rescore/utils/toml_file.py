"""TOML files that users write, and the rules for their values."""

import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any

from rescore.utils.errors import InputError, quote
from rescore.utils.reading import read_text

# A test, and the words for what passes it.
Rule = tuple[Callable[[Any], bool], str]
LARGEST = 1e15
_LONGEST, LONGEST_TABLE = 1 << 16, 1 << 24  # characters: of settings, and of learned weights


def number(lowest: float, highest: float = LARGEST) -> Callable[[Any], bool]:
    return lambda value: type(value) in (int, float) and lowest <= value <= highest


SWITCH: Rule = (lambda value: isinstance(value, bool), "true or false")
ANY_NUMBER: Rule = (number(-LARGEST), "a number")
NOT_NEGATIVE: Rule = (number(0), "a number, 0 or more")
STRING: Rule = (lambda value: isinstance(value, str) and "\0" not in value, "a string")


def _faults(table: Mapping[str, Any], rules: Mapping[str, Rule]) -> Iterator[tuple[str, str]]:
    for name, value in table.items():
        if name not in rules:
            yield name, f"unknown setting {quote(name)}; expected one of {', '.join(rules)}"
        elif not rules[name][0](value):
            yield name, f"{name} must be {rules[name][1]}, not {quote(value)}"


class TomlFile:
    """`table` is its content, without the version."""

    def __init__(
        self, path: Path, newest_version: int, text: str | None = None, longest: int = _LONGEST
    ) -> None:
        self.path, self._text = path, read_text(path) if text is None else text
        # tomllib's memory grows with the square of a dotted key's length.
        if len(self._text) > longest or any(x.count(".") > 1000 for x in self._text.split("\n")):
            limits = f"{longest:,} characters, and 1,000 dots on a line"
            raise InputError(f"a TOML file has at most {limits}", path)
        try:
            self.table = tomllib.loads(self._text)
            repr(self.table)  # a value too large or deep to print would break a later message
        except (ValueError, RecursionError) as error:
            line = re.search(r"at line (\d+)", str(error))
            place = int(line[1]) if line else None
            raise InputError(f"invalid TOML: {error}", path, place) from error
        if not number(1)(version := self.table.pop("version", 1)):
            raise InputError(f"version must be a number from 1, not {quote(version)}", path)
        if version not in range(1, newest_version + 1):
            raise InputError(f"version {quote(version)} needs a newer release of rescore", path)

    def check(
        self,
        table: Mapping[str, Any],
        rules: Mapping[str, Rule],
        where: str = "",
        line: int | None = None,
    ) -> None:
        for name, fault in _faults(table, rules):
            raise InputError(where + fault, self.path, line or self._line_of(name))

    def lines_of(self, tables: Sized) -> Sequence[int | None]:
        """Where the file's only array of tables has each, if each begins a line."""
        lines = enumerate(self._text.split("\n"), 1)
        found = [number for number, line in lines if line.lstrip().startswith(("{", "[["))]
        return found if len(found) == len(tables) else [None] * len(tables)

    def _line_of(self, name: str) -> int | None:
        places = list(re.finditer(rf'(?m)^[ \t]*"?{re.escape(name)}"?[ \t]*=', self._text))
        return self._text.count("\n", 0, places[0].start()) + 1 if len(places) == 1 else None
