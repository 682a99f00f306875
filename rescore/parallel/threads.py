"""Overlapping the making of items with their use, where both release the GIL."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")


@contextmanager
def made_ahead(items: Iterator[Item], count: int) -> Iterator[Iterator[Item]]:
    """The same items and errors, from a thread that keeps up to `count` ahead. None is no item.

    The thread ends with the block. With a `count` of 0 there is no thread.
    """

    def in_order() -> Iterator[Item]:
        pending = deque(thread.submit(next, items, None) for _ in range(count))
        while (item := pending.popleft().result()) is not None:
            pending.append(thread.submit(next, items, None))
            yield item

    thread = ThreadPoolExecutor(1)
    try:
        yield in_order() if count else items
    finally:
        thread.shutdown(cancel_futures=True)
