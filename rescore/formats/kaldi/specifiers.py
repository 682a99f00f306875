"""Kaldi's names for tables, such as `ark,t:-` and `ark:gunzip -c lat.1.gz|`.

These come from the command line, so a command in one is the user's own, and is run.
"""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rescore.utils.errors import InputError
from rescore.utils.reading import errors_naming
from rescore.utils.scratch import scratch_folder

_SPECIFIER = re.compile(
    r"((?:(?:ark|scp|n?[tbopsf]|n?cs|bg),)*(?:ark|scp)(?:,(?:ark|scp|n?[tbopsf]|n?cs|bg))*):(.+)",
    re.DOTALL,
)


@dataclass(frozen=True)
class Specifier:
    """An rspecifier or a wspecifier: its flags, and the file or command after the colon."""

    flags: frozenset[str]
    target: str

    @classmethod
    def parse(cls, name: str) -> "Specifier | None":
        """The specifier, or None for a plain name. A file that exists is always a file."""
        match = _SPECIFIER.fullmatch(name)
        if not match or os.path.lexists(name):
            return None
        return cls(frozenset(match[1].split(",")), match[2].strip())

    @property
    def script(self) -> Path | None:
        """The scp file of `ark,scp:ARCHIVE,SCRIPT`."""
        if "scp" not in self.flags:
            return None
        archive, _, script = self.target.partition(",")
        if "ark" not in self.flags or not script or archive == "-" or archive.startswith("|"):
            raise InputError(
                "an scp file is written beside an archive, as ark,scp:FILE.ark,FILE.scp"
            )
        return Path(script)

    @property
    def output(self) -> Path | None:
        """The archive to write; None if it goes to a command."""
        if self.target.startswith("|"):
            return None
        return Path(self.target.partition(",")[0] if self.script else self.target)

    @contextmanager
    def for_reading(self) -> Iterator[Path]:
        """Gives the file to read. A command is run first, and its output kept in one."""
        if not self.target.endswith("|"):
            yield Path(self.target)
            return
        with scratch_folder() as folder, errors_naming(Path(self.target), copy := folder / "pipe"):
            with copy.open("wb") as file:
                _run(self.target.removesuffix("|"), stdout=file)
            yield copy

    @contextmanager
    def for_writing(self) -> Iterator[Path]:
        """Gives the file to write. A command is run afterwards, with that as its input."""
        if self.output:
            yield self.output
            return
        with scratch_folder() as folder:
            yield (archive := folder / "archive")
            with archive.open("rb") as file:
                _run(self.target.removeprefix("|"), stdin=file)


def _run(command: str, **streams: Any) -> None:
    if status := subprocess.run(
        ["bash", "-o", "pipefail", "-c", command], check=False, **streams
    ).returncode:
        raise InputError(f"`{command.strip()}` failed with exit status {status}")
