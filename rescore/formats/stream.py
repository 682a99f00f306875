"""Lines of JSON from a pipe. Each is given as it arrives, and a bad one spoils no other."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from xopen import xopen

from rescore import reading
from rescore.errors import InputError
from rescore.formats.json_values import Json, json_values
from rescore.reading import STANDARD_STREAM, check_text


@dataclass(frozen=True)
class Line:
    number: int
    text: str | None  # None if it is too long

    def record(self) -> Json:
        if self.text is None:
            raise InputError(f"the line has over {reading.MAX_LINE_LENGTH:,} characters")
        check_text(self.text, STANDARD_STREAM, self.number)
        record, *others = itertools.islice(json_values(self.text, STANDARD_STREAM, self.number), 2)
        if others:
            raise InputError("expected one JSON value on the line")
        return record


def arriving_lines(pipe: BinaryIO) -> Iterator[Line]:
    """Those that are not blank."""
    pieces = _pieces(pipe, reading.MAX_LINE_LENGTH + 1)
    for number, text in enumerate(pieces, 1):
        if len(text) > reading.MAX_LINE_LENGTH:
            while not text.endswith("\n"):
                text = next(pieces, "\n")
            yield Line(number, None)
        elif text := text.lstrip("\ufeff").strip():
            yield Line(number, text)


def _pieces(pipe: BinaryIO, longest: int) -> Iterator[str]:
    try:
        with xopen(pipe, "rt", threads=0, encoding="utf-8", errors="surrogateescape") as file:
            yield from iter(lambda: file.readline(longest), "")
    except Exception as error:  # each library that xopen may choose has errors of its own
        raise InputError(
            f"the stream is truncated or damaged ({error})", STANDARD_STREAM
        ) from error
