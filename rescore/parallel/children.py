"""Child processes that never outlive their parent."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any, Self

from rescore.errors import InputError
from rescore.parallel.executor import Layout
from rescore.parallel.memory import reuse_freed_memory
from rescore.parallel.threads import IS_COMMAND, limit_threads

_SECONDS_TO_EXIT = 2.0


def may_fork(layout: Layout) -> bool:
    """OpenMP's threads and CUDA do not survive a fork. A start method that was set is obeyed."""
    has_no_threads = IS_COMMAND.get() and layout.leader_threads == 1
    is_safe = sys.platform == "linux" and has_no_threads and layout.device == "cpu"
    return is_safe and multiprocessing.get_start_method(allow_none=True) in (None, "fork")


class Children:
    """They are forked where that is safe, since they then share all that the parent has loaded."""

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
        for process in self._processes:
            if not process.is_alive():
                raise loss_of(process)


def loss_of(process: BaseProcess) -> InputError:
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
