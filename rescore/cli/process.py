"""Settings for the whole process, which only a command may change."""

import ctypes
import io
import logging
import os
import platform
import signal
import sys

import click

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        click.echo(prefix + record.getMessage(), file=sys.stderr)


def prepare_process() -> None:
    logger = logging.getLogger("rescore")
    logger.handlers = [_StandardError()]
    logger.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    # Leaving through an exception removes temporary files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def limit_threads(threads: int | None) -> None:
    """torch reads these when it is imported, which a run without a network never does."""
    if threads is not None:
        os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)


def reuse_freed_memory() -> None:
    """glibc hands each step's matrices back to the kernel, and page faults then slow the next."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)
