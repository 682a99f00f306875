"""Workers on one machine. Each has one task at a time, and one pipe, so nothing queues up.

The standard library's pools hold a task's results until it ends, and cannot address each worker.
"""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, Generic, Self, cast

from rescore.parallel.executor import Factory, Layout, Result, State, Task, Work
from rescore.parallel.resources import IS_COMMAND, limit_threads, reuse_freed_memory
from rescore.utils.errors import InputError

_SECONDS_TO_EXIT = 2.0

logger = logging.getLogger(__name__)


class _Message(Enum):
    RESULT = auto()
    LOG = auto()
    ERROR = auto()
    DONE = auto()


class Pool(Generic[State]):
    """The executor that gives each task to an idle worker, and relays its results and logs."""

    def __init__(self, state: State, processes: dict[Connection, BaseProcess]) -> None:
        self.state, self.workers, self._processes = state, len(processes), processes
        self._logged: set[str] = set()

    def share(self, work: Work[State, Task, Result], tasks: Iterable[Task]) -> Iterator[Result]:
        idle = list(self._processes)
        for task in tasks:  # the next is made while the workers are busy
            yield from self._results(idle, until_idle=1)
            self._send(idle.pop(), work, task)
        yield from self._results(idle, until_idle=self.workers)

    def everyone(self, work: Work[State, Task, Result], task: Task) -> Iterator[Result]:
        for pipe in self._processes:
            self._send(pipe, work, task)
        yield from self._results([], until_idle=self.workers)

    def _results(self, idle: list[Connection], until_idle: int) -> Iterator[Any]:
        while len(idle) < until_idle:
            for pipe in cast(list[Connection], wait(list(self._processes))):
                with self._minding(pipe):
                    kind, content = pipe.recv()
                match kind:
                    case _Message.RESULT:
                        yield content
                    case _Message.LOG:
                        self._log(*content)
                    case _Message.ERROR:
                        raise content
                    case _Message.DONE:
                        idle.append(pipe)

    def _send(self, pipe: Connection, work: Work[State, Task, Result], task: Task) -> None:
        with self._minding(pipe):
            pipe.send((work, task))

    @contextmanager
    def _minding(self, pipe: Connection) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError) as error:
            raise _loss_of(self._processes[pipe]) from error

    def _log(self, level: int, message: str) -> None:
        """Each worker may warn of the same thing."""
        if message not in self._logged:
            self._logged.add(message)
            logger.log(level, message)


@contextmanager
def open_pool(layout: Layout, factory: Factory[State]) -> Iterator[Pool[State]]:
    """Starts the layout's workers. Forked ones share one state, and spawned ones make their own."""
    with Children(layout) as children:
        if children.are_forked:
            factory = _Made(factory())
        processes: dict[Connection, BaseProcess] = {}
        for _ in range(layout.workers):
            ours, theirs = multiprocessing.Pipe()
            with theirs:
                processes[ours] = children.start(_serve, theirs, factory)
        yield Pool(factory(), processes)


def in_a_fork(work: Callable[[], Result], meanwhile: Callable[[], object]) -> Result:
    """What `work` returns, logs or raises in a child, while this process does `meanwhile`."""

    def tasks() -> Iterator[None]:
        yield None
        meanwhile()

    with open_pool(Layout(), _Made(work)) as pool:
        [result] = pool.share(_call, tasks())
    return result


def _call(work: Callable[[], Result], _: None) -> Iterator[Result]:
    yield work()


class _Made(Generic[State]):
    def __init__(self, state: State) -> None:
        self._state = state

    def __call__(self) -> State:
        return self._state


def _serve(pipe: Connection, factory: Factory[Any]) -> None:
    log = logging.getLogger("rescore")
    log.handlers, log.propagate = [logging.NullHandler()], False
    try:
        state = factory()  # the leader calls the same factory, and says what there is to say
        log.handlers = [_Forwarding(pipe.send)]
        log.setLevel(logging.INFO)
        while True:
            work, task = pipe.recv()
            for result in work(state, task):
                pipe.send((_Message.RESULT, result))
            pipe.send((_Message.DONE, None))
    except Exception as error:
        error.add_note(traceback.format_exc())
        with suppress(EOFError, OSError):  # the leader has gone
            pipe.send((_Message.ERROR, error))
            while pipe.recv():  # a task that is on its way must not block the leader
                pass


class _Forwarding(logging.Handler):
    def __init__(self, send: Callable[[Any], None]) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        self._send((_Message.LOG, (record.levelno, record.getMessage())))


def may_fork(layout: Layout) -> bool:
    """Whether forking is safe: OpenMP's threads and CUDA do not survive it.

    A start method that the user has set is obeyed.
    """
    has_no_threads = IS_COMMAND.get() and layout.leader_threads == 1
    is_safe = sys.platform == "linux" and has_no_threads and layout.device == "cpu"
    return is_safe and multiprocessing.get_start_method(allow_none=True) in (None, "fork")


class Children:
    """Child processes that are killed when the block ends, and that die with their parent.

    They are forked where that is safe, since they then share all that the parent has loaded.
    """

    def __init__(self, layout: Layout) -> None:
        self.are_forked = may_fork(layout)
        self._context: Any = multiprocessing.get_context("fork" if self.are_forked else "spawn")
        self._threads = layout.threads or 1
        self._processes: list[BaseProcess] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """A child writes no file, so there is nothing for it to finish."""
        for process in self._processes:
            process.kill()
        for process in self._processes:
            process.join()

    def start(self, main: Callable[..., None], *arguments: Any) -> BaseProcess:
        """Runs `main(*arguments)` in a new child."""
        process: BaseProcess = self._context.Process(
            target=_live, args=(self._threads, main, *arguments), daemon=True
        )
        self._processes.append(process)
        gc.freeze()  # or the child's collector would write to, and so copy, each shared page
        try:
            process.start()
        except BaseException:
            self._processes.pop()
            raise
        finally:
            gc.unfreeze()
        return process

    def check(self) -> None:
        """Raises an `InputError` if a child has ended."""
        for process in self._processes:
            if not process.is_alive():
                raise _loss_of(process)


def _loss_of(process: BaseProcess) -> InputError:
    process.join(_SECONDS_TO_EXIT)
    status = process.exitcode or 0
    fate = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    return InputError(f"process {process.pid} {fate}; if memory ran out, use fewer processes")


def _live(threads: int, main: Callable[..., None], *arguments: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which ends us
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    reuse_freed_memory()
    limit_threads(threads)
    main(*arguments)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
