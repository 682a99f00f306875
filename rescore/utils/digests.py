"""Digests by which a value or a file is known again. They are stored, so none may change."""

import hashlib
import json
from pathlib import Path
from typing import BinaryIO

from zlib_ng import zlib_ng

_BLOCK = 1 << 20


def json_digest(value: object) -> str:
    """The SHA-256 of a value's JSON, in hexadecimal."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def file_digest(path: Path) -> str:
    """The SHA-256 of a file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def crc32_of_rest(file: BinaryIO, so_far: int = 0) -> int:
    """The CRC-32 of what is left to read, going on from that of any earlier bytes."""
    while block := file.read(_BLOCK):
        so_far = zlib_ng.crc32(block, so_far)
    return so_far
