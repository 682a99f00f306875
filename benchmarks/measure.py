"""Timing and tables for the benchmarks."""

import os
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import click

Result = TypeVar("Result")
EXISTING = click.Path(exists=True, resolve_path=True, path_type=Path)


class Cost(NamedTuple):
    seconds: float
    gigabytes: float  # the peak resident size of the largest process


def run(command: str, folder: Path, *, one_core: bool = False) -> Cost:
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if one_core else []
    with (folder / "benchmark.log").open("w") as log:
        began = time.perf_counter()
        bash = [*pinned, "bash", "-euo", "pipefail", "-c", command]
        process = subprocess.Popen(bash, cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"{command}\n{(folder / 'benchmark.log').read_text()[-2000:]}")
    return Cost(time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9)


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
