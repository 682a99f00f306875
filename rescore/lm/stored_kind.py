"""What a safetensors file says that it is."""

import json
from pathlib import Path

from safetensors import SafetensorError, safe_open


def is_safetensors(head: bytes) -> bool:
    """Such a file begins with its header's length, in eight bytes, and then the header's JSON."""
    return head[4:9] == b"\0\0\0\0{"


def stored_kind(path: Path) -> object:
    """None for a damaged file, which its reader then describes."""
    try:
        with safe_open(path, framework="numpy") as file:
            return json.loads(file.metadata()["rescore"])["kind"]
    except (SafetensorError, ValueError, LookupError, TypeError, RecursionError):
        return None
