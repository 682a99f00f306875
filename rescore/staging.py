"""Hidden folders in which outputs are made. A lock tells a live run's from a killed one's."""

import itertools
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

_NO_LOCK = (OSError, NotImplementedError)  # it is held, or this file system has no locks


@contextmanager
def staging(target: Path) -> Iterator[Path]:
    """An empty folder beside `target`. Those that killed runs made for it are cleared."""
    # The names follow from the target's, so that a folder is not listed for each of its files.
    digest = zlib.crc32(os.fsencode(target.name))
    folders = (target.parent / f".partial-{digest:08x}-{n}" for n in itertools.count())
    own, lock = next((folder, lock) for folder in folders if (lock := _claim(folder)))
    try:
        for other in itertools.takewhile(Path.exists, folders):
            _clear_if_abandoned(other)
        (own / "new").mkdir()
        yield own / "new"
    finally:
        _clear(own)
        lock.release()


def _claim(folder: Path) -> BaseFileLock | None:
    _clear_if_abandoned(folder)
    lock = FileLock(folder / "lock", timeout=0)
    try:
        folder.mkdir(0o700)
    except FileExistsError:
        return None
    try:
        lock.acquire()
    except (Timeout, FileNotFoundError):  # another run has just taken it for abandoned
        return None
    except _NO_LOCK:  # then no other run can lock it either
        pass
    return lock


def _clear_if_abandoned(folder: Path) -> None:
    if folder.is_dir() and not folder.is_symlink():
        with suppress(*_NO_LOCK), FileLock(folder / "lock", timeout=0):
            _clear(folder)


def _clear(folder: Path) -> None:
    shutil.rmtree(folder / "new", ignore_errors=True)
    with suppress(OSError):
        (folder / "lock").unlink(missing_ok=True)
        folder.rmdir()
