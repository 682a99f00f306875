"""Settings for the whole process, which only a command may change."""

import atexit
import gc
import io
import logging
import os
import signal
import sys

import click

from rescore.parallel.memory import reuse_freed_memory
from rescore.scratch import hide_scratch


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        click.echo(prefix + record.getMessage(), file=sys.stderr)


def _leave(number: int, _: object) -> None:
    """An exception removes temporary files, and a parent's SIGTERM must not cut that short."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def prepare_process() -> None:
    logger = logging.getLogger("rescore")
    logger.handlers = [_StandardError()]
    logger.handlers[0].addFilter(hide_scratch)
    logger.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    signal.signal(signal.SIGTERM, _leave)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _leave)
    reuse_freed_memory()
    gc.set_threshold(10_000, 50)  # or collecting is a sixth of the time to import torch and numba
    atexit.register(gc.freeze)  # a last collection of torch's and numba's objects is slow
