"""Files that are slow to make, kept between runs in a private folder of the user's.

An entry is named for its key and its checksum, and never changes. A run gets its own link or copy,
so entries can go at any time, and no lock is needed. A fault here only means that the file is made
again.
"""

import logging
import os
import re
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path

import platformdirs

from rescore.utils.digests import crc32_of_rest

logger = logging.getLogger(__name__)

VARIABLE = "RESCORE_CACHE"
MOST_BYTES = 5 * 10**9
MOST_DAYS_UNUSED = 30

_OFF = ("off", "0", "no", "none", "false")
_ENTRY = re.compile(r"[0-9a-f]{64}\.(?:[0-9a-f]{8}|[0-9a-f]{32}\.partial)")


class Cache:
    """One folder of entries. Their keys are SHA-256 digests in hexadecimal."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @classmethod
    def of(cls, name: str) -> "Cache | None":
        """The user's cache of that name, unless caches are switched off. It makes no folder yet."""
        if (chosen := os.environ.get(VARIABLE, "").strip()).lower() in _OFF:
            return None
        root = os.path.expanduser(chosen) or platformdirs.user_cache_dir("rescore", appauthor=False)  # noqa: PTH111 (it never raises)
        return cls(Path(root, name))

    def fetch(self, key: str, path: Path) -> bool:
        """Puts the entry at `path`, if there is one and it is whole. A damaged one is removed."""
        with suppress(OSError):
            self._check_private()
            for entry in self._folder.glob(f"{key}.????????"):
                _link_or_copy(entry, path)
                if entry.suffix == _checksum(path):
                    with suppress(OSError):  # a folder that is read-only still serves
                        os.utime(entry)
                        self._make_room(0)
                    return True
                path.unlink()
                entry.unlink()
        path.unlink(missing_ok=True)
        return False

    def store(self, key: str, path: Path) -> None:
        """Keeps the file, which must not change afterwards."""
        partial = self._folder / f"{key}.{uuid.uuid4().hex}.partial"
        try:
            if (size := path.stat().st_size) > MOST_BYTES:
                raise OSError(f"it is over {MOST_BYTES // 10**9} GB")
            self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._folder.mkdir(0o700, exist_ok=True)
            self._check_private()
            self._make_room(size)
            _link_or_copy(path, partial)
            partial.chmod(0o600)
            partial.replace(self._folder / f"{key}{_checksum(path)}")
        except OSError as error:
            reason = error.strerror or error
            logger.info(
                "%s is not kept in %s for the next run: %s", path.name, self._folder, reason
            )
        finally:
            with suppress(OSError):
                partial.unlink()

    def _check_private(self) -> None:
        status = self._folder.stat()
        if hasattr(os, "geteuid"):  # on Windows, the user's own folders are private
            if status.st_uid != os.geteuid():
                raise PermissionError("the folder is another user's")
            if status.st_mode & 0o077:
                self._folder.chmod(status.st_mode & 0o700)

    def _make_room(self, size: int) -> None:
        """Removes the entries that have been unused longest. Files of other names stay."""
        entries = []
        for entry in self._folder.iterdir():
            with suppress(FileNotFoundError):  # another run has removed it
                if _ENTRY.fullmatch(entry.name):
                    entries.append(((status := entry.stat()).st_mtime, status.st_size, entry))
        oldest = time.time() - MOST_DAYS_UNUSED * 24 * 3600
        for used, entry_size, entry in sorted(entries, reverse=True):
            if used >= oldest and size + entry_size <= MOST_BYTES:
                size += entry_size
            else:
                with suppress(OSError):
                    entry.unlink()


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # they are on different file systems, or one has no links
        shutil.copyfile(source, target)


def _checksum(path: Path) -> str:
    """Its CRC-32, as a suffix."""
    with path.open("rb") as file:
        return f".{crc32_of_rest(file):08x}"
