"""Parameter types and options that several commands share."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from rescore.errors import InputError
from rescore.formats.registry import FORMAT_NAMES, format_name
from rescore.lm.names import is_device
from rescore.parallel.threads import limit_threads

Command = TypeVar("Command", bound=Callable[..., Any])

# The readers say what is wrong with a path, in the same words for every command.
PATH = click.Path(path_type=Path, readable=False, allow_dash=True)
COUNT = click.IntRange(min=1)


class Number(click.FloatRange):
    """click's floats let NaN and infinity through."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


class _Format(click.Choice[str]):
    """Our own formats are the choices that a shell completes. Plugins add others."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            return format_name(value)
        except InputError as error:
            self.fail(f"{error}.", param, ctx)


def device_name(text: str) -> str:
    if not is_device(text.lower()):
        raise click.BadParameter(f"{text} is not cpu, cuda or cuda:N.")
    return text.lower()


POSITIVE = Number(min=0, min_open=True)
SCALE = Number(0, 1000)
SIGNED = Number(-10_000, 10_000)
FORMAT = _Format(FORMAT_NAMES, case_sensitive=False)
UNIT = click.Choice(("word", "char"), case_sensitive=False)
FORMATS_EPILOG = f"Formats: {', '.join(FORMAT_NAMES)}."


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def given(**values: Any) -> dict[str, Any]:
    """The options that the user set, to lay over defaults."""
    return {name: value for name, value in values.items() if value is not None}


threads_option = click.option(
    "--threads",
    type=COUNT,
    expose_value=False,
    callback=lambda _context, _parameter, threads: limit_threads(threads) if threads else None,
    help="Threads for the networks.  [default: one for each core]",
)
verbatim_option = click.option(
    "--normalize/--verbatim",
    default=None,
    help="Read the text as raw prose, or score it just as it is.  [default: as suits the models]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")


def show(summary: dict[str, Any], lines: list[str], as_json: bool, *, err: bool = False) -> None:
    click.echo(json.dumps(summary, ensure_ascii=False) if as_json else "\n".join(lines), err=err)
