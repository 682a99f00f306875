"""JSON whose faults are reported with their place in the file, or in a stream of lines."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

from xopen import xopen

from rescore.formats.fields import LARGEST_SCORE
from rescore.formats.format import read_head
from rescore.utils import reading
from rescore.utils.errors import InputError, quote
from rescore.utils.reading import STANDARD_STREAM, check_text, read_lines, read_text
from rescore.utils.writing import write_text

_LONGEST_NAME = 100  # each value below a key has a copy of it
_SPACE = re.compile(r"\s*")
_SPANS_LINES = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:\[|\{(?:[^\r\n]*[,:\[{])?[ \t]*[\r\n])")
_STRING_OR_NOT_FINITE = re.compile(r'"(?:[^"\\]|\\.)*+"|Infinity|NaN')
_BYTE = re.compile("[\udc80-\udcff]")  # how Python keeps one that is not UTF-8
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


@dataclass(slots=True)  # a frozen one is slow to make, and there is one for each value
class Json:
    """A JSON value that knows where it came from, so that a wrong type is a clear error."""

    value: Any
    path: Path
    line: int | None
    name: str = ""  # the way to it from the top, such as hypotheses[2].score

    def error(self, message: str) -> InputError:
        """An error about this value. `message` goes on from its name: "must be a list"."""
        return InputError(f"{self.name or 'the JSON value'} {message}", self.path, self.line)

    def __contains__(self, key: str) -> bool:
        return self._expect(dict, "an object").get(key) is not None

    def __getitem__(self, key: str) -> "Json":
        if key not in self._expect(dict, "an object"):
            raise self.error(f"has no {quote(key)}; its keys are {quote(self.names())}")
        name = f"{self.name}.{key[:_LONGEST_NAME]}".lstrip(".")
        return Json(self.value[key], self.path, self.line, name)

    def get(self, *keys: str) -> "Json | None":
        """The value of the first of these keys that it has."""
        return next((self[key] for key in keys if key in self), None)

    def each(self, *keys: str) -> list["Json"]:
        """The items of a list that may be absent."""
        return found.items() if (found := self.get(*keys)) else []

    def names(self) -> list[str]:
        """The keys of this value, which must be an object."""
        return list(self._expect(dict, "an object"))

    def items(self) -> list["Json"]:
        """The elements of this value, which must be a list."""
        values = enumerate(self._expect(list, "a list"))
        return [Json(value, self.path, self.line, f"{self.name}[{n}]") for n, value in values]

    def text(self) -> str:
        """The value, which must be a string of valid characters."""
        text: str = self._expect(str, "a string")
        if _BYTE.search(text):
            raise self.error("is not UTF-8 text; save the file as UTF-8")
        if _NOT_TEXT.search(text):
            raise self.error("has an escape that is no character")
        return text

    def raw_text(self) -> bytes:
        """A string as bytes, which may be part of a character."""
        replace(self, value=_BYTE.sub("", self._expect(str, "a string"))).text()
        return str(self.value).encode(errors="surrogateescape")

    def optional_text(self, *keys: str) -> str | None:
        """The `text` under the first of `keys` that is present, or None."""
        return found.text() if (found := self.get(*keys)) else None

    def optional_label(self, *keys: str) -> str | None:
        """The `label` under the first of `keys` that is present, or None."""
        return found.label() if (found := self.get(*keys)) else None

    def optional_number(self, *keys: str) -> float | None:
        """The `numeral` under the first of `keys` that is present, or None."""
        return found.numeral() if (found := self.get(*keys)) else None

    def label(self) -> str:
        """An id or a name, which may be written as a string or as an integer."""
        return str(self.value) if type(self.value) is int else self.text()

    def number(self) -> float:
        """The value, which must be a finite number."""
        value = self.value if type(self.value) is int else self._expect(float, "a number")
        if not abs(value) <= LARGEST_SCORE:  # NaN fails this too
            raise self.error(f"must be a finite number, not {quote(value)}")
        return float(value)

    def numeral(self, unit: str = "") -> float:
        """A number that may be written as a string."""
        if isinstance(self.value, str):
            with suppress(ValueError):
                return replace(self, value=float(self.value.removesuffix(unit))).number()
        return self.number()

    def _expect(self, kind: type, description: str) -> Any:
        if not isinstance(self.value, kind):
            found = "null" if self.value is None else quote(self.value)
            raise self.error(f"must be {description}, not {found}")
        return self.value


def json_lines(path: Path) -> Iterator[Json]:
    """The values of a file that has whole values on each line."""
    for number, line in read_lines(path):
        yield from json_values(line, path, number)


def json_documents(path: Path) -> Iterator[Json]:
    """Each top-level value of a file, however it is laid out over lines."""
    return json_values(read_text(path), path, 1)


def json_records(path: Path) -> Iterator[Json]:
    """Objects on a line each, or indented, or in an array."""
    is_whole = _SPANS_LINES.match(read_head(path))
    return without_arrays(json_documents(path) if is_whole else json_lines(path))


def without_arrays(values: Iterable[Json]) -> Iterator[Json]:
    """The same values, with each array replaced by its elements."""
    for value in values:
        yield from value.items() if isinstance(value.value, list) else [value]


def json_document(path: Path) -> Json:
    """The value of a file that must hold exactly one."""
    documents = list(json_documents(path))
    if len(documents) != 1:
        raise InputError(f"expected one JSON value in the file, found {len(documents)}", path)
    return documents[0]


def json_line(value: Any) -> str:
    """A value as one line of JSON.

    Valid JSON and UTF-8, whatever was passed through: 1e999, NaN or half a surrogate pair.
    """
    try:
        text = json.dumps(value, ensure_ascii=False)
    except RecursionError as error:
        raise InputError("the JSON is nested too deeply") from error
    if "Infinity" in text or "NaN" in text:
        valid = {"Infinity": "1e999", "NaN": "null"}
        text = _STRING_OR_NOT_FINITE.sub(lambda match: valid.get(match[0], match[0]), text)
    return text.encode(errors="backslashreplace").decode()


def write_json_lines(values: Iterable[Any], path: Path) -> None:
    """Writes each value on a line of its own."""
    with write_text(path) as file:
        for value in values:
            print(json_line(value), file=file)


def write_json(value: Any, path: Path) -> None:
    """Writes one value, indented."""
    with write_text(path) as file:
        print(json.dumps(value, ensure_ascii=False, indent=1), file=file)


def json_values(text: str, path: Path, line: int) -> Iterator[Json]:
    """Parses the values that follow each other in `text`, which begins at `line` of `path`."""
    first_line, position = line, 0
    while (space := _SPACE.match(text, position)) and (start := space.end()) < len(text):
        line += text.count("\n", position, start)
        try:
            value, position = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            message = f"invalid JSON at column {error.colno}: {error.msg}"
            raise InputError(message, path, first_line + error.lineno - 1) from error
        except ValueError as error:
            raise InputError(f"invalid JSON: {error}", path, line) from error
        except RecursionError as error:
            raise InputError("the JSON is nested too deeply", path, line) from error
        # A whole file's value is better located by its name.
        spanned = text.count("\n", start, position)
        yield Json(value, path, None if spanned and line == first_line else line)
        line += spanned


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"duplicate key {quote(key)}")
        members[key] = value
    return members


_DECODER = json.JSONDecoder(object_pairs_hook=_without_duplicates)


@dataclass(frozen=True)
class Line:
    """A numbered line of the standard input."""

    number: int
    text: str | None  # None if it is too long

    def record(self) -> Json:
        """Parses the line, which must hold exactly one value."""
        if self.text is None:
            raise InputError(f"the line has over {reading.MAX_LINE_LENGTH:,} characters")
        check_text(self.text, STANDARD_STREAM, self.number)
        record, *others = itertools.islice(json_values(self.text, STANDARD_STREAM, self.number), 2)
        if others:
            raise InputError("expected one JSON value on the line")
        return record


def arriving_lines(pipe: BinaryIO) -> Iterator[Line]:
    """Yields a stream's lines that are not blank, each as soon as it arrives."""
    chunks = _chunks(pipe, reading.MAX_LINE_LENGTH + 1)
    for number, text in enumerate(chunks, 1):
        if len(text) > reading.MAX_LINE_LENGTH:
            while not text.endswith("\n"):
                text = next(chunks, "\n")
            yield Line(number, None)
        elif text := text.lstrip("\ufeff").strip():
            yield Line(number, text)


def _chunks(pipe: BinaryIO, longest: int) -> Iterator[str]:
    try:
        with xopen(pipe, "rt", threads=0, encoding="utf-8", errors="surrogateescape") as file:
            yield from iter(lambda: file.readline(longest), "")
    except Exception as error:  # each library that xopen may choose has errors of its own
        raise InputError(
            f"the stream is truncated or damaged ({error})", STANDARD_STREAM
        ) from error
