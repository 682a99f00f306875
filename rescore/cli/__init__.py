"""The `rescore` command. It parses flags, calls `api`, and prints."""

import errno
from importlib import import_module
from typing import Any

import click

from rescore import __version__
from rescore.cli.command import prepare_process
from rescore.parallel.resources import IS_COMMAND
from rescore.utils.errors import InputError, UsageError

_COMMANDS = {
    "speech": ("run", "tune", "learn", "convert", "combine", "kaldi", "wer", "info", "demo"),
    "text": ("ppl", "mix", "sample", "classify", "neighbours"),
    "train": ("train", "convert-lm", "reproduce"),
}
_MODULES = {name: module for module, names in _COMMANDS.items() for name in names}


class _Commands(click.Group):
    """It imports a command when that is asked for, and turns our errors into messages."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # A misspelled name loads them all, so that click can suggest the nearest.
        for name in [cmd_name] if cmd_name in _MODULES else _MODULES:
            module = import_module(f"rescore.cli.{_MODULES[name]}")
            self.add_command(getattr(module, name.replace("-", "_")))
        return super().get_command(ctx, cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        before = IS_COMMAND.set(True)
        try:
            return super().invoke(ctx)
        except UsageError as error:
            raise click.UsageError(str(error)) from error
        except InputError as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException("there is not enough memory for this input") from error
        except OSError as error:
            if error.errno == errno.EPIPE:  # click ends quietly when the reader has gone
                raise
            raise click.ClickException(str(error)) from error
        finally:
            IS_COMMAND.reset(before)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="rescore")
def main() -> None:
    """Rescore a speech recogniser's output with better language models.

    Start with `rescore demo`.
    """
    prepare_process()
