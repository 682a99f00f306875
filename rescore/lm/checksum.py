"""The CRC-32 of a model file that holds its own checksum."""

import zlib
from pathlib import Path

from rescore.errors import InputError

_BLOCK = 1 << 20


def verify_checksum(path: Path, field: range, expected: int) -> None:
    """The sum covers every byte but those of the `field` that stores it."""
    with path.open("rb") as file:
        found = zlib.crc32(file.read(field.start))
        file.seek(field.stop)
        while block := file.read(_BLOCK):
            found = zlib.crc32(block, found)
    if found != expected:
        raise InputError("the file is truncated or damaged: its checksum does not match", path)
