"""The headers of ARPA and KenLM files, and the stamp that `train ngram` leaves in them.

`kenlm` does not tell how many words a model has, and knows nothing of the stamp.
"""

import itertools
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rescore.errors import InputError
from rescore.lm.text_form import TextForm
from rescore.reading import read_lines

FORMAT_VERSION = 2  # version 2 is version 1 with pieces for words
BINARY_MAGIC = b"mmap lm http://kheafield.com/code"

# An n-gram's key starts as its last word's id, and takes in each word before with these.
KEY_FACTOR = np.uint64(8978948897894561157)
WORD_FACTOR = np.uint64(17894857484156487943)

_SANITY = struct.pack(
    "<56s3f3IQ", BINARY_MAGIC + b" format version 5\n", 0, 1, -0.5, 1, 0xFFFFFFFF, 0, 1
)
_PARAMETERS = struct.Struct("<B3xfIB3xI")  # order, slots per entry, layout, has words, version
_PROBING = 0
_SLOTS_PER_ENTRY = 1.5
_STAMP = struct.Struct("<6sBB")
_STAMP_MAGIC = b"rscore"
_ARPA_STAMP = re.compile(r"# rescore format=(\d{1,9}) normalize=(\d{1,9})")
_ARPA_UNIGRAMS = re.compile(r"ngram\s+1\s*=\s*(\d{1,18})")
_MOST_PREAMBLE_LINES = 1000


@dataclass(frozen=True)
class NgramHeader:
    unigrams: int
    format_version: int = 0  # 0: another program wrote the file
    rules_version: int = 0
    counts: tuple[int, ...] = ()  # for each order, in a binary that `train ngram` wrote

    @property
    def form(self) -> TextForm:
        return TextForm(self.rules_version, in_pieces=self.format_version == 2)


def table_slots(entries: int) -> int:
    return max(entries + 1, int(np.float32(_SLOTS_PER_ENTRY) * np.float32(entries)))


def binary_header(counts: Sequence[int]) -> bytes:
    parameters = _PARAMETERS.pack(len(counts), _SLOTS_PER_ENTRY, _PROBING, 1, 0)
    header = _SANITY + parameters + struct.pack(f"<{len(counts)}Q", *counts)
    return header + bytes(-len(header) % 8)


def table_offsets(counts: Sequence[int]) -> list[int]:
    """The byte at which each order's table begins, and then the spellings."""
    vocabulary = len(binary_header(counts)) + 8 + 12 * table_slots(counts[0])
    middle = [16 * table_slots(count) for count in counts[1:-1]]
    sizes = [vocabulary, 8 * (counts[0] + 1), *middle, 12 * table_slots(counts[-1])]
    return list(itertools.accumulate(sizes))


def binary_stamp(form: TextForm) -> bytes:
    """It fills the spare unigram that KenLM keeps for a missing <unk>. Our models have one."""
    return _STAMP.pack(_STAMP_MAGIC, form.format_version, form.rules_version)


def arpa_comment(form: TextForm) -> str:
    """Verbatim models are plain ARPA: the standard is their format, and every tool reads it."""
    stamp = f"# rescore format={form.format_version} normalize={form.rules_version}\n"
    return "" if form == TextForm() else stamp


def read_binary_header(path: Path) -> NgramHeader:
    try:
        with path.open("rb") as file:
            file.seek(len(_SANITY))
            order, _, layout, _, _ = _PARAMETERS.unpack(file.read(_PARAMETERS.size))
            counts = struct.unpack(f"<{order}Q", file.read(8 * order))
            file.seek(table_offsets(counts)[1] - _STAMP.size)
            stamp = file.read(_STAMP.size)
    except (struct.error, IndexError, ValueError, OSError) as error:
        raise InputError("the n-gram model is truncated or damaged", path) from error
    if layout == _PROBING and len(stamp) == _STAMP.size and stamp.startswith(_STAMP_MAGIC):
        _, format_version, rules_version = _STAMP.unpack(stamp)
        return NgramHeader(counts[0], format_version, rules_version, counts if order > 1 else ())
    return NgramHeader(counts[0])


def read_arpa_header(path: Path) -> NgramHeader:
    format_version = rules_version = 0
    for _, line in itertools.islice(read_lines(path), _MOST_PREAMBLE_LINES):
        if stamp := _ARPA_STAMP.fullmatch(line):
            format_version, rules_version = int(stamp[1]), int(stamp[2])
        elif unigrams := _ARPA_UNIGRAMS.fullmatch(line):
            return NgramHeader(int(unigrams[1]), format_version, rules_version)
    raise InputError("this is no language model: expected ARPA, a KenLM binary or a network", path)
