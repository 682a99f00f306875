"""Working through tables of any length in blocks, and sorting them, within a limit of memory."""

import bisect
import io
import math
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias, TypeVar

import numpy as np

from rescore.lm.ngram.tables import Cells
from rescore.utils.arrays import Ints
from rescore.utils.compiled import compiled_for_threads
from rescore.utils.errors import reporting_scratch_faults

Item = TypeVar("Item")
Result = TypeVar("Result")

DEFAULT_MEMORY = 2 << 30
_MOST_THREADS = 4  # more would only wait for the steps that go in order
_BYTES_PER_ROW = 160  # of a block, with its copies, for each thread
# Small blocks stay in the cache. But each is read back in as many slices as there are blocks.
_FEWEST_ROWS, _ROWS_PER_ROOT = 1 << 17, 100


class Workspace:
    """The threads, the size of blocks and the memory for a job on that many rows.

    Half of `memory` is for the blocks at work. The rest holds tables, until they go to disk.
    """

    def __init__(self, rows: int, memory: int = DEFAULT_MEMORY, threads: int = 1) -> None:
        self._threads = min(threads, _MOST_THREADS)
        affordable = memory // 2 // (_BYTES_PER_ROW * (self._threads + 1))
        self.block = min(max(_ROWS_PER_ROOT * math.isqrt(rows), _FEWEST_ROWS), affordable)
        self._room, self._lock = memory // 2, threading.RLock()

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """`work` on each item in threads, in order. It takes only a few items ahead."""
        if self._threads == 1:
            yield from map(work, items)
            return
        with ThreadPoolExecutor(self._threads) as pool:
            pending: deque[Future[Result]] = deque()
            for item in items:
                pending.append(pool.submit(work, item))
                if len(pending) > self._threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def holds(self, rows: Cells) -> bool:
        """Whether there is memory for these rows. If so, it is theirs for as long as they live."""
        with self._lock:
            if rows.nbytes > self._room:
                return False
            self._change_room(-rows.nbytes)
        weakref.finalize(rows, self._change_room, rows.nbytes)
        return True

    def _change_room(self, change: int) -> None:
        with self._lock:
            self._room += change


