"""Timing and tables for the benchmarks."""

import os
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import click
import psutil

Result = TypeVar("Result")
EXISTING = click.Path(exists=True, resolve_path=True, path_type=Path)
_SECONDS_BETWEEN_SAMPLES = 0.25


class Cost(NamedTuple):
    seconds: float
    gigabytes: float  # at the peak


def run(command: str, folder: Path, *, one_core: bool = False, all_processes: bool = False) -> Cost:
    """Memory is the largest process's resident size, or the sum of all their shares (PSS)."""
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if one_core else []
    with (folder / "benchmark.log").open("w") as log:
        began, shares = time.perf_counter(), 0
        # A child starts with its parent's peak, which `time` leaves behind.
        bash = ["time", "-f", "%M", "-o", "peak", *pinned, "bash", "-euo", "pipefail", "-c"]
        process = subprocess.Popen([*bash, command], cwd=folder, stdout=log, stderr=log)
        while all_processes and process.poll() is None:
            with suppress(psutil.Error):  # one has just ended
                family = psutil.Process(process.pid).children(recursive=True)
                shares = max(shares, sum(each.memory_full_info().pss for each in family))
            time.sleep(_SECONDS_BETWEEN_SAMPLES)
    if process.wait():
        raise click.ClickException(f"{command}\n{(folder / 'benchmark.log').read_text()[-2000:]}")
    seconds, largest = time.perf_counter() - began, 1024 * int((folder / "peak").read_text())
    return Cost(seconds, (shares or largest) / 1e9)


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def print_row(*cells: object) -> None:
    print(
        "|",
        " | ".join(f"{c:.2f}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )


def print_header(names: Sequence[str]) -> None:
    print_row(*names)
    print("|---" * len(names) + "|")
