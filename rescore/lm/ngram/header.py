"""The header of a KenLM binary, and the stamp and checksum that we leave in its spare bytes."""

import itertools
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rescore.lm.model_file import BINARY_MAGIC, TextForm, verify_checksum
from rescore.utils.errors import InputError

FORMAT_VERSION = 2  # the number also gives the unit: 1 is a model of words, and 2 one of pieces
DAMAGED = "the n-gram model is truncated or damaged"
# It fills the padding after the counts, which KenLM leaves zero and never reads.
CHECKSUM = struct.Struct("<I")

_SANITY = struct.pack(
    "<56s3f3IQ", BINARY_MAGIC + b" format version 5\n", 0, 1, -0.5, 1, 0xFFFFFFFF, 0, 1
)
_PARAMETERS = struct.Struct("<B3xfIB3xI")  # order, slots per entry, layout, has words, version
_PROBING = 0
_SLOTS_PER_ENTRY = 1.5
_STAMP = struct.Struct("<6sBB")
_STAMP_MAGIC = b"rscore"


@dataclass(frozen=True)
class NgramHeader:
    counts: tuple[int, ...]  # for each order
    format_version: int = 0  # 0: another program wrote the file
    rules_version: int = 0
    checksum: int = 0  # 0: it has none

    @property
    def form(self) -> TextForm:
        return TextForm(self.rules_version, in_pieces=self.format_version == 2)

    def verify(self, path: Path) -> None:
        if self.checksum:
            start = len(binary_header(self.counts))
            verify_checksum(path, range(start, start + CHECKSUM.size), self.checksum)


def table_slots(entries: int) -> int:
    return max(entries + 1, int(np.float32(_SLOTS_PER_ENTRY) * np.float32(entries)))


def binary_header(counts: Sequence[int]) -> bytes:
    """All that comes before the checksum."""
    parameters = _PARAMETERS.pack(len(counts), _SLOTS_PER_ENTRY, _PROBING, 1, 0)
    return _SANITY + parameters + struct.pack(f"<{len(counts)}Q", *counts)


def table_offsets(counts: Sequence[int]) -> list[int]:
    """The byte at which each order's table begins, and then the spellings."""
    vocabulary = len(binary_header(counts)) + CHECKSUM.size + 8 + 12 * table_slots(counts[0])
    middle = [16 * table_slots(count) for count in counts[1:-1]]
    sizes = [vocabulary, 8 * (counts[0] + 1), *middle, 12 * table_slots(counts[-1])]
    return list(itertools.accumulate(sizes))


def format_version(form: TextForm) -> int:
    """The number by which a stamp tells a model of pieces from one of words."""
    return 2 if form.in_pieces else 1


def binary_stamp(form: TextForm) -> bytes:
    """It fills the spare unigram that KenLM keeps for a missing <unk>. Our models have one."""
    return _STAMP.pack(_STAMP_MAGIC, format_version(form), form.rules_version)


def read_binary_header(path: Path) -> NgramHeader:
    try:
        with path.open("rb") as file:
            file.seek(len(_SANITY))
            order, _, layout, _, _ = _PARAMETERS.unpack(file.read(_PARAMETERS.size))
            counts = struct.unpack(f"<{order}Q", file.read(8 * order))
            (checksum,) = CHECKSUM.unpack(file.read(CHECKSUM.size))
            file.seek(table_offsets(counts)[1] - _STAMP.size)
            stamp = file.read(_STAMP.size)
    except (struct.error, IndexError, ValueError, OSError) as error:
        raise InputError(DAMAGED, path) from error
    is_ours = order > 1 and layout == _PROBING and stamp[:-2] == _STAMP_MAGIC
    _, version, rules_version = _STAMP.unpack(stamp) if is_ours else (b"", 0, 0)
    return NgramHeader(counts, version, rules_version, checksum)
