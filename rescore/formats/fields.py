"""Checks on the values that every format has: ids, scores, and tables keyed by id."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from rescore.lattice.utterance import Utterance
from rescore.utils.errors import InputError, quote
from rescore.utils.reading import read_lines, without_compression

Value = TypeVar("Value")
Table = dict[str, tuple[int, Value]]  # each id's line number and value

# Sums of scores below this cannot overflow, even in Kaldi's 32-bit weights.
LARGEST_SCORE = 1e30
_LONGEST_FILE_NAME = 255
_TENSOR = re.compile(r"tensor\(\s*([^,\s)]+)\s*(?:,\s*[a-z_]+=[^)]*)?\)", re.IGNORECASE)


def parse_score(text: str, path: Path, line: int | None) -> float:
    """Parses a finite number, bare or as torch prints it. The place is for the error."""
    tensor = _TENSOR.fullmatch(text)
    try:
        score = float(tensor[1] if tensor else text)
    except ValueError:
        raise InputError(f"expected a number, found {quote(text)}", path, line) from None
    if not abs(score) <= LARGEST_SCORE:  # NaN fails this too
        raise InputError(f"the score {quote(score)} is not a finite number", path, line)
    return score


def keyed_lines(path: Path) -> Iterator[tuple[int, str, str]]:
    """The line number, first field and remainder of each line that is not blank."""
    for number, line in read_lines(path):
        if line:
            key, *rest = line.split(maxsplit=1)
            yield number, key, rest[0] if rest else ""


def unique(rows: Iterable[tuple[int, str, Value]], path: Path) -> Table[Value]:
    """Makes a table by id from rows of a line number, an id and a value. No id may repeat."""
    table: Table[Value] = {}
    for number, key, value in rows:
        if key in table:
            raise InputError(
                f"duplicate id {quote(key)}, first on line {table[key][0]}", path, number
            )
        table[key] = number, value
    return table


def name_of(path: Path, *suffixes: str) -> str:
    """The id that a file's name gives: without compression, and without one of `suffixes`."""
    path = without_compression(path)
    return "_".join((path.stem if path.suffix.lower() in suffixes else path.name).split())


def file_for(utterance: Utterance, folder: Path, suffix: str, name: str | None = None) -> Path:
    """The utterance's own file in `folder`. It is an error if its id cannot name a file."""
    name = name or utterance.id
    if re.search(r"^\.|[/\\]", name) or len(f"{name}{suffix}".encode()) > _LONGEST_FILE_NAME:
        raise utterance.error(f"{quote(name)} cannot be the name of a file")
    return folder / f"{name}{suffix}"


def natural_order(text: str) -> list[tuple[int, str]]:
    """A sort key that puts `a-9` before `a-10`."""
    parts = enumerate(re.split("([0-9]+)", text))
    return [
        (len(part.lstrip("0")), part.lstrip("0")) if odd % 2 else (0, part) for odd, part in parts
    ]


def same_ids(one: Table[Any], one_path: Path, other: Table[Any], other_path: Path) -> None:
    """Raises an error for the first id that only one of two tables has."""
    for table, path, rest, rest_path in (
        (one, one_path, other, other_path),
        (other, other_path, one, one_path),
    ):
        for key, (line, _) in table.items():
            if key not in rest:
                raise InputError(f"{quote(key)} is not in {rest_path}", path, line)
