"""The `rescore` command. Each subcommand imports its machinery when it runs, so help is instant."""

import errno
from collections import UserDict
from importlib import import_module
from typing import Any

import click

from rescore import __version__
from rescore.cli.process import prepare_process
from rescore.errors import InputError

_NAMES = (
    "classify",
    "convert",
    "demo",
    "info",
    "kaldi",
    "mix",
    "neighbours",
    "ppl",
    "reproduce",
    "run",
    "sample",
    "train",
    "tune",
    "wer",
)


class _ImportedWhenAsked(UserDict[str, Any]):
    def __getitem__(self, name: str) -> Any:
        return getattr(import_module(self.data[name]), name)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException("there is not enough memory for this input") from error
        except OSError as error:
            if error.errno == errno.EPIPE:  # click ends quietly when the reader has gone
                raise
            raise click.ClickException(str(error)) from error


@click.group(
    cls=_Commands,
    commands=_ImportedWhenAsked({name: f"rescore.cli.{name}" for name in _NAMES}),
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__, prog_name="rescore")
def main() -> None:
    """Rescore a speech recogniser's output with better language models.

    Start with `rescore demo`.
    """
    prepare_process()
