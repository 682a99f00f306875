"""The one table of formats."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from pathlib import Path

from rescore.formats import ctm, slf, text, trn
from rescore.formats.kaldi import archive
from rescore.formats.kaldi import nbest as kaldi_nbest
from rescore.formats.kaldi.arcs import KALDI_WEIGHTS
from rescore.formats.lists import (
    espnet,
    espnet1,
    hyporadise,
    jsonl,
    mikolov,
    mlm_scoring,
    nemo,
    srilm,
    vosk,
)
from rescore.formats.options import ReadOptions, WriteOptions
from rescore.formats.plugin import PluginFormat
from rescore.formats.slf.writer import names_a_file
from rescore.lattice.lattice import Weights
from rescore.lattice.utterance import Utterance


class Holds(Enum):
    PATH = auto()
    TIMED_PATH = auto()
    LIST = auto()
    LATTICE = auto()


@dataclass(frozen=True)
class Format:
    holds: Holds
    read: Callable[[Path, ReadOptions], Iterator[Utterance]]
    write: Callable[[Iterable[Utterance], Path, WriteOptions], None]
    writes_folder: Callable[[Path], bool] = lambda _: False
    assumed_weights: Weights | None = None  # where it holds scores apart, but not their weights


def _always(_: Path) -> bool:
    return True


class _Formats(dict[str, Format]):
    """A plugin is loaded only when it is named."""

    def __missing__(self, name: str) -> Format:
        plugin = PluginFormat(name)
        return Format(Holds.LIST, plugin.read, plugin.write)


_OWN_FORMATS = {
    "text": Format(Holds.PATH, text.read, text.write),
    "trn": Format(Holds.PATH, trn.read, trn.write),
    "ctm": Format(Holds.TIMED_PATH, ctm.read, ctm.write),
    "jsonl": Format(Holds.LIST, jsonl.read, jsonl.write),
    "kaldi": Format(Holds.LATTICE, archive.read, archive.write, assumed_weights=KALDI_WEIGHTS),
    "kaldi-text": Format(
        Holds.LATTICE,
        archive.read,
        partial(archive.write, as_text=True),
        assumed_weights=KALDI_WEIGHTS,
    ),
    "kaldi-nbest": Format(Holds.LIST, kaldi_nbest.read, kaldi_nbest.write, _always, KALDI_WEIGHTS),
    "slf": Format(Holds.LATTICE, slf.read, slf.write, lambda path: not names_a_file(path)),
    "srilm": Format(Holds.LIST, srilm.read, srilm.write, _always, srilm.SRILM_WEIGHTS),
    "mikolov": Format(Holds.LIST, mikolov.read, mikolov.write),
    "espnet": Format(Holds.LIST, espnet.read, espnet.write, _always),
    "espnet1": Format(Holds.LIST, espnet1.read, espnet1.write),
    "mlm-scoring": Format(Holds.LIST, mlm_scoring.read, mlm_scoring.write),
    "nemo": Format(Holds.LIST, nemo.read, nemo.write),
    "hyporadise": Format(Holds.LIST, hyporadise.read, hyporadise.write),
    "vosk": Format(Holds.LIST, vosk.read, vosk.write),
}
FORMATS = _Formats(_OWN_FORMATS)
