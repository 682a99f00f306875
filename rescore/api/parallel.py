"""From the options that spread work over processes to a `Layout`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from rescore.api.options.common import ModelOptions, ParallelOptions
from rescore.errors import UsageError
from rescore.parallel.executor import Layout
from rescore.parallel.launch import launched_ranks, ranks_on_this_host
from rescore.parallel.threads import IS_COMMAND, allowed_cores, limited_threads


@contextmanager
def leading(
    options: ParallelOptions, device: str, *, is_training: bool = False
) -> Iterator[Layout]:
    """Under torchrun, the other ranks serve the one that enters the block, and then exit."""
    jobs, shards, has_pipes = options.jobs, options.softmax_shards, _has_pipes(options)
    # A command that merely inherits a launcher's environment is no rank, unless it trains.
    is_launched = launched_ranks() > 1 and (shards > 1 or is_training)
    ranks = launched_ranks() if is_launched else shards
    if shards not in (1, ranks):
        raise UsageError(f"--softmax-shards must be {ranks}, as torchrun started.")
    if ranks > 1 and (jobs or 1) > 1:
        raise UsageError("--jobs cannot be combined with --softmax-shards or torchrun.")
    if has_pipes and ranks * (jobs or 1) > 1:
        raise UsageError("Each process reads the notes and boost list, so give files.")
    cores, is_command = allowed_cores(is_rank=is_launched), IS_COMMAND.get()
    is_lone = is_training or has_pipes or ranks > 1 or options.threads or device != "cpu"
    workers = jobs or (cores if is_command and not is_lone else 1)
    processes = workers * (ranks_on_this_host() if is_launched else ranks)
    share = max(cores // processes, 1) if is_command or processes > 1 else None
    layout = Layout(workers, ranks, options.threads or share, device, shards > 1)
    with limited_threads(layout.leader_threads):
        if not is_launched:
            yield layout
            return
        from rescore.parallel.ranks import launched

        with launched(layout):
            yield layout


def fitted(options: ParallelOptions, layout: Layout, tasks: int) -> Layout:
    """The cores of workers that would have no task go to the others, as threads."""
    workers = options.jobs or min(layout.workers, max(tasks, 1))
    share = layout.threads and layout.threads * (layout.workers // workers)
    return replace(layout, workers=workers, threads=options.threads or share)


def _has_pipes(options: ParallelOptions) -> bool:
    files = (options.adapt_text, options.boost) if isinstance(options, ModelOptions) else ()
    return any(path and (str(path) == "-" or path.is_fifo()) for path in files)
