"""Transcripts to compare: Kaldi's `text` or NIST's `trn`."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from rescore.errors import InputError
from rescore.formats.fields import keyed_lines, unique
from rescore.reading import content_suffix, read_lines, rereadable
from rescore.text.reference import Choice, Reference

# PocketSphinx puts a score after the id.
_TRN_ID = re.compile(r"\(\s*([^\s()]+)(?:\s+-?[0-9]+)?\s*\)$")
_CHOICE = re.compile(r"(\{[^{}/]*/[^{}]*\})")


def read_transcripts(path: Path) -> dict[str, Reference]:
    with rereadable(path) as file:
        lines = [line for _, line in read_lines(file)]
        if lines and lines[0].startswith('{"'):
            raise InputError("expected text or trn; `rescore convert` makes either from JSON", file)
        rows: Iterable[tuple[int, str, Reference]]
        if content_suffix(path) == ".trn" or looks_like_trn(lines):
            rows = trn_lines(file)
        else:
            rows = ((n, key, Reference(tuple(text.split()))) for n, key, text in keyed_lines(file))
        return {key: reference for key, (_, reference) in unique(rows, file).items()}


def looks_like_trn(lines: Iterable[str]) -> bool:
    """Most lines decide, so that one bad line is reported and not read as another format."""
    votes = [bool(_TRN_ID.search(line)) for line in lines if line and not line.startswith(";;")]
    return 2 * sum(votes) > len(votes)


def trn_lines(path: Path) -> Iterator[tuple[int, str, Reference]]:
    for number, line in read_lines(path):
        if not line or line.startswith(";;"):
            continue
        if not (key := _TRN_ID.search(line)):
            raise InputError("a trn line must end with its id in parentheses", path, number)
        parts: list[str | Choice] = []
        for place, piece in enumerate(_CHOICE.split(line[: key.start()])):
            parts += [_choice(piece)] if place % 2 else piece.split()
        if "{" in parts or "}" in parts:
            raise InputError(
                "alternatives must be written { one / other }, and not nested", path, number
            )
        yield number, key[1], Reference(tuple(parts))


def _choice(text: str) -> Choice:
    readings = text[1:-1].split("/")
    return tuple(tuple(word for word in reading.split() if word != "@") for reading in readings)
