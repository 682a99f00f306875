"""The set-up that commands share: from options to a config, processes and a workload."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

from rescore.api.files import Input
from rescore.api.options.common import DomainOptions, ModelOptions, ParallelOptions, Transcripts
from rescore.batch.blocks import cut_into_blocks, most_tasks
from rescore.batch.run import Workload
from rescore.batch.spec import RunSpec
from rescore.config import Config
from rescore.config.file import read_config
from rescore.formats.collection import Collection
from rescore.lattice.utterance import Utterance
from rescore.lm.loading import needs_torch
from rescore.parallel.executor import Layout
from rescore.parallel.resources import (
    IS_COMMAND,
    allowed_cores,
    launched_ranks,
    limited_threads,
    ranks_on_this_host,
)
from rescore.utils import bundled
from rescore.utils.errors import UsageError
from rescore.utils.options import flag_of, options_of
from rescore.utils.spool import SharedSpool

if TYPE_CHECKING:
    from rescore.api.options.speech import CombineOptions, RunOptions, TuneOptions
    from rescore.api.options.training import MwerOptions

_SETTINGS = options_of(Config)


def set_up(
    source: Input,
    config: Config,
    layout: Layout,
    options: "RunOptions | TuneOptions | CombineOptions | MwerOptions",
    ref: Transcripts | None,
) -> Workload:
    """Reads and checks the input and any references, cuts it into blocks, and fits the workers."""
    collection, evaluation = _collected(source, config, layout), None
    if ref is not None:
        from rescore.api.references import evaluation_of

        evaluation = evaluation_of(options, ref, collection, config.unit)
    spec = RunSpec(config, source.symbols, options.keep_going, evaluation)
    blocks = cut_into_blocks(collection)
    return Workload(spec, collection, blocks, fitted(options, layout, most_tasks(blocks)))


def _collected(source: Input, config: Config, layout: Layout) -> Collection:
    """If there is a core to spare, a forked child reads the input while torch is imported."""
    if layout.workers > 1 and "torch" not in sys.modules and source.is_worth_prefetching():
        from rescore.parallel.pool import in_a_fork, may_fork

        if may_fork(layout) and any(map(needs_torch, config.models)):
            spool = SharedSpool[Utterance]()
            return in_a_fork(lambda: source.collect(spool), lambda: import_module("torch"))
    return source.collect()


def config_of(
    options: ModelOptions, start: Config | None = None, *, refuses_idle: bool = True
) -> Config:
    """The config that the options name, or the bundled one, with their settings applied.

    `lm` takes the place of its models. With `refuses_idle`, a setting that would have no effect is
    an error. `start` stands for both `config` and `lm`.
    """
    config = start or Config(models=options.lm)
    if not start and (options.config is not None or not options.lm):
        config = read_config(bundled.CONFIG if options.config is None else options.config)
        config = config.with_models(options.lm) if options.lm else config
    settings = {name: getattr(options, name) for name in _SETTINGS if name in options.given}
    config = config.overridden(settings)
    for name in ("weights", "exponents"):
        if name in settings and (count := len(settings[name])) != len(config.models):
            raise UsageError(f"There are {len(config.models)} models and {count} {name}.")
    if refuses_idle:
        _refuse_idle(settings, config)
    if config.exact and config.precision != "fp32":
        raise UsageError(f"--exact is in fp32, not {config.precision}.")
    return config


def _refuse_idle(settings: Mapping[str, Any], config: Config) -> None:
    for name in settings:
        if (needs := _SETTINGS[name].needs) and not any(getattr(config, each) for each in needs):
            raise UsageError(f"{flag_of(name)} needs {' or '.join(map(flag_of, needs))}.")


@contextmanager
def with_domain(config: Config, options: DomainOptions, threads: int = 1) -> Iterator[Config]:
    """The config with an n-gram model of any `--text`, which lasts until the `with` block ends."""
    if not options.text:
        yield config
        return
    from rescore.api.domain import with_held_out_domain

    with with_held_out_domain(config, options, (), threads) as domain:
        yield domain.config


@contextmanager
def leading(
    options: ParallelOptions, device: str, *, is_training: bool = False
) -> Iterator[Layout]:
    """Chooses the processes and threads, and yields that layout in the leading process.

    Under torchrun, the other ranks serve the leader, and then exit.
    """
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
    """The layout with no more workers than tasks. Spare cores go to the others as threads."""
    workers = options.jobs or min(layout.workers, max(tasks, 1))
    share = layout.threads and layout.threads * (layout.workers // workers)
    return replace(layout, workers=workers, threads=options.threads or share)


def _has_pipes(options: ParallelOptions) -> bool:
    files = (options.adapt_text, options.boost) if isinstance(options, ModelOptions) else ()
    return any(path and (str(path) == "-" or path.is_fifo()) for path in files)
