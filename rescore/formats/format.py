"""What a format offers, the options that it is given, and the sample by which it is recognised."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from rescore.formats.kaldi.symbols import Symbols
from rescore.formats.vocabulary import Vocabulary
from rescore.utils.reading import content_suffix, open_bytes

if TYPE_CHECKING:
    from rescore.lattice.lattice import Weights
    from rescore.lattice.utterance import Utterance

NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+|inf|nan)(?:e[-+]?\d+)?"


_HEAD = 1 << 16


class Holds(Enum):
    """How much of a lattice a format can store."""

    PATH = auto()
    TIMED_PATH = auto()
    LIST = auto()
    LATTICE = auto()


@dataclass(frozen=True)
class Format:
    """A format's functions, to read, write and recognise it, and what it can hold."""

    holds: Holds
    read: Callable[[Path, ReadOptions], Iterator[Utterance]]
    write: Callable[[Iterable[Utterance], Path, WriteOptions], None] | None = None
    recognises: Callable[[Sample], object] | None = None  # None if it is never a single file
    recognises_folder: Callable[[Path], object] = lambda _: False  # `read` then gets the folder
    suffixes: tuple[str, ...] = ()  # beside files so named, a folder's others are taken for notes
    writes_folder: Callable[[Path], bool] = lambda _: False
    adds_to_folder: bool = False  # or else the folder must be new or empty
    # Raises what `write` would, before any scoring.
    check: Callable[[Iterable[Utterance], Path, WriteOptions], None] = lambda *_: None
    holds_spaced_ids: bool = False
    holds_confidences: bool = False  # of words
    assumed_weights: Weights | None = None  # where it holds scores apart, but not their weights


@dataclass(frozen=True)
class ReadOptions:
    """What readers need beside the file. Each takes only the fields that concern it."""

    format: str | None = None
    symbols: Symbols | None = None
    frame_shift: float | None = None  # of emissions, or of word-aligned Kaldi lattices
    tokens: Vocabulary | None = None  # of emissions
    blank: str | None = None
    manifest: Path | None = None  # NeMo's list of utterances
    list_size: int | None = None  # NeMo's beam size, where there is no manifest
    needs_words: bool = False  # whether Kaldi's word ids, unspelled, would be of no use


@dataclass(frozen=True)
class WriteOptions:
    """What writers need beside the utterances. Only Kaldi's formats use these."""

    symbols: Symbols | None = None
    write_words: Path | None = None  # where to write `symbols`, with the words that it lacks
    script: Path | None = None  # an scp file to write beside a Kaldi archive


@dataclass(frozen=True)
class Sample:
    """The start of a file, decompressed."""

    path: Path
    head: bytes

    @classmethod
    def of(cls, path: Path) -> Sample:
        """Reads the first 64 KB of a file."""
        return cls(path, read_head(path))

    @cached_property
    def suffix(self) -> str:
        """The file's suffix in lower case, without that of any compression."""
        return content_suffix(self.path)

    @cached_property
    def text(self) -> str:
        """The start of the file as text, with any bad bytes replaced."""
        return self.head.decode("utf-8-sig", errors="replace")

    @cached_property
    def is_json(self) -> bool:
        """Whether its name or its first characters show that it is JSON."""
        is_named = self.suffix in (".json", ".jsonl")
        return is_json(self.head) or is_named or bool(re.search(r'(?m)^\{"', self.text))

    @cached_property
    def lines(self) -> list[str]:
        """Whole lines in lower case, without blank ones, comments, or the middle of long ones."""
        whole = self.text.splitlines()[: -1 if len(self.head) == _HEAD else None]
        return [
            line[:1000] + line[1000:][-100:]
            for line in (each.strip().lower() for each in whole if not self.is_json)
            if line and not line.startswith(("#", ";;"))
        ]

    def is_named(self, *suffixes: str) -> bool:
        """Whether the file has one of these suffixes, and is not JSON."""
        return self.suffix in suffixes and not self.is_json

    def has_key(self, pattern: str) -> bool:
        """Whether it is JSON with a key, at any depth, that the regular expression matches."""
        return self.is_json and bool(re.search(rf'"(?:{pattern})"\s*:', self.text))

    def starts_with(self, pattern: str) -> bool:
        """Whether the regular expression matches at the start of the first of its `lines`."""
        return bool(self.lines and re.match(pattern, self.lines[0]))

    def mostly(self, pattern: str) -> bool:
        """Whether most of `lines` match `pattern`, so that one bad line is reported as such."""
        return 2 * sum(bool(re.fullmatch(pattern, line)) for line in self.lines) > len(self.lines)


def read_head(path: Path) -> bytes:
    """The first 64 kB of a file, decompressed."""
    with open_bytes(path) as file:
        return file.read(_HEAD)


def is_json(head: bytes) -> bool:
    """Whether these bytes begin a JSON object, or an array that is empty or holds containers."""
    return bool(re.match(rb'(?:\xef\xbb\xbf)?\s*(?:\{\s*["}]|\[\s*[\[{\]])', head))
