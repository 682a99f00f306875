"""Settings for the whole process, which only a command may change."""

import ctypes
import io
import logging
import os
import platform
import signal
import sys
import warnings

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
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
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


def prepare_training() -> None:
    import torch

    reuse_freed_memory()
    torch.set_flush_denormal(True)  # vanishing gradients would otherwise slow the arithmetic
    torch.backends.cuda.matmul.allow_tf32 = True
    # cuDNN copies the weights for each window, which weight dropout makes necessary anyway.
    warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous")
