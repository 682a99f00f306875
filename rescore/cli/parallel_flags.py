"""The flags that spread work over processes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import click

from rescore.cli.flags import Flags, flag
from rescore.cli.options import COUNT
from rescore.parallel.executor import Layout
from rescore.parallel.launch import launched_ranks, ranks_on_this_host
from rescore.parallel.threads import allowed_cores, limit_threads

_PROCESSES = click.IntRange(1, 1024)


def _part(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise click.BadParameter(f"{text} is not I/N, with I from 1 to N.")
    return int(match[1]), int(match[2])


shard_option = click.option(
    "--shard", type=_part, metavar="I/N", default="1/1", help="Do part I of N, for a job array."
)


@dataclass
class ParallelFlags(Flags):
    jobs: int | None = flag(
        "-j",
        "--jobs",
        type=_PROCESSES,
        help="Worker processes.  [default: one for each core; 1 in training, on a GPU, "
        "or with --threads]",
    )
    threads: int | None = flag(
        "--threads", type=COUNT, help="Threads in each process.  [default: its share of the cores]"
    )
    softmax_shards: int = flag(
        "--softmax-shards",
        type=_PROCESSES,
        default=1,
        help="Split each network's word vectors among this many ranks: local ones, or torchrun's.",
    )

    @contextmanager
    def leading(
        self, device: str, *, is_training: bool = False, has_pipes: bool = False
    ) -> Iterator[Layout]:
        """Under torchrun, the other ranks serve the one that enters the block, and then exit."""
        # A command that merely inherits a launcher's environment is no rank, unless it trains.
        is_launched = launched_ranks() > 1 and (self.softmax_shards > 1 or is_training)
        ranks = launched_ranks() if is_launched else self.softmax_shards
        if self.softmax_shards not in (1, ranks):
            raise click.UsageError(f"--softmax-shards must be {ranks}, as torchrun started.")
        if ranks > 1 and (self.jobs or 1) > 1:
            raise click.UsageError("--jobs cannot be combined with --softmax-shards or torchrun.")
        if has_pipes and ranks * (self.jobs or 1) > 1:
            raise click.UsageError("Each process reads the notes and boost list, so give files.")
        cores = allowed_cores()
        is_lone = is_training or has_pipes or ranks > 1 or self.threads or device != "cpu"
        workers = self.jobs or (1 if is_lone else cores)
        processes = workers * (ranks_on_this_host() if is_launched else ranks)
        threads = self.threads or max(cores // processes, 1)
        layout = Layout(workers, ranks, threads, device, self.softmax_shards > 1)
        limit_threads(layout.leader_threads)
        if not is_launched:
            yield layout
            return
        from rescore.parallel.ranks import launched

        with launched(layout):
            yield layout

    def fitted(self, layout: Layout, tasks: int) -> Layout:
        """The cores of workers that would have no task go to the others, as threads."""
        workers = self.jobs or min(layout.workers, max(tasks, 1))
        threads = self.threads or layout.threads * (layout.workers // workers)
        return replace(layout, workers=workers, threads=threads)
