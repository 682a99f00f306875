"""The live stage as a child process: each list's latency, and memory over an endless recording."""

import itertools
import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import numpy as np
import psutil

from benchmarks.measure import EXISTING, print_header, print_row, timed

_RESCORE = (sys.executable, "-m", "rescore")
_LIVE = (*_RESCORE, "run", "-", "--from", "jsonl", "--to", "jsonl")
_MEMORY_SAMPLES = 4
Child = subprocess.Popen[bytes]


@contextmanager
def _started(*command: str) -> Iterator[Child]:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        _ask(child, {"id": "start", "hypotheses": []})
        yield child


def _ask(child: Child, record: dict[str, Any]) -> float:
    """Milliseconds until the answer."""
    line = f"{json.dumps(record)}\n".encode()

    def exchange() -> bytes:
        child.stdin.write(line)
        child.stdin.flush()
        return child.stdout.readline()

    seconds, answer = timed(exchange)
    if b'"hypotheses"' not in answer:
        raise click.ClickException(f"the child answered {answer[:200]!r}")
    return 1000 * seconds


def _endless(records: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """One recording, in which each hypothesis has a word never heard before."""
    for number, record in enumerate(itertools.cycle(records)):
        hypotheses = [
            each | {"text": f"{each['text']} NEW{number}X{place}"}
            for place, each in enumerate(record["hypotheses"])
        ]
        yield {"id": f"endless-{number}", "hypotheses": hypotheses}


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("lists", type=EXISTING)
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
@click.option("--timed-lists", default=1000, help="How many to time, evenly spread over LISTS.")
@click.option("--long-recording", default=2000, help="Utterances over which to watch memory.")
def main(lists: Path, flags: tuple[str, ...], timed_lists: int, long_recording: int) -> None:
    """FLAGS go to `rescore run`. The baseline is `cat`, which times the pipes alone."""
    converted = subprocess.check_output([*_RESCORE, "convert", lists, "--to", "jsonl"])
    records = list(map(json.loads, converted.splitlines()))
    places = np.linspace(0, len(records) - 1, min(timed_lists, len(records))).astype(int)
    print_header(["Child", "Lists", "Median ms", "99th percentile ms"])
    for name, command in (("cat", ["cat"]), ("rescore", [*_LIVE, *flags])):
        with _started(*command) as child:
            latencies = [_ask(child, records[place]) for place in places]
        print_row(name, len(latencies), *np.percentile(latencies, [50, 99]).tolist())
    if not (step := long_recording // _MEMORY_SAMPLES):
        return
    print()
    print_header(["Utterances of one recording", "Resident MB"])
    with _started(*_LIVE, *flags) as child:
        for heard, record in enumerate(itertools.islice(_endless(records), long_recording), 1):
            _ask(child, record)
            if heard % step == 0:
                print_row(heard, round(psutil.Process(child.pid).memory_info().rss / 1e6))


if __name__ == "__main__":
    main()
