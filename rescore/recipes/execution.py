"""Doing the steps, several at once, each in a process of its own."""

import json
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from datetime import timedelta
from typing import Any

from filelock import FileLock, Timeout

from rescore.errors import InputError
from rescore.recipes.steps import Record, Step, Workshop

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 0.2
# -P keeps a user's own rescore.py, in the current folder, from standing in for the package.
_RESCORE = (sys.executable, "-P", "-m", "rescore")


class Execution:
    def __init__(self, workshop: Workshop, jobs: int, threads: int, device: str) -> None:
        self._workshop, self._jobs, self._device = workshop, jobs, device
        self._environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
        self._stopping = threading.Event()

    def records(self, steps: Sequence[Step]) -> dict[Step, Record]:
        """A step starts as soon as it can, the earliest first. One failure stops them all."""
        done: dict[Step, Record] = {}
        running: dict[Future[Record], Step] = {}
        waiting = list(steps)
        with ThreadPoolExecutor(self._jobs) as pool:
            try:
                while waiting or running:
                    ready = [step for step in waiting if all(x in done for x in step.needs)]
                    for step in ready[: self._jobs - len(running)]:
                        waiting.remove(step)
                        place = f"{steps.index(step) + 1}/{len(steps)}"
                        running[pool.submit(self._in_turn, step, place)] = step
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        done[running.pop(future)] = future.result()
            finally:
                self._stopping.set()
        return done

    def _in_turn(self, step: Step, place: str) -> Record:
        """Another recipe may be at the same step in the same folder."""
        lock = FileLock(self._workshop.file(step, ".lock"))
        while not self._stopping.is_set():
            with suppress(Timeout), lock.acquire(_SECONDS_BETWEEN_LOOKS):
                return self._workshop.record_of(step) or self._do(step, place)
        raise CancelledError

    def _do(self, step: Step, place: str) -> Record:
        workshop, began, summary = self._workshop, time.monotonic(), {}
        logger.info("[%s] %s", place, step.label)
        if step.action:
            inputs = [workshop.path(each) for each in step.arguments if not isinstance(each, str)]
            step.action(inputs, workshop.path(step))
        else:
            summary = self._summary_of_command(step)
        record = workshop.finish(step, time.monotonic() - began, summary)
        logger.info("[%s] done in %s", place, timedelta(seconds=round(record.seconds)))
        return record

    def _summary_of_command(self, step: Step) -> dict[str, Any]:
        command = [*_RESCORE, *self._workshop.command(step, self._device)]
        log = self._workshop.file(step, ".log")
        with (
            log.open("wb") as file,
            subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=file, env=self._environment
            ) as process,
        ):
            printed = self._output_of(process)
        if process.returncode:
            *_, reason = f"status {process.returncode}", *log.read_text("utf-8").splitlines()
            raise InputError(f"could not {step.label}: {reason.removeprefix('Error: ')}", log)
        return json.loads(printed) if step.has_summary else {}

    def _output_of(self, process: subprocess.Popen[bytes]) -> bytes:
        while not self._stopping.is_set():
            with suppress(subprocess.TimeoutExpired):
                return process.communicate(timeout=_SECONDS_BETWEEN_LOOKS)[0]
        process.terminate()
        raise CancelledError
