"""The `rescore` command. Each subcommand imports its machinery when it runs, so help is instant."""

import errno
from typing import Any

import click

from rescore import __version__
from rescore.cli.convert import convert
from rescore.cli.demo import demo
from rescore.cli.kaldi import kaldi
from rescore.cli.mix import mix
from rescore.cli.ppl import ppl
from rescore.cli.process import prepare_process
from rescore.cli.run import run
from rescore.cli.train import train
from rescore.cli.tune import tune
from rescore.cli.wer import wer
from rescore.errors import InputError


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
    commands=[demo, run, tune, wer, ppl, train, mix, convert, kaldi],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__, prog_name="rescore")
def main() -> None:
    """Rescore a speech recogniser's output with better language models.

    Start with `rescore demo`.
    """
    prepare_process()
