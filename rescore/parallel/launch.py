"""Starting the executor that a layout asks for."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rescore.parallel.executor import WHOLE, Alone, Executor, Factory, Layout, Shards, State
from rescore.parallel.resources import limited_threads


@contextmanager
def open_executor(
    layout: Layout, factory_for: Callable[[Shards], Factory[State]]
) -> Iterator[Executor[State]]:
    """Starts a layout's processes, each with a state from its factory. None outlives the block."""
    with limited_threads(layout.leader_threads):
        if layout.ranks > 1:
            from rescore.parallel.ranks import open_ranks

            with open_ranks(layout, factory_for) as ranks:
                yield ranks
        elif layout.workers > 1:
            from rescore.parallel.pool import open_pool

            with open_pool(layout, factory_for(WHOLE)) as pool:
                yield pool
        else:
            yield Alone(factory_for(WHOLE)())
