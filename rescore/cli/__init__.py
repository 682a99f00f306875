"""The `rescore` command. Each subcommand imports its machinery when it runs, so help is instant."""

import errno
from importlib import import_module
from typing import Any

import click

from rescore import __version__
from rescore.cli.process import prepare_process
from rescore.errors import InputError

# The command NAME is `rescore.cli.NAME.NAME`.
COMMANDS = (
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


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"rescore.cli.{cmd_name}"), cmd_name)
        return command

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
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__, prog_name="rescore")
def main() -> None:
    """Rescore a speech recogniser's output with better language models.

    Start with `rescore demo`.
    """
    prepare_process()
