"""The one list of formats. Their modules are imported late, so that `--help` needs no NumPy."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING

from rescore import plugins
from rescore.errors import InputError, quote

if TYPE_CHECKING:
    from rescore.formats.detect import Sample
    from rescore.formats.options import ReadOptions, WriteOptions
    from rescore.lattice.utterance import Utterance
    from rescore.lattice.weights import Weights

# An input is of the first format that recognises it, so the surest signs come first.
_PLACES = {
    "kaldi": "kaldi.lattices:BINARY",
    "audio": "audio:FORMAT",
    "ctc": "ctc.reader:FORMAT",
    "espnet": "lists.espnet:FORMAT",
    "kaldi-nbest": "kaldi.nbest:FORMAT",
    "jsonl": "lists.jsonl:FORMAT",
    "manifest": "audio:MANIFEST",
    "espnet1": "lists.espnet1:FORMAT",
    "mlm-scoring": "lists.mlm_scoring:FORMAT",
    "seglst": "seglst:FORMAT",
    "aws": "services.aws:FORMAT",
    "azure": "services.azure:FORMAT",
    "deepgram": "services.deepgram:FORMAT",
    "google": "services.google:FORMAT",
    "whisper": "services.whisper:FORMAT",
    "hyporadise": "lists.hyporadise:FORMAT",
    "vosk": "lists.vosk:FORMAT",
    "vtt": "subtitles:VTT",
    "srt": "subtitles:SRT",
    "slf": "slf:FORMAT",
    "kaldi-text": "kaldi.lattices:TEXT",
    "scp": "kaldi.lattices:SCRIPT",
    "ctm": "ctm:FORMAT",
    "stm": "stm:FORMAT",
    "srilm": "lists.srilm:FORMAT",
    "nemo": "lists.nemo:FORMAT",
    "trn": "trn:FORMAT",
    "mikolov": "lists.mikolov:FORMAT",
    "text": "text:FORMAT",
}
FORMAT_NAMES = tuple(_PLACES)


class Holds(Enum):
    PATH = auto()
    TIMED_PATH = auto()
    LIST = auto()
    LATTICE = auto()


@dataclass(frozen=True)
class Format:
    holds: Holds
    read: Callable[[Path, ReadOptions], Iterator[Utterance]]
    write: Callable[[Iterable[Utterance], Path, WriteOptions], None] | None = None
    recognises: Callable[[Sample], object] | None = None  # None if it is never a single file
    recognises_folder: Callable[[Path], object] = lambda _: False  # `read` then gets the folder
    suffixes: tuple[str, ...] = ()  # beside files so named, a folder's others are taken for notes
    writes_folder: Callable[[Path], bool] = lambda _: False
    # Raises what `write` would, before any scoring.
    check: Callable[[Iterable[Utterance], Path, WriteOptions], None] = lambda *_: None
    holds_spaced_ids: bool = False
    holds_confidences: bool = False  # of words
    assumed_weights: Weights | None = None  # where it holds scores apart, but not their weights


def format_name(given: object) -> str:
    """One of ours or a plugin's, given in any letter case."""
    name = str(given).lower()
    if name not in FORMAT_NAMES and name not in (added := plugins.installed(plugins.FORMATS)):
        raise InputError(f"{quote(given)} is not one of {', '.join([*FORMAT_NAMES, *added])}")
    return name


def load_format(name: str) -> Format:
    """A plugin is loaded only when it is named."""
    if name in _PLACES:
        own: Format = pkgutil.resolve_name(f"rescore.formats.{_PLACES[name]}")
        return own
    from rescore.formats.plugin import PluginFormat

    plugin = PluginFormat(name)
    return Format(Holds.LIST, plugin.read, plugin.write, lambda _: False, check=plugin.check)
