"""The audio of a run: its recogniser, loaded before the workers start, and a progress bar."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rescore.batch.blocks import Block
from rescore.config import Config
from rescore.formats.audio import AudioUtterance
from rescore.formats.collection import Collection
from rescore.parallel.executor import Layout
from rescore.parallel.pool import may_fork
from rescore.parallel.resources import IS_COMMAND, limited_threads


class Listening:
    """It does nothing if the blocks have no audio."""

    def __init__(
        self, collection: Collection, blocks: list[Block], config: Config, layout: Layout
    ) -> None:
        indices = (x for block in blocks for x in block.members if x in collection.seconds)
        self._seconds, self._finished = {x: collection.seconds[x] for x in indices}, 0.0
        if self._seconds and layout.workers > 1 and may_fork(layout):
            from rescore.decode.audio import recogniser_for

            first = collection[min(self._seconds)]
            assert isinstance(first, AudioUtterance)
            with limited_threads(layout.leader_threads):
                recogniser_for(first, config)  # so that the workers share one copy

    def finish(self, index: int) -> None:
        """Counts an utterance as done. Workers that were not forked show no other progress."""
        self._finished += self._seconds.get(index, 0.0)

    @contextmanager
    def followed(self) -> Iterator[None]:
        """A command on a terminal shows a bar while the block runs."""
        if not (self._seconds and IS_COMMAND.get() and sys.stderr.isatty()):
            yield
            return
        from rich.console import Console
        from rich.live import Live
        from rich.progress import Progress

        from rescore.decode.audio import seconds_done

        bar, before = Progress(), seconds_done.value
        task = bar.add_task("transcribing", total=sum(self._seconds.values()))

        def now() -> Any:
            bar.update(task, completed=max(seconds_done.value - before, self._finished))
            return bar.get_renderable()

        with Live(console=Console(stderr=True), transient=True, get_renderable=now):
            yield
