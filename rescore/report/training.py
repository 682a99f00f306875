"""The progress of a training run: a bar on a terminal, plain lines in a log."""

import logging
import time
from collections.abc import Iterable
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as ProgressBar

from rescore.parallel.resources import IS_COMMAND
from rescore.train.neural.trainer import Progress

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30


def follow_training(updates: Iterable[Progress]) -> None:
    """Runs training to its end by reading its updates, and shows them."""
    console = Console(stderr=True)
    has_bar = console.is_terminal and IS_COMMAND.get()
    columns = BarColumn(10), TextColumn("{task.description}")
    logged = time.monotonic()
    with ProgressBar(*columns, console=console, transient=True, disable=not has_bar) as bar:
        task = bar.add_task("starting", total=1)
        for update in updates:
            line = _describe(update)
            bar.update(task, completed=update.epoch / update.epochs, description=line)
            is_due = not has_bar and time.monotonic() - logged >= _SECONDS_BETWEEN_LINES
            if update.has_validated or is_due:
                logger.info(line)
                logged = time.monotonic()


def _describe(update: Progress) -> str:
    valid = "-" if update.validation_perplexity is None else f"{update.validation_perplexity:.1f}"
    radius = "" if update.spectral_radius is None else f"radius {update.spectral_radius:.2f}  "
    return (
        f"epoch {update.epoch:.2f}/{update.epochs}  {update.words_per_second:,.0f} words/s  "
        f"{timedelta(seconds=round(update.seconds_left))} left  "
        f"gradient {update.gradient_norm:.2f}  {radius}"
        f"perplexity: train {update.training_perplexity:.1f}, valid {valid}"
    )
