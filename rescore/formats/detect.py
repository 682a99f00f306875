"""Telling an input's format, by showing its first bytes to each format in turn."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rescore import plugins
from rescore.formats.registry import FORMAT_NAMES, load_format
from rescore.reading import content_suffix, open_bytes

NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+|inf|nan)(?:e[-+]?\d+)?"
_HEAD = 1 << 16


@dataclass(frozen=True)
class Sample:
    """The start of a file, decompressed."""

    path: Path
    head: bytes

    @cached_property
    def suffix(self) -> str:
        return content_suffix(self.path)

    @cached_property
    def text(self) -> str:
        return self.head.decode("utf-8-sig", errors="replace")

    @cached_property
    def is_json(self) -> bool:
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
        """For formats of plain lines, so JSON is not believed whatever its name."""
        return self.suffix in suffixes and not self.is_json

    def has_key(self, pattern: str) -> bool:
        return self.is_json and bool(re.search(rf'"(?:{pattern})"\s*:', self.text))

    def starts_with(self, pattern: str) -> bool:
        return bool(self.lines and re.match(pattern, self.lines[0]))

    def mostly(self, pattern: str) -> bool:
        """Most lines decide, so that a bad line is reported as one."""
        return 2 * sum(bool(re.fullmatch(pattern, line)) for line in self.lines) > len(self.lines)


def read_head(path: Path) -> bytes:
    with open_bytes(path) as file:
        return file.read(_HEAD)


def is_json(head: bytes) -> bool:
    return bool(re.match(rb'(?:\xef\xbb\xbf)?\s*(?:\{\s*["}]|\[\s*[\[{\]])', head))


def detect_format(path: Path) -> str:
    suffix = path.suffix.lower().lstrip(".")
    if suffix and suffix not in FORMAT_NAMES and suffix in plugins.installed(plugins.FORMATS):
        return suffix
    sample = Sample(path, read_head(path))
    for name in FORMAT_NAMES:
        if (recognises := load_format(name).recognises) and recognises(sample):
            return name
    return "jsonl" if sample.is_json else "text"


def detect_folder(path: Path) -> str | None:
    """None for a folder whose files are each an input."""
    return next((name for name in FORMAT_NAMES if load_format(name).recognises_folder(path)), None)