class Store:
    """Keeps blocks in memory while there is room, and then in a file that goes when they all do."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._lock = workspace, threading.Lock()

    def put(self, rows: Cells) -> "Stored":
        """Stores a block. Slicing the result reads it back."""
        if not rows.size or self._workspace.holds(rows):
            return rows
        with self._lock, reporting_scratch_faults():
            offset, left = self._file.seek(0, 2), rows.data.cast("B")
            while left:
                left = left[self._file.write(left) :]
        return _OnDisk(self, offset, rows.shape)

    def read(self, offset: int, shape: tuple[int, ...]) -> Cells:
        """Reads an array of that shape from that byte of the file."""
        with self._lock, reporting_scratch_faults():
            self._file.seek(offset)
            self._file.readinto((rows := np.empty(shape, np.uint32)).data)
        return rows

    @cached_property
    def _file(self) -> io.FileIO:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file


@dataclass(frozen=True)
class _OnDisk:
    store: Store
    offset: int
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Cells:
        start, stop, _ = rows.indices(len(self))
        offset = self.offset + 4 * start * math.prod(self.shape[1:])
        return self.store.read(offset, (stop - start, *self.shape[1:]))


Stored: TypeAlias = Cells | _OnDisk


class Reader:
    """The values of stored blocks, as many at a time as are asked for."""

    def __init__(self, blocks: Iterable[Stored]) -> None:
        self._blocks, self._left = iter(blocks), np.empty(0, np.uint32)

    def take(self, count: int) -> Cells:
        """The next `count` values."""
        parts = [self._left[:count]]
        while (count := count - len(parts[-1])) > 0:
            self._left = next(self._blocks)[:]
            parts.append(self._left[:count])
        self._left = self._left[len(parts[-1]) :]
        return np.concatenate(parts)


def merge_sorted(
    workspace: Workspace, rows_of: Callable[[Item], Cells], items: Iterable[Item], bits: int
) -> Iterator[Cells]:
    """All the items' rows in blocks, sorted by every column but the last. A cell has `bits`."""
    store = Store(workspace)
    runs = list(workspace.map(lambda item: store.put(_sorted(rows_of(item), bits)), items))
    merging = _next_rows([_Run(run, max(workspace.block // len(runs), 1)) for run in runs])
    return workspace.map(lambda parts: _sorted(np.concatenate(parts), bits), merging)


def _sorted(rows: Cells, bits: int) -> Cells:
    """A radix sort from the right, in digits of as many columns as fit beside a row's place.

    NumPy sorts plain integers several times as fast as it does `argsort` or `lexsort`.
    """
    place_bits = len(rows).bit_length()
    columns, places = (64 - place_bits) // bits, np.arange(len(rows), dtype=np.uint64)
    for stop in range(rows.shape[1] - 1, 0, -columns):
        keys = np.zeros(len(rows), np.uint64)
        for column in range(max(stop - columns, 0), stop):
            keys <<= np.uint64(bits)
            keys |= rows[:, column]
        keys <<= np.uint64(place_bits)
        keys |= places
        keys.sort()
        keys &= np.uint64((1 << place_bits) - 1)
        rows = rows.take(keys.view(np.int64), 0)
    return rows


class _Run:
    """`ahead` has the next of its rows, and at least half of `most` if there are so many."""

    def __init__(self, rows: Stored, most: int) -> None:
        self._rows, self.most, self._taken = rows, most, 0
        self.ahead = rows[:most]

    @property
    def has_more(self) -> bool:
        return self._taken + len(self.ahead) < len(self._rows)

    def take_through(self, limit: list[int]) -> Cells:
        count = bisect.bisect_right(self.ahead, limit, key=_key)
        taken, self.ahead = self.ahead[:count], self.ahead[count:]
        self._taken += count
        if self.has_more and 2 * len(self.ahead) < self.most:
            self.ahead = self._rows[self._taken : self._taken + self.most]
        return taken


def _key(row: Cells) -> list[int]:
    key: list[int] = row.tolist()[:-1]
    return key


def _next_rows(runs: list[_Run]) -> Iterator[list[Cells]]:
    """Parts of the runs, none with a row that belongs after one still to come."""
    parts: list[Cells] = []
    enough = sum(run.most for run in runs) // 2
    while runs := [run for run in runs if len(run.ahead)]:
        limit = min((_key(run.ahead[-1]) for run in runs if run.has_more), default=[1 << 32])
        parts += (run.take_through(limit).copy() for run in runs if _key(run.ahead[0]) <= limit)
        if sum(map(len, parts)) > enough:
            yield parts
            parts = []
    if parts:
        yield parts


class Buckets:
    """Groups the items' rows by even `ranges` of their first column, which is below `places`.

    A bucket has its rows in the order that they came.
    """

    def __init__(
        self,
        workspace: Workspace,
        rows_of: Callable[[Item], Cells],
        items: Iterable[Item],
        places: int,
    ) -> None:
        count = -(-places // workspace.block)
        span, store = -(-places // max(count, 1)), Store(workspace)
        self.ranges = [range(n * span, min((n + 1) * span, places)) for n in range(count)]

        def stored(item: Item) -> tuple[Stored, Ints]:
            rows = rows_of(item)
            grouped, starts = np.empty_like(rows), np.zeros(count + 2, np.int32)
            _group(rows, span, starts, grouped)
            return store.put(grouped), starts

        self._blocks = list(workspace.map(stored, items))

    def rows(self, bucket: int) -> Cells:
        """Reads back one bucket's rows."""
        return np.concatenate([rows[at[bucket] : at[bucket + 1]] for rows, at in self._blocks])


@compiled_for_threads
def _group(rows: Cells, span: int, starts: Ints, grouped: Cells) -> None:
    """A counting sort. It leaves each bucket's first row in `starts`."""
    for row in range(len(rows)):
        starts[rows[row, 0] // np.uint32(span) + 2] += 1
    for bucket in range(1, len(starts)):
        starts[bucket] += starts[bucket - 1]
    for row in range(len(rows)):
        bucket = rows[row, 0] // np.uint32(span) + 1
        to = np.uint32(starts[bucket])
        starts[bucket] += 1
        for column in range(rows.shape[1]):
            grouped[to, column] = rows[row, column]
