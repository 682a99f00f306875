"""TOML files that users write: their limits, their version, and checking their values."""

import re
import tomllib
from collections.abc import Mapping, Sequence, Sized
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any, TypeVar, cast

from rescore.utils.errors import InputError, quote
from rescore.utils.options import Kind, number
from rescore.utils.reading import read_text

Entry = TypeVar("Entry")

_LONGEST, LONGEST_TABLE = 1 << 16, 1 << 24  # characters: of settings, and of learned weights


class TomlFile:
    """A parsed file of a version up to `newest_version`. `table` is all but the version."""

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
        if not number(1).accepts(version := self.table.pop("version", 1)):
            raise InputError(f"version must be a number from 1, not {quote(version)}", path)
        if version not in range(1, newest_version + 1):
            raise InputError(f"version {quote(version)} needs a newer release of rescore", path)

    def check(
        self,
        table: Mapping[str, Any],
        kinds: Mapping[str, Kind],
        where: str = "",
        line: int | None = None,
    ) -> None:
        """Refuses a key that `kinds` lacks, or a wrong value. `where` opens the message."""
        for name, value in table.items():
            if name not in kinds:
                fault = f"unknown setting {quote(name)}; expected one of {', '.join(kinds)}"
            elif not kinds[name].accepts(value):
                fault = f"{name} must be {kinds[name].wanted}, not {quote(value)}"
            else:
                continue
            raise InputError(where + fault, self.path, line or self._line_of(name))

    def entry(
        self, cls: type[Entry], where: str, table: dict[str, Any], kinds: Mapping[str, Kind]
    ) -> Entry:
        """A dataclass made from a checked table, which must have its required fields."""
        declared = fields(cast(Any, cls))
        required = (x.name for x in declared if x.default is x.default_factory is MISSING)
        self.check(dict.fromkeys(required) | table, kinds, where)
        return cls(**table)

    def lines_of(self, tables: Sized) -> Sequence[int | None]:
        """The line of each table in the file's only array of tables, if each begins a line."""
        lines = enumerate(self._text.split("\n"), 1)
        found = [at for at, line in lines if line.lstrip().startswith(("{", "[["))]
        return found if len(found) == len(tables) else [None] * len(tables)

    def _line_of(self, name: str) -> int | None:
        places = list(re.finditer(rf'(?m)^[ \t]*"?{re.escape(name)}"?[ \t]*=', self._text))
        return self._text.count("\n", 0, places[0].start()) + 1 if len(places) == 1 else None
