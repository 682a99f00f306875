"""Processes that each hold a state, such as loaded models, and do tasks with it.

The process that opens an executor leads it: it alone reads input and writes output.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

State = TypeVar("State")
Task = TypeVar("Task")
Result = TypeVar("Result")

# Both go by name, so each is a function of a module, a method of a class, or a `partial` of one.
Factory = Callable[[], State]
Work = Callable[[State, Task], Iterable[Result]]


@dataclass(frozen=True)
class Layout:
    """The processes of a job: `workers` that share its tasks, or `ranks` that all do each one."""

    workers: int = 1
    ranks: int = 1
    threads: int | None = 1  # in each; None leaves those of a lone process as they are
    device: str = "cpu"
    splits_softmax: bool = False  # or else, in training, ranks split each batch

    @property
    def cores(self) -> int:
        """How many threads the leader may use before any worker has started."""
        return self.workers * (self.threads or 1)

    @property
    def leader_threads(self) -> int | None:
        """The leader's own threads. A leader of workers starts none, so that it can fork."""
        return 1 if self.workers > 1 else self.threads


class Executor(Protocol[State]):
    """Runs `work(state, task)` in some processes. Read each iterator to its end before the next."""

    state: State  # the leader's own
    workers: int  # how many tasks it does at once

    def share(self, work: Work[State, Task, Result], tasks: Iterable[Task]) -> Iterator[Result]:
        """Does each task once. A task's results keep their order, but may mix with another's."""

    def everyone(self, work: Work[State, Task, Result], task: Task) -> Iterator[Result]:
        """Does the task with each state that `share` may have used."""


class Alone(Generic[State]):
    """The executor in which the leader does every task itself."""

    workers = 1

    def __init__(self, state: State) -> None:
        self.state = state

    def share(self, work: Work[State, Task, Result], tasks: Iterable[Task]) -> Iterator[Result]:
        for task in tasks:
            yield from work(self.state, task)

    def everyone(self, work: Work[State, Task, Result], task: Task) -> Iterator[Result]:
        return self.share(work, [task])


@dataclass(frozen=True)
class Shards:
    """One rank's place among the `count` that split the rows of a matrix."""

    rank: int = 0
    count: int = 1

    @property
    def is_last(self) -> bool:
        """Whether this is the last rank, which also holds what is not split."""
        return self.rank == self.count - 1

    def rows(self, size: int) -> range:
        """This rank's rows of `size`. The ranks' follow one another, and are as even as can be."""
        return range(size * self.rank // self.count, size * (self.rank + 1) // self.count)


WHOLE = Shards()
