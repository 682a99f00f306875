"""What every command shares: flags from a class of options, printing, and process settings."""

import atexit
import gc
import io
import json
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterable
from typing import Any

import click

from rescore.api.options.common import given, parameters
from rescore.parallel.resources import reuse_freed_memory
from rescore.utils.scratch import hide_scratch

Keywords = dict[str, Any]


def command(
    options: Any, *, has_json: bool = True, **attributes: Any
) -> Callable[[Callable[[Keywords], None]], click.Command]:
    """Makes a click command from a class of options.

    The function gets the flags that were typed, as the keywords of its `api` function.
    """

    def decorate(function: Callable[[Keywords], None]) -> click.Command:
        def callback(**_: Any) -> None:
            keywords = given(click.get_current_context())
            keywords.pop("as_json", None)
            function(keywords)

        flag = click.Option(["--json", "as_json"], is_flag=True, help="Print the summary as JSON.")
        return click.Command(
            function.__name__.replace("_", "-"),
            callback=callback,
            params=parameters(options) + [flag] * has_json,
            help=function.__doc__,
            **attributes,
        )

    return decorate


def wants_json() -> bool:
    """Whether the running command was given `--json`."""
    return bool(click.get_current_context().params["as_json"])


def show(summary: dict[str, Any], lines: Iterable[str], *, err: bool = False) -> None:
    """Prints a summary, as JSON or as its lines. With `err`, it goes to standard error."""
    text = json.dumps(summary, ensure_ascii=False) if wants_json() else "\n".join(lines)
    click.echo(text, err=err)


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        click.echo(prefix + record.getMessage(), file=sys.stderr)


def _leave(number: int, _: object) -> None:
    """An exception removes temporary files, and a parent's SIGTERM must not cut that short."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def prepare_process() -> None:
    """Sets up logging, signals and garbage collection, as only a command may."""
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
