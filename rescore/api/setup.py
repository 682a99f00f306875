"""The set-up that commands share: from options to input, config, processes and output."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from itertools import accumulate, chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rescore.api.options.common import (
    DomainOptions,
    InputOptions,
    ModelOptions,
    OutputOptions,
    ParallelOptions,
    Transcripts,
)
from rescore.batch.blocks import cut_into_blocks, most_tasks
from rescore.batch.run import Workload
from rescore.batch.spec import RunSpec
from rescore.config import Config
from rescore.config.file import read_config
from rescore.formats.collection import Collection, Recordings, parse_recordings
from rescore.formats.ctc.emissions import CtcUtterance
from rescore.formats.ctc.tokens import read_tokens
from rescore.formats.format import ReadOptions, WriteOptions
from rescore.formats.inputs import read_inputs
from rescore.formats.kaldi.symbols import Symbols
from rescore.formats.output import Output
from rescore.lattice.paths import best_words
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
from rescore.utils.reading import STANDARD_STREAM, content_suffix
from rescore.utils.spool import SharedSpool, Spool
from rescore.utils.writing import check_writable

if TYPE_CHECKING:
    from rescore.api.options.speech import CombineOptions, RunOptions, TuneOptions
    from rescore.api.options.training import MwerOptions

_SETTINGS = options_of(Config)

# Less is read too soon to be worth a process, and may be a small job, which needs no torch.
_FEWEST_PREFETCHED_BYTES = 2_000_000


class Input:
    """A command's input files, and the options that say how to read them."""

    def __init__(self, names: Sequence[str], options: InputOptions) -> None:
        self.names, self.options = names, options
        self.format = options.from_ or ("nemo" if options.manifest or options.list_size else None)

    @cached_property
    def symbols(self) -> Symbols | None:
        """The symbol table of `--words`, if there is one."""
        return Symbols(self.options.words) if self.options.words else None

    @cached_property
    def recordings(self) -> Recordings | None:
        """How `--recordings` groups the utterances, if it was given."""
        return parse_recordings(self.options.recordings) if self.options.recordings else None

    def is_worth_prefetching(self) -> bool:
        """Whether it is large, and all in files.

        A child process has no standard input, and if it is killed, it cannot remove its copy of a
        pipe.
        """
        others = map(str, (self.options.manifest, self.options.recordings, self.options.tokens))
        # pathlib would raise for a specifier that is too long to be a name.
        are_files = all(os.path.isfile(x) or os.path.isdir(x) for x in self.names)  # noqa: PTH112, PTH113
        if not are_files or str(STANDARD_STREAM) in (*self.names, *others):
            return False
        paths = (x for path in map(Path, self.names) for x in chain([path], path.rglob("*")))
        sizes = (path.stat().st_size for path in paths if path.is_file())
        return any(total > _FEWEST_PREFETCHED_BYTES for total in accumulate(sizes))

    def collect(
        self, spool: Spool[Utterance] | None = None, *, needs_words: bool = True
    ) -> Collection:
        """Reads and checks every utterance. They then wait on disk, in `spool` if given."""
        return Collection(self._read(needs_words), self.recordings, spool)

    def scaled(self, utterance: Utterance) -> Utterance:
        """The utterance, with its first pass ranked at any `--first-pass-scale`."""
        if (scale := self.options.first_pass_scale) is None:
            return utterance
        return replace(utterance, lattice=utterance.lattice.reweighted(lm_scale=scale))

    def _read(self, needs_words: bool) -> Iterator[Utterance]:
        options = self.options
        if options.word_aligned != bool(options.frame_shift) and not options.tokens:
            raise UsageError("Word times need both --word-aligned and --frame-shift.")
        if options.blank is not None and not options.tokens:
            raise UsageError("--blank describes emissions, which also need --tokens.")
        reading = ReadOptions(
            format=self.format,
            symbols=self.symbols,
            frame_shift=options.frame_shift,
            tokens=read_tokens(options.tokens) if options.tokens else None,
            blank=options.blank,
            manifest=options.manifest,
            list_size=options.list_size,
            needs_words=needs_words,
        )
        for utterance in read_inputs(self.names, reading):
            if emissions := options.emissions.get((utterance.path, utterance.id)):
                utterance = CtcUtterance.of(utterance.id, emissions.frames, utterance.path)
            if utterance.damage and not options.keep_going:
                raise utterance.error(utterance.damage.reason)
            yield self.scaled(utterance)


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


def config_of(options: ModelOptions, *, refuses_idle: bool = True) -> Config:
    """The config that the options name, or the bundled one, with their settings applied.

    `lm` takes the place of its models. With `refuses_idle`, a setting that would have no effect is
    an error.
    """
    config = Config(models=options.lm)
    if options.config is not None or not options.lm:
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
def with_domain(config: Config, options: DomainOptions) -> Iterator[Config]:
    """The config with an n-gram model of any `--text`, which lasts until the `with` block ends."""
    if not options.text:
        yield config
        return
    from rescore.api.domain import with_held_out_domain

    with with_held_out_domain(config, options, ()) as domain:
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


def open_output(options: OutputOptions, symbols: Symbols | None) -> Output:
    """The output that the options describe. Nothing is written yet."""
    writing = WriteOptions(symbols, options.write_words)
    name = "-" if options.output is None else options.output
    output = Output(name, options.to, writing, options.nbest, options.mbr)
    if options.write_words and not (output.format or "").startswith("kaldi"):
        raise UsageError("--write-words needs one of Kaldi's formats, such as --to kaldi.")
    return output


def check_output(collection: Collection, output: Output, options: OutputOptions) -> None:
    """Refuses, before any work, utterances that a named output cannot hold."""
    if options.output is not None:
        output.check(collection)


def check_report(report: Path | None) -> None:
    """Refuses, before any work, a report that is misnamed or cannot be written."""
    if not report:
        return
    # Otherwise `--report A B`, typed as if it were a switch, would overwrite the input A.
    if content_suffix(report) not in (".html", ".htm"):
        raise UsageError(f"--report needs a name that ends in .html, not {report}.")
    check_writable(report)


def deliver(
    utterances: Iterable[Utterance], output: Output, options: OutputOptions
) -> dict[str, str]:
    """Writes the utterances if an output was named, or else returns their transcripts by id."""
    if options.output is None:
        return {each.id: " ".join(best_words(each.lattice)) for each in utterances}
    output.write(utterances)
    return {}
