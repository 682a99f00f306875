"""Files and folders that appear whole or not at all.

They are made in a hidden folder. A lock tells a live run's folder from a killed one's.
"""

import io
import itertools
import logging
import os
import shutil
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TextIO

from filelock import BaseFileLock, FileLock, Timeout
from xopen import xopen

from rescore.utils.errors import InputError, reporting_scratch_faults, reporting_write_faults
from rescore.utils.reading import STANDARD_STREAM

logger = logging.getLogger(__name__)

_POLL = 0.2  # seconds
_NO_LOCK = (OSError, NotImplementedError)  # it is held, or this file system has no locks


@contextmanager
def write_text(path: Path) -> Iterator[TextIO]:
    """Opens a UTF-8 file to write, as `write_bytes` does."""
    with write_bytes(path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8", newline="\n")
        try:
            yield text
        finally:
            text.detach()


@contextmanager
def write_bytes(path: Path, *, compress: bool = True) -> Iterator[BinaryIO]:
    """Opens a file to write, which appears only if the block ends without an error.

    It is compressed if its name says so. `-` is standard output.
    """
    check_writable(path)
    if not is_stream(path):
        with (
            _replacing(path) as temporary,
            xopen(temporary, "wb", threads=0) if compress else temporary.open("wb") as file,
        ):
            yield file
        return
    # A pipe cannot be replaced, but it can be kept waiting until the output is whole.
    with reporting_scratch_faults(), tempfile.TemporaryFile() as whole:
        yield whole
        whole.seek(0)
        with reporting_write_faults(path):
            if path == STANDARD_STREAM:
                shutil.copyfileobj(whole, sys.stdout.buffer)
                sys.stdout.buffer.flush()
            else:
                with path.open("ab") as stream:
                    shutil.copyfileobj(whole, stream)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """An empty folder to fill, which becomes `path` if the block ends without an error."""
    check_new_folder(path)
    with _replacing(path) as temporary:
        temporary.mkdir()
        yield temporary


@contextmanager
def adding_to(path: Path) -> Iterator[Path]:
    """An empty folder to fill, whose files join the folder `path` if the block ends without an
    error. None replaces a file that is there."""
    if not path.is_dir():
        with atomic_folder(path) as folder:
            yield folder
        return
    with reporting_write_faults(path), staging(path / "new") as folder:
        yield folder
        for file in (files := sorted(folder.iterdir())):
            check_new_file(path / file.name)
        for file in files:
            file.rename(path / file.name)


def check_new_file(path: Path) -> None:
    """Refuses a file that exists, in a folder that is added to, or one that cannot be written."""
    if os.path.lexists(path):
        raise InputError("this exists already, and may hold your corrections; move it", path)
    _check_parent(path)


def check_writable(path: Path) -> None:
    """Refuses a path that cannot be written, so that a long job fails before it starts."""
    if path.is_dir():
        raise InputError("this is a folder; give the name of a file to write", path)
    if not is_stream(path):
        _check_parent(path)


def check_new_folder(path: Path) -> None:
    """Refuses a path that is neither an empty folder nor one that can be made."""
    if path == STANDARD_STREAM:
        raise InputError("this format is a folder of files; name the folder with -o")
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise InputError("this exists already; name a new or empty folder", path)
    _check_parent(path)


def _check_parent(path: Path) -> None:
    folder = (Path(os.path.realpath(path)) if path.is_symlink() else path).parent
    if not folder.is_dir():
        raise InputError(f"the folder {folder} does not exist", path)
    if not os.access(folder, os.W_OK):
        raise InputError("there is no permission to write here", path)


def is_stream(path: Path) -> bool:
    """Whether the path is standard output, a pipe or a device, which cannot be replaced."""
    is_descriptor = path.as_posix().startswith(("/dev/std", "/dev/fd/"))
    return path == STANDARD_STREAM or is_descriptor or (path.exists() and not path.is_file())


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A temporary name, which becomes `path` if the block ends without an error."""
    target = path.resolve()
    with reporting_write_faults(path), staging(target) as folder:
        yield (temporary := folder / (path.name or target.name))
        replace_keeping_mode(temporary, target)


def replace_keeping_mode(new: Path, old: Path) -> None:
    """Renames `new` over `old`, and keeps the group and mode that `old` had."""
    if old.exists():
        with suppress(OSError):  # the group may not be one of this user's
            shutil.chown(new, group=old.stat().st_gid)
        with suppress(OSError):  # some file systems have no modes
            shutil.copymode(old, new)
    new.replace(old)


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


@contextmanager
def locked(target: Path) -> Iterator[None]:
    """Waits for any other process that is in such a block for `target`, to read and rewrite it."""
    target = target.resolve()
    folder = target.parent / f".locked-{zlib.crc32(os.fsencode(target.name)):08x}"
    with reporting_write_faults(target):
        if not (lock := _claim(folder)):
            logger.info("waiting for another run to finish %s; it holds %s", target.name, folder)
        while not (lock := lock or _claim(folder)):
            time.sleep(_POLL)
    try:
        yield
    finally:
        _clear(folder)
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
