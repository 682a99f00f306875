"""What a caller passes, checked as a file's content would be."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from rescore.errors import InputError, quote
from rescore.formats.inputs import read_inputs
from rescore.formats.json_values import Json
from rescore.formats.lists import jsonl
from rescore.formats.options import ReadOptions
from rescore.lattice.utterance import Utterance


@contextmanager
def reporting_file_faults() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(str(error)) from error


def path_of(value: Any, name: str) -> Path:
    if not isinstance(text := plain(value), str) or "\0" in text:
        raise InputError(f"{name} must be a path, not {quote(value)}")
    return Path(text)


def items_of(value: Any, name: str) -> list[Any]:
    if isinstance(value, str | bytes | Mapping | Set) or not isinstance(value, Iterable):
        raise InputError(f"{name} must be a list, not {quote(value)}")
    return list(value)


def plain(value: Any) -> Any:
    """A path as a string, and a number from NumPy or torch as Python's own."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return value.item() if getattr(value, "shape", None) in ((), (1,)) else value


def utterances_in(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    # An absolute path is never taken for standard input, or for a Kaldi specifier with a command.
    return read_inputs([str(path.absolute())], options)


def utterance_of(value: Any, options: ReadOptions, name: str = "hypotheses") -> Utterance:
    """`value` is a list of hypotheses, or the path of a file with one utterance."""
    if isinstance(value, os.PathLike):
        return _only_utterance(path_of(value, name), options)
    if isinstance(value, str):
        raise InputError(f"{name} must be a list, or a pathlib.Path, not the string {quote(value)}")
    entries = [_entry(each, f"{name}[{at}]") for at, each in enumerate(items_of(value, name))]
    try:
        record = Json({"id": name, "hypotheses": entries}, Path(), None)
        return replace(jsonl.utterance_of(record), path=None)
    except InputError as error:
        raise InputError(name + error.message.removeprefix("hypotheses")) from None


def _entry(hypothesis: Any, name: str) -> dict[str, Any]:
    match hypothesis:
        case str():
            return {"text": hypothesis}
        case Mapping():
            return {str(key): plain(value) for key, value in hypothesis.items()}
        case (text, score):
            return {"text": text, "score": plain(score)}
    raise InputError(f"{name} must be a text, a (text, score) or a dict, not {quote(hypothesis)}")


@reporting_file_faults()
def _only_utterance(path: Path, options: ReadOptions) -> Utterance:
    utterance, *others = itertools.islice(utterances_in(path, options), 2)
    if others:
        raise InputError("there are several utterances in here; use rescore_file", path)
    if utterance.damage:
        raise utterance.error(utterance.damage.reason)
    return utterance
