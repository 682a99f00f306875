"""The entries of an ARPA file, parsed a block of lines at a time."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rescore.arrays import Bytes, Floats, Ints
from rescore.compiled import compiled
from rescore.errors import InputError, quote
from rescore.formats.scanning import NEWLINE, parse_number
from rescore.reading import read_blocks

_MARKER = re.compile(r"(?im)^[ \t]*\\(?:(\d{1,9})-grams:|end\\)[ \t]*$")
_FIELD = re.compile(r"[^ \t]+")  # other white space can be part of a word
_SPACE, _TAB = ord(" "), ord("\t")
_HASH_START, _HASH_FACTOR = 0x2545F4914F6CDD1D, 0x100000001B3
_ROUNDING = 1e-3  # toolkits write a probability of 1 as a little more


@dataclass(frozen=True)
class Entries:
    """Consecutive lines of one section. Each line that is not blank is a row."""

    path: Path
    first_line: int
    text: str
    newlines: int
    hashes: Ints  # of each row's words
    log10: Floats
    backoff: Floats

    @classmethod
    def parse(cls, text: str, length: int, path: Path, first_line: int) -> "Entries":
        hashes, numbers, newlines = _scan(np.frombuffer(encoded(f"{text}\n"), np.uint8), length)
        entries = cls(path, first_line, text, newlines - 1, hashes, *numbers.T)
        for row in np.flatnonzero(~(np.maximum(*numbers.T) < np.inf))[:1]:
            expected = (
                f"a log probability, {length} word{'s' * (length > 1)} and perhaps a back-off"
            )
            raise entries.fault(
                row, f"the ARPA file is truncated or malformed: expected {expected}"
            )
        for row in np.flatnonzero(entries.log10 > _ROUNDING)[:1]:
            raise entries.fault(row, "a log probability cannot be above 0")
        return entries

    def fields(self) -> list[list[str]]:
        return [row for line in self.text.split("\n") if (row := _FIELD.findall(line))]

    def fault(self, row: int, message: str) -> InputError:
        lines = enumerate(self.text.split("\n"), self.first_line)
        number, line = [each for each in lines if _FIELD.search(each[1])][row]
        return InputError(f"{message}, in {quote(line)}", self.path, number)


def read_entries(path: Path, counts: Sequence[int]) -> Iterator[Entries]:
    """All of them, the shorter ones first. The sections must be as long as `counts` says."""
    line, length, found = 1, 0, [0] * len(counts)
    for text, marker in _between_markers(path):
        if 0 < length <= len(counts):
            entries = Entries.parse(text, length, path, line)
            found[length - 1] += len(entries.log10)
            if found[length - 1] <= counts[length - 1]:
                yield entries
            line += entries.newlines
        else:
            line += text.count("\n")
        if marker:
            following = int(marker[1]) if marker[1] else len(counts) + 1
            if following <= length or (marker[1] and following > len(counts)):
                raise InputError(f"{marker[0].strip()} is out of place", path, line)
            for n in range(following - 1):
                if found[n] != counts[n]:
                    sizes = f"{counts[n]:,} {n + 1}-grams, but the file has {found[n]:,}"
                    raise InputError(f"the header counts {sizes}", path, line)
            length = following
    if length <= len(counts):
        raise InputError("the ARPA file is truncated: it has no \\end\\", path)


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def word_hashes(words: Sequence[str]) -> Ints:
    lines = "".join(f"0 {word}\n" for word in words)
    return _scan(np.frombuffer(encoded(lines), np.uint8), 1)[0].ravel()


def _between_markers(path: Path) -> Iterator[tuple[str, re.Match[str] | None]]:
    """Pieces of text, each with the section's marker that ends it, if one does."""
    for block in read_blocks(path):
        start = 0
        for marker in _MARKER.finditer(block) if "\\" in block else ():
            yield block[start : marker.start()], marker
            start = marker.end()
        yield block[start:], None


@compiled
def _scan(text: Bytes, length: int) -> tuple[Ints, Floats, int]:
    """Each row's words as hashes, its two numbers, and the lines. A bad row ends them with NaN."""
    most = len(text) // (2 * length + 2) + 1
    hashes, numbers = np.empty((most, length), np.int64), np.empty((most, 2))
    row = field = position = lines = 0
    while position < len(text):
        byte = text[position]
        lines += byte == NEWLINE
        if byte == NEWLINE and field:
            if not length < field <= length + 2:
                numbers[row, 0] = np.nan
                return hashes[: row + 1], numbers[: row + 1], lines
            row, field = row + 1, 0
        start, hashed = position, np.int64(_HASH_START)
        while byte > _SPACE or not (byte == _SPACE or byte == _TAB or byte == NEWLINE):  # noqa: SIM109
            hashed = (hashed ^ np.int64(byte)) * _HASH_FACTOR  # FNV-1a
            position += 1
            byte = text[position]
        if position == start:
            position += 1
            continue
        if field == 0:
            numbers[row, 0], numbers[row, 1] = parse_number(text, start, position), 0
        elif field <= length:
            hashes[row, field - 1] = hashed
        else:
            numbers[row, 1] = parse_number(text, start, position)
        field += 1
    return hashes[:row], numbers[:row], lines
