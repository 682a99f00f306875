"""What a model file says that it is."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from rescore.lm.ngram.header import BINARY_MAGIC
from rescore.utils.errors import InputError

CONTROLLABLE = "controllable model"


def is_safetensors(head: bytes) -> bool:
    """Such a file begins with its header's length, in eight bytes, and then the header's JSON."""
    return head[4:9] == b"\0\0\0\0{"


def stored_kind(path: Path) -> object:
    """None for a damaged file, which its reader then describes."""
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
    return "crc32" in _header(path)


def _header(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, framework="numpy") as file:
            return dict(json.loads(file.metadata()["rescore"]))
    except (OSError, SafetensorError, ValueError, LookupError, TypeError, RecursionError):
        return {}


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
