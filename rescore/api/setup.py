"""From a command's options to its input, output, config, processes and references."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from itertools import accumulate, chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rescore.api.options.common import (
    DomainOptions,
    ErrorOptions,
    InputOptions,
    ModelOptions,
    OutputOptions,
    ParallelOptions,
    Transcripts,
)
from rescore.config import Config
from rescore.config.file import read_config
from rescore.formats.collection import Collection, Recordings, parse_recordings
from rescore.formats.ctc.emissions import CtcUtterance
from rescore.formats.ctc.tokens import read_tokens
from rescore.formats.format import ReadOptions, WriteOptions
from rescore.formats.inputs import read_inputs
from rescore.formats.kaldi.symbols import Symbols
from rescore.formats.output import Output
from rescore.formats.pairing import SegmentIndex, for_utterances
from rescore.formats.references import passage_of, read_prose, read_references
from rescore.formats.segments import FirstPass
from rescore.lattice.paths import best_words
from rescore.lattice.utterance import Utterance
from rescore.lm.loading import needs_torch
from rescore.metrics.evaluation import Evaluation
from rescore.parallel.executor import Layout
from rescore.parallel.pool import in_a_fork, may_fork
from rescore.parallel.resources import (
    IS_COMMAND,
    allowed_cores,
    launched_ranks,
    limited_threads,
    ranks_on_this_host,
)
from rescore.text.comparison import Comparison, comparison_for
from rescore.text.reference import Reference
from rescore.train.domain import without_references, write_domain_model
from rescore.utils import bundled
from rescore.utils.errors import UsageError
from rescore.utils.options import flag_of, options_of
from rescore.utils.reading import STANDARD_STREAM, content_suffix, errors_naming
from rescore.utils.scratch import scratch_folder
from rescore.utils.spool import SharedSpool, Spool
from rescore.utils.writing import check_writable, write_text

if TYPE_CHECKING:
    from rescore.formats.collection import Collection

_SETTINGS = options_of(Config)

# Less is read too soon to be worth a process, and may be a small job, which needs no torch.
FEWEST_PREFETCHED_BYTES = 2_000_000


class Input:
    def __init__(self, names: Sequence[str], options: InputOptions) -> None:
        self.names, self.options = names, options
        self.format = options.from_ or ("nemo" if options.manifest or options.list_size else None)

    @cached_property
    def symbols(self) -> Symbols | None:
        return Symbols(self.options.words) if self.options.words else None

    @cached_property
    def recordings(self) -> Recordings | None:
        return parse_recordings(self.options.recordings) if self.options.recordings else None

    @property
    def is_stored(self) -> bool:
        """Whether it is all files and folders, and no stream."""
        others = map(str, (self.options.manifest, self.options.recordings, self.options.tokens))
        # pathlib would raise for a specifier that is too long to be a name.
        are_files = all(os.path.isfile(x) or os.path.isdir(x) for x in self.names)  # noqa: PTH112, PTH113
        return are_files and str(STANDARD_STREAM) not in (*self.names, *others)

    def has_more_bytes_than(self, limit: int) -> bool:
        """Of input that `is_stored`."""
        paths = (x for path in map(Path, self.names) for x in chain([path], path.rglob("*")))
        sizes = (path.stat().st_size for path in paths if path.is_file())
        return any(total > limit for total in accumulate(sizes))

    def collect(
        self, spool: Spool[Utterance] | None = None, *, needs_words: bool = True
    ) -> Collection:
        return Collection(self._read(needs_words), self.recordings, spool)

    def scaled(self, utterance: Utterance) -> Utterance:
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


def open_output(options: OutputOptions, symbols: Symbols | None) -> Output:
    writing = WriteOptions(symbols, options.write_words)
    name = "-" if options.output is None else options.output
    output = Output(name, options.to, writing, options.nbest, options.mbr)
    if options.write_words and not (output.format or "").startswith("kaldi"):
        raise UsageError("--write-words needs one of Kaldi's formats, such as --to kaldi.")
    return output


def check_output(collection: Collection, output: Output, options: OutputOptions) -> None:
    """Transcripts that stay in memory may have any ids."""
    if options.output is not None:
        output.check(collection)


def deliver(
    utterances: Iterable[Utterance], output: Output, options: OutputOptions
) -> dict[str, str]:
    """Writes them if an output was named. Otherwise it returns their transcripts."""
    if options.output is None:
        return {each.id: " ".join(best_words(each.lattice)) for each in utterances}
    output.write(utterances)
    return {}


def config_of(options: ModelOptions, *, refuses_idle: bool = True) -> Config:
    """`lm` takes the place of the config's models. With neither, the bundled config serves."""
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


def evaluation_of(
    options: ErrorOptions, ref: Transcripts, collection: "Collection", unit: str
) -> Evaluation:
    """The references, under the ids of the input's utterances, and how errors are counted."""
    path, ids, comparison = Path(name_of(ref, "ref")), collection.ids, comparison_of(options, unit)
    layout = _layout(collection)
    if isinstance(ref, Path):
        references = read_references(ref, options.ref_from, layout.names)
    else:
        references = in_memory(ref, "ref", ids)
    references = for_utterances(references, path, layout, _first_passes(collection), comparison)
    systems = {"the input": ids}
    return Evaluation(references, path, comparison, systems, only_present=options.only_present)


