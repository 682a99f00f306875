"""Model files: telling their kind, and reading and writing those of arrays.

Files of arrays are safetensors, so opening one never runs code. Each has a JSON header with its
kind, version and checksum.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open
from zlib_ng import zlib_ng

from rescore.utils.digests import crc32_of_rest
from rescore.utils.errors import InputError
from rescore.utils.writing import write_bytes

BINARY_MAGIC = b"mmap lm http://kheafield.com/code"  # of KenLM's binaries, and so of ours
CONTROLLABLE = "controllable model"


# It opens our header, which is a JSON string within the file's own.
_CHECKSUM = re.compile(rb'"rescore":"\{\\"crc32\\": \\"([0-9a-f]{8})')
_CHECKSUM_WITHIN = 128  # bytes of the file's start


@dataclass(frozen=True)
class TextForm:
    """How a model's training text was prepared, and so how words must be given to it."""

    rules_version: int = 0  # of `--normalize`, or 0
    in_pieces: bool = False
    is_reversed: bool = False


@dataclass(frozen=True)
class ArrayFile:
    """One kind of safetensors file, with the newest version of that kind."""

    kind: str
    version: int  # which is written; this and any older one is read

    framework: ClassVar[str] = "numpy"

    def write(self, path: Path, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
        """Writes the arrays and a header, to which it adds the kind, version and checksum."""
        stored = {"crc32": "0" * 8, "kind": self.kind, "version": self.version, **header}
        packed = memoryview(self._packed(arrays, {"rescore": json.dumps(stored)}))
        field = _CHECKSUM.search(packed)
        assert field
        before, after = packed[: field.start(1)], packed[field.end(1) :]
        with write_bytes(path, compress=False) as file:
            file.writelines([before, b"%08x" % zlib_ng.crc32(after, zlib_ng.crc32(before)), after])

    @contextmanager
    def read(self, path: Path) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
        """The header and the arrays. A misfit met inside the block is reported as damage."""
        try:
            verify_arrays(path)
            with safe_open(path, framework=self.framework) as file:
                header = json.loads((file.metadata() or {}).get("rescore", "{}"))
                if header.get("kind") != self.kind:
                    raise InputError(f"this is not a rescore {self.kind}", path)
                if header["version"] > self.version:
                    raise InputError(f"this {self.kind} needs a newer release of rescore", path)
                names = file.keys()
                arrays = {name: file.get_tensor(name) for name in names}
            yield header, arrays
        except OSError as error:
            raise InputError(error.strerror or str(error), path) from error
        except (
            SafetensorError,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            OverflowError,
            RuntimeError,
        ) as error:
            reason = " ".join(str(error).split())[:200]
            raise InputError(f"the {self.kind} is truncated or damaged ({reason})", path) from error

    def _packed(self, arrays: Mapping[str, Any], metadata: dict[str, str]) -> bytes:
        packed = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        return safetensors.numpy.save(packed, metadata)


def verify_arrays(path: Path) -> bool:
    """Refuses a file of arrays whose checksum is wrong. Returns whether it has one."""
    with path.open("rb") as file:
        field = _CHECKSUM.search(file.read(_CHECKSUM_WITHIN))
    if field:
        verify_checksum(path, range(*field.span(1)), int(field[1], 16))
    return bool(field)


def verify_checksum(path: Path, field: range, expected: int) -> None:
    """Refuses a file unless `expected` is the CRC-32 of all its bytes outside `field`."""
    with path.open("rb") as file:
        found = zlib_ng.crc32(file.read(field.start))
        file.seek(field.stop)
        found = crc32_of_rest(file, found)
    if found != expected:
        raise InputError("the file is truncated or damaged: its checksum does not match", path)


def read_magic(path: Path) -> bytes:
    """The first bytes of a model file, as they are stored."""
    if path.is_fifo():
        raise InputError("a model must be a file, not a pipe; it may be compressed ARPA", path)
    try:
        with path.open("rb") as file:
            return file.read(len(BINARY_MAGIC))
    except OSError as error:
        prefix, colon, _ = path.name.partition(":")
        advice = f", and no installed plugin is named {prefix}" if colon else ""
        raise InputError(f"{error.strerror or error}{advice}", path) from error


def is_safetensors(head: bytes) -> bool:
    """Whether a file begins as safetensors do: a length in eight bytes, and then JSON."""
    return head[4:9] == b"\0\0\0\0{"


def stored_kind(path: Path) -> object:
    """The kind that a file of arrays says it is. None if it is damaged, or no such file."""
    return _header(path).get("kind")


def stored_rules(path: Path) -> int:
    """The version of the `--normalize` rules of a network, or of its checkpoint. 0 if it has none.

    A checkpoint names only those after version 1.
    """
    if not (header := _header(path)):
        return 0
    settings = header.get("settings", header)
    version = settings.get("rules_version", 1) if isinstance(settings, dict) else 0
    return version if type(version) is int else 0


def has_checksum(path: Path) -> bool:
    """Whether a file of arrays was written with a checksum. It is not verified."""
    return "crc32" in _header(path)


def _header(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, framework="numpy") as file:
            return dict(json.loads(file.metadata()["rescore"]))
    except (OSError, SafetensorError, ValueError, LookupError, TypeError, RecursionError):
        return {}
