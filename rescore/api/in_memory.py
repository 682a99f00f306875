"""Lists and dicts in the place of files. Each is written out, so that one reader checks both."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rescore.utils.errors import (
    InputError,
    UsageError,
    quote,
    reporting_scratch_faults,
)
from rescore.utils.options import Option, is_list, plain
from rescore.utils.scratch import scratch_folder

_Held = dict[tuple[Path, str], Any]  # each `Emissions`, by the file and the id of its empty entry

_HAS_SUFFIX = re.compile(r"\.\w{1,5}$")


@contextmanager
def in_files(
    declared: Mapping[str, Option], values: dict[str, Any]
) -> Iterator[tuple[dict[str, Any], _Held]]:
    """Writes each of `values` that is Python data to a temporary file.

    Yields those options' new values, and any `Emissions` in the data, which stay in memory.
    """
    parts = {
        name: _parts(declared[name], value)
        for name, value in values.items()
        if name in declared and declared[name].kind.holds
    }
    values |= {name: some for name, some in parts.items() if declared[name].kind.item}
    if not (names := [name for name, some in parts.items() if not all(map(_is_path, some))]):
        yield {}, {}
        return
    with scratch_folder() as folder:
        held: _Held = {}
        yield {name: _written(declared[name], parts[name], folder, held) for name in names}, held


def items_of(value: Any, name: str) -> list[Any]:
    """The items of a list or other iterable. An error calls it `name`."""
    if not is_list(value):
        raise InputError(f"{name} must be a list, not {quote(value)}")
    return list(value)


def hypotheses_of(value: Any, name: str) -> list[dict[str, Any]]:
    """A list of texts, pairs or dicts, as the hypotheses of a `jsonl` record."""

    def entry(at: int, hypothesis: Any) -> dict[str, Any]:
        match hypothesis:
            case str():
                return {"text": hypothesis}
            case Mapping():
                return {str(key): plain(value) for key, value in hypothesis.items()}
            case (text, score):
                return {"text": text, "score": plain(score)}
        wanted = "a text, a (text, score) or a dict"
        raise InputError(f"{name}[{at}] must be {wanted}, not {quote(hypothesis)}")

    if len(getattr(value, "shape", ())) > 1 and "float" in str(getattr(value, "dtype", "")):
        raise InputError(f"{name} is a matrix; give it as Emissions(matrix, tokens)")
    return [entry(*each) for each in enumerate(items_of(value, name))]


def _parts(option: Option, value: Any) -> list[Any]:
    """A path or some data, for each file that the value stands for."""
    if isinstance(value, Set) and option.kind.holds == "lines":
        value = sorted(value, key=str)
    if not (option.kind.item and is_list(value)):
        return [value]
    items = list(value)
    if option.kind.holds == "lines":
        return [items] if _are_sentences(items) else items
    return items if option.kind.holds == "system" or all(map(_is_path, items)) else [items]


def _are_sentences(items: list[Any]) -> bool:
    """Strings are paths if none has a space, or if the first is a file or is named like one."""
    if not (all(isinstance(each, str) for each in items) and any(" " in each for each in items)):
        return False
    return not (os.path.lexists(items[0]) or _HAS_SUFFIX.search(items[0]))


def _is_path(value: Any) -> bool:
    """Whether a value is not Python data. If it is no path either, its option refuses it."""
    return not (is_list(value) or isinstance(value, Mapping) or _is_emissions(value))


def _is_emissions(value: Any) -> bool:
    """Tests without importing their module, which is slow. Whoever made some has imported it."""
    module = sys.modules.get("rescore.formats.ctc.emissions")
    return module is not None and isinstance(value, module.Emissions)


def _written(option: Option, parts: list[Any], folder: Path, held: _Held) -> Any:
    paths = []
    for number, part in enumerate(parts):
        path = folder / (option.name if len(parts) == 1 else f"{option.name}[{number}]")
        paths.append(part if _is_path(part) else path)
        if not _is_path(part):
            if option.kind.holds in ("utterances", "system"):
                part = dict(_with_ids([part] if _is_emissions(part) else part))
                held |= {(path, str(key)): x for key, x in part.items() if _is_emissions(x)}
            lines = _LINES[option.kind.holds](part, path.name)
            with reporting_scratch_faults(), path.open("wb") as file:
                file.writelines(f"{line}\n".encode(errors="surrogatepass") for line in lines)
    return paths if option.kind.item else paths[0]


def _lines(data: Any, name: str) -> Iterator[str]:
    for line in data if is_list(data) else [data]:
        if not isinstance(line, str):
            raise UsageError(f"{name} must be a path or a list of strings, but has {quote(line)}")
        yield line.removesuffix("\n")


def _table(data: Any, name: str) -> Iterator[str]:
    if not isinstance(data, Mapping):
        return _lines(data, name)
    return (f"{key} {plain(value)}" for key, value in data.items())


def _records(data: Iterable[Any], name: str) -> Iterator[str]:
    def as_json(value: Any) -> Any:
        if (known := plain(value)) is value:
            raise UsageError(f"{name} has {quote(value)}, which JSON cannot hold")
        return known

    return (json.dumps(record, default=as_json) for record in data)


def _utterances(data: Any, name: str) -> Iterator[str]:
    """Each is a `jsonl` record, or its hypotheses alone. In a list, those get ids from 1."""

    def record(key: Any, value: Any) -> dict[str, Any]:
        if _is_emissions(value):
            return {"id": str(key), "hypotheses": [{"text": ""}]}
        fields = {
            "id": str(key),
            **(value if isinstance(value, Mapping) else {"hypotheses": value}),
        }
        hypotheses = hypotheses_of(fields.get("hypotheses"), f"{name}[{fields['id']!r}]")
        return fields | {"hypotheses": hypotheses}

    return _records((record(*pair) for pair in _with_ids(data)), name)


def _system(data: Any, name: str) -> Iterator[str]:
    """As `_utterances`, and a string is a transcript."""
    return _utterances({key: [x] if isinstance(x, str) else x for key, x in _with_ids(data)}, name)


def _with_ids(data: Any) -> Iterable[tuple[Any, Any]]:
    return data.items() if isinstance(data, Mapping) else enumerate(data, 1)


_LINES: dict[str, Callable[[Any, str], Iterator[str]]] = {
    "lines": _lines,
    "table": _table,
    "records": _records,
    "utterances": _utterances,
    "system": _system,
}
