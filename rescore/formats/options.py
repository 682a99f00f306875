"""What a file does not say about itself."""

from dataclasses import dataclass
from pathlib import Path

from rescore.formats.kaldi.symbols import Symbols
from rescore.formats.vocabulary import Vocabulary


@dataclass(frozen=True)
class ReadOptions:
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
    symbols: Symbols | None = None
    write_words: Path | None = None  # where to write `symbols`, with the words that it lacks
    script: Path | None = None  # an scp file to write beside a Kaldi archive