def comparison_of(options: ErrorOptions, unit: str) -> Comparison:
    """Which differences the options count as errors."""
    return comparison_for(unit, options.normalizer, options.verbatim, options.ignore_non_speech)


def _layout(collection: "Collection") -> SegmentIndex:
    groups = zip(collection.recording_names, collection.recordings, strict=True)
    recordings = {collection.ids[index]: name for name, indices in groups for index in indices}
    places = {key: index for index, key in enumerate(collection.ids)}
    return SegmentIndex(recordings, lambda key: passage_of(collection[places[key]]))


def _first_passes(collection: "Collection") -> Iterator[FirstPass]:
    from rescore.formats.collection import timeline_of
    from rescore.lattice.paths import best_path
    from rescore.lattice.timing import timed_words

    for each in collection:
        path = best_path(each.lattice)
        times = [(x.start + x.end) / 2 for x in timed_words(replace(each, start=None), path)]
        place = timeline_of(each), each.channel, each.start or 0.0
        yield FirstPass(each.id, *place, each.lattice.spell(path), times or None)


def in_memory(
    texts: Mapping[str, str] | list[str], name: str, ids: Sequence[str] | None = None
) -> dict[str, Reference]:
    """A list's items take `ids`, or else their numbers from 1."""
    if isinstance(texts, list):
        ids = [str(number) for number in range(1, len(texts) + 1)] if ids is None else ids
        if len(ids) != len(texts):
            raise UsageError(f"{name} has {len(texts):,} transcripts, for {len(ids):,} utterances")
        texts = dict(zip(ids, texts, strict=True))
    return {str(key): Reference(tuple(text.split())) for key, text in texts.items()}


def name_of(transcripts: Transcripts, keyword: str) -> str:
    return str(transcripts) if isinstance(transcripts, Path) else keyword


def check_report(report: Path | None) -> None:
    if not report:
        return
    # Otherwise `--report A B`, typed as if it were a switch, would overwrite the input A.
    if content_suffix(report) not in (".html", ".htm"):
        raise UsageError(f"--report needs a name that ends in .html, not {report}.")
    check_writable(report)


@contextmanager
def with_domain(config: Config, options: DomainOptions) -> Iterator[Config]:
    """The config with a model of any `--text`, which lasts until the block ends."""
    with with_held_out_domain(config, options, ()) as domain:
        yield domain.config


@dataclass(frozen=True)
class HeldOutDomain:
    """A config whose model of `--text` has not seen some references."""

    config: Config
    held_out: Path | None = None  # that model, unless the references are all of the text
    whole: tuple[Path, float] | None = None  # where they overlap it: a model of all, and its share

    def with_whole_text(self, tuned: Config) -> Config:
        """The same weights, with the model of all the text."""
        if not self.whole:
            return tuned
        if not self.held_out:
            return tuned.with_model_added(*self.whole)
        models = (self.whole[0] if x == self.held_out else x for x in tuned.models)
        return replace(tuned, models=tuple(models))


@contextmanager
def with_held_out_domain(
    config: Config, options: DomainOptions, references: Iterable[Sequence[str]]
) -> Iterator[HeldOutDomain]:
    """For tuning, which would trust too much a model that had seen its `references`."""
    if not options.text:
        yield HeldOutDomain(config)
        return
    with scratch_folder() as folder, ExitStack() as stack:
        texts = [
            stack.enter_context(_as_prose(x, folder / str(at))) for at, x in enumerate(options.text)
        ]
        rest, model, whole = without_references(texts, references, folder / "rest.txt"), None, None
        if rest != texts:
            whole = folder / "text.bin", write_domain_model(texts, config.unit, folder / "text.bin")
        if rest:
            model = folder / ("rest.bin" if whole else "text.bin")
            config = config.with_model_added(model, write_domain_model(rest, config.unit, model))
        yield HeldOutDomain(config, model, whole)


@contextmanager
def _as_prose(path: Path, copy: Path) -> Iterator[Path]:
    """Transcripts lose their ids, times and markup."""
    with write_text(copy) as text:
        text.writelines(f"{line}\n" for line in read_prose(path))
    with errors_naming(path, copy):
        yield copy


def prefetched(
    collect: Callable[[Spool[Utterance] | None], Collection], config: Config, layout: Layout
) -> Collection:
    """The input must be files: a child has no standard input, and if it is killed, it cannot
    remove its copy of a pipe."""
    has_core_to_spare = layout.workers > 1 and may_fork(layout)
    will_load_torch = "torch" not in sys.modules and any(map(needs_torch, config.models))
    if not (has_core_to_spare and will_load_torch):
        return collect(None)
    spool = SharedSpool[Utterance]()
    return in_a_fork(lambda: collect(spool), lambda: import_module("torch"))
