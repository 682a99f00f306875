"""The header of a KenLM binary, and the stamp and checksum that we leave in its spare bytes."""

import itertools
import mmap
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from zlib_ng import zlib_ng

from rescore.lm.model_file import BINARY_MAGIC, TextForm, verify_checksum
from rescore.utils.errors import InputError

FORMAT_VERSION = 3  # it stores the unit, which before was the version: 1 words, and 2 pieces
DAMAGED = "the n-gram model is truncated or damaged"
# It fills the padding after the counts, which KenLM leaves zero and never reads.
CHECKSUM = struct.Struct("<I")

_SANITY = struct.pack(
    "<56s3f3IQ", BINARY_MAGIC + b" format version 5\n", 0, 1, -0.5, 1, 0xFFFFFFFF, 0, 1
)
_PARAMETERS = struct.Struct("<B3xfIB3xI")  # order, slots per entry, layout, has words, version
_PROBING = 0
_SLOTS_PER_ENTRY = 1.5
_STAMP = struct.Struct("<6sBB")  # the magic, the version, and the rules with the bit of pieces
_STAMP_MAGIC, _IN_PIECES = b"rscore", 0x80


@dataclass(frozen=True)
class NgramHeader:
    """What an ARPA or binary file says of itself."""

    counts: tuple[int, ...]  # for each order
    format_version: int = 0  # 0: another program wrote the file
    form: TextForm = field(default_factory=TextForm)
    checksum: int = 0  # 0: it has none

    def verify(self, path: Path) -> None:
        """Refuses the binary at `path` if it has a checksum that does not match."""
        if self.checksum:
            start = len(binary_header(self.counts))
            verify_checksum(path, range(start, start + CHECKSUM.size), self.checksum)


def table_slots(entries: int) -> int:
    """How many slots KenLM gives a hash table of that many entries."""
    return max(entries + 1, int(np.float32(_SLOTS_PER_ENTRY) * np.float32(entries)))


def binary_header(counts: Sequence[int]) -> bytes:
    """The bytes of a probing binary that come before the checksum."""
    parameters = _PARAMETERS.pack(len(counts), _SLOTS_PER_ENTRY, _PROBING, 1, 0)
    return _SANITY + parameters + struct.pack(f"<{len(counts)}Q", *counts)


def table_offsets(counts: Sequence[int]) -> list[int]:
    """The byte at which each order's table begins, and then the spellings."""
    vocabulary = len(binary_header(counts)) + CHECKSUM.size + 8 + 12 * table_slots(counts[0])
    middle = [16 * table_slots(count) for count in counts[1:-1]]
    sizes = [vocabulary, 8 * (counts[0] + 1), *middle, 12 * table_slots(counts[-1])]
    return list(itertools.accumulate(sizes))


def binary_stamp(form: TextForm) -> bytes:
    """Our stamp. It fills the spare unigram that KenLM keeps for a model without `<unk>`."""
    rules_and_unit = form.rules_version | _IN_PIECES * form.in_pieces
    return _STAMP.pack(_STAMP_MAGIC, FORMAT_VERSION, rules_and_unit)


def read_binary_header(path: Path) -> NgramHeader:
    """Reads the header of any KenLM binary, with the stamp if it is ours."""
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
    _, version, rules_and_unit = _STAMP.unpack(stamp) if is_ours else (b"", 0, 0)
    form = stamped_form(version, rules_and_unit & ~_IN_PIECES, bool(rules_and_unit & _IN_PIECES))
    return NgramHeader(counts, version, form, checksum)


def stamped_form(version: int, rules_version: int, in_pieces: bool) -> TextForm:
    """What a stamp of any version says of the training text."""
    return TextForm(rules_version, in_pieces or version == 2)


def with_earlier_stamp(path: Path) -> mmap.mmap:
    """A binary of ours as it was before version 3, to compare with old digests. Little is read."""
    header = read_binary_header(path)
    with path.open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    form, end = header.form, table_offsets(header.counts)[1]
    stamp = _STAMP.pack(_STAMP_MAGIC, 1 + form.in_pieces, form.rules_version)
    # A CRC is linear, so the change of the stamp's is carried over the bytes that follow it.
    change = zlib_ng.crc32(content[end - _STAMP.size : end]) ^ zlib_ng.crc32(stamp)
    checksum = zlib_ng.crc32_combine(change, header.checksum, len(content) - end)
    content[end - _STAMP.size : end] = stamp
    CHECKSUM.pack_into(content, len(binary_header(header.counts)), checksum)
    return content
