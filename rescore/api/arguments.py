"""What a caller passes, checked as a file's content would be."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from rescore.api.in_memory import hypotheses_of
from rescore.errors import InputError, quote, reporting_file_faults
from rescore.formats.ctc.emissions import Emissions
from rescore.formats.ctc.frames import CtcUtterance
from rescore.formats.inputs import read_inputs
from rescore.formats.json_values import Json
from rescore.formats.lists import jsonl
from rescore.formats.options import ReadOptions
from rescore.kinds import plain
from rescore.lattice.utterance import Utterance


def path_of(value: Any, name: str) -> Path:
    if not isinstance(text := plain(value), str) or "\0" in text:
        raise InputError(f"{name} must be a path, not {quote(value)}")
    return Path(text)


def utterances_in(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    # An absolute path is never taken for standard input, or for a Kaldi specifier with a command.
    return read_inputs([str(path.absolute())], options)


def utterance_of(value: Any, options: ReadOptions, name: str = "hypotheses") -> Utterance:
    """`value` is a list of hypotheses, emissions, or the path of a file with one utterance."""
    if isinstance(value, Emissions):
        return CtcUtterance.of(name, value.frames)
    if len(getattr(value, "shape", ())) > 1 and "float" in str(getattr(value, "dtype", "")):
        raise InputError(f"{name} is a matrix; give it as Emissions(matrix, tokens)")
    if isinstance(value, os.PathLike):
        return _only_utterance(path_of(value, name), options)
    if isinstance(value, str):
        raise InputError(f"{name} must be a list, or a pathlib.Path, not the string {quote(value)}")
    entries = hypotheses_of(value, name)
    try:
        record = Json({"id": name, "hypotheses": entries}, Path(), None)
        return replace(jsonl.utterance_of(record), path=None)
    except InputError as error:
        raise InputError(name + error.message.removeprefix("hypotheses")) from None


@reporting_file_faults()
def _only_utterance(path: Path, options: ReadOptions) -> Utterance:
    utterance, *others = itertools.islice(utterances_in(path, options), 2)
    if others:
        raise InputError("there are several utterances in here; use rescore_file", path)
    if utterance.damage:
        raise utterance.error(utterance.damage.reason)
    return utterance
