"""The `rescore` command. It parses flags, calls `api`, and prints."""

import errno
from typing import Any

import click

from rescore import __version__
from rescore.cli import speech, text, train
from rescore.cli.command import prepare_process
from rescore.parallel.resources import IS_COMMAND
from rescore.utils.errors import InputError, UsageError


class _Commands(click.Group):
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


@click.group(
    cls=_Commands,
    commands=[
        *(speech.run, speech.tune, speech.learn),
        *(speech.convert, speech.kaldi, speech.wer, speech.info),
        *(speech.demo, text.ppl, text.mix, text.sample, text.classify, text.neighbours),
        *(speech.combine, train.train, train.convert_lm, train.reproduce),
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="rescore")
def main() -> None:
    """Rescore a speech recogniser's output with better language models.

    Start with `rescore demo`.
    """
    prepare_process()
