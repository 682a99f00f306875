"""The audio of a run: its recogniser, loaded before the workers start, and a progress bar."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rescore.batch.blocks import Block
from rescore.config import Config
from rescore.decode.audio import recogniser_for, seconds_done, source_for
from rescore.formats.audio import AudioUtterance
from rescore.formats.collection import Collection
from rescore.lm.names import Pretrained
from rescore.parallel.executor import Layout
from rescore.parallel.pool import may_fork
from rescore.parallel.resources import IS_COMMAND, limited_threads


def with_recogniser(config: Config, collection: Collection) -> Config:
    """The config, naming the default recogniser of the first recording if it names none."""
    if config.asr:
        return config
    first = collection[min(collection.seconds)]
    assert isinstance(first, AudioUtterance)
    return config.overridden({"asr": Pretrained(source_for(first, config)), "asr_is_default": True})


def share_recogniser(
    collection: Collection, blocks: list[Block], config: Config, layout: Layout
) -> None:
    """Loads the recogniser now if workers will be forked, so that they share one copy."""
    if (seconds := _seconds(collection, blocks)) and layout.workers > 1 and may_fork(layout):
        first = collection[min(seconds)]
        assert isinstance(first, AudioUtterance)
        with limited_threads(layout.leader_threads):
            recogniser_for(first, config)


@contextmanager
def progress_bar(collection: Collection, blocks: list[Block]) -> Iterator[Callable[[int], None]]:
    """Shows a bar if this is a command on a terminal.

    It yields a function to call with the index of each finished utterance, since workers that were
    not forked show no other progress.
    """
    seconds, finished = _seconds(collection, blocks), list[float]()
    if not (seconds and IS_COMMAND.get() and sys.stderr.isatty()):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.live import Live
    from rich.progress import Progress

    bar, before = Progress(), seconds_done.value
    task = bar.add_task("transcribing", total=sum(seconds.values()))

    def now() -> Any:
        bar.update(task, completed=max(seconds_done.value - before, sum(finished)))
        return bar.get_renderable()

    with Live(console=Console(stderr=True), transient=True, get_renderable=now):
        yield lambda index: finished.append(seconds.get(index, 0.0))


def _seconds(collection: Collection, blocks: list[Block]) -> dict[int, float]:
    indices = (index for block in blocks for index in block.members)
    return {index: collection.seconds[index] for index in indices if index in collection.seconds}
