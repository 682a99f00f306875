"""One whole run, which gives rescored utterances or their confusion networks."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from rescore.batch.blocks import Block, Task, in_tasks
from rescore.batch.evaluate import Evaluated, evaluate, with_confidences
from rescore.batch.listening import Listening
from rescore.batch.progress import ProgressFile, fingerprint, open_progress
from rescore.batch.spec import RunReport, RunSpec, UtteranceStats
from rescore.config import Config
from rescore.formats.collection import Collection
from rescore.formats.format import Holds
from rescore.lattice.utterance import Utterance
from rescore.parallel.executor import Factory, Layout, Shards
from rescore.parallel.launch import open_executor
from rescore.pipeline.combination.network import Network, network_of
from rescore.pipeline.pipeline import Pipeline, Wanted
from rescore.utils.spool import Spool

logger = logging.getLogger(__name__)


class Worker:
    def __init__(self, spec: RunSpec, shards: Shards) -> None:
        self._spec, self._pipeline = spec, spec.pipeline(shards)

    @classmethod
    def factory(cls, spec: RunSpec, shards: Shards) -> Factory["Worker"]:
        return partial(cls, spec, shards)

    def results(self, task: Task) -> Iterator[Evaluated]:
        for rescored in self._pipeline.rescore(task.jobs(context=self._spec.config.context)):
            yield evaluate(rescored, self._pipeline, self._spec)


class Run:
    """Making one rescores the blocks. It then gives their results, in the order of the input."""

    def __init__(
        self,
        spec: RunSpec,
        collection: Collection,
        blocks: list[Block],
        layout: Layout,
        progress: ProgressFile | None = None,
    ) -> None:
        self._results: Spool[Utterance] = Spool()
        self._stats: dict[int, UtteranceStats] = {}
        warn_of_one_recording(collection, spec.config)
        if progress:
            blocks = self._unfinished(blocks, collection, progress, spec)
        audio = Listening(collection, blocks, spec.config, layout)
        with open_executor(layout, partial(Worker.factory, spec)) as executor, audio.followed():
            for result in executor.share(
                Worker.results, in_tasks(blocks, collection, executor.workers)
            ):
                self._keep(result)
                audio.finish(result[1].index)
                if progress:
                    progress.add(result)
        self.report = RunReport(self._stats.values())
        self.report.warn()

    def __iter__(self) -> Iterator[Utterance]:
        return (self._results[stats.index] for stats in self.report.utterances)

    def _keep(self, result: Evaluated) -> None:
        utterance, stats = result
        self._results[stats.index], self._stats[stats.index] = utterance, stats

    def _unfinished(
        self, blocks: list[Block], collection: Collection, progress: ProgressFile, spec: RunSpec
    ) -> list[Block]:
        unexplained = set()
        for utterance, stats in progress.earlier_results():
            if spec.reduction.has_confidences and utterance.is_rescored and not stats.confidences:
                # An earlier release kept it. What it wrote of the lattice must then do.
                read = collection[stats.index]
                utterance, confidences = with_confidences(read, utterance.lattice, utterance, spec)
                stats = replace(stats, confidences=confidences)
            if spec.explains and not stats.explanation:
                unexplained.add(stats.index)
            else:
                self._keep((utterance, stats))
        if again := unexplained - self._stats.keys():
            logger.info("%d utterances were done without --report, and are done again", len(again))
        left = [block for block in blocks if not self._stats.keys() >= set(block.members)]
        if len(left) < len(blocks):
            waiting, in_all = (sum(len(x.members) for x in some) for some in (left, blocks))
            logger.info("resuming: %d of %d utterances are done", in_all - waiting, in_all)
        return left


@contextmanager
def rescoring(
    spec: RunSpec,
    collection: Collection,
    blocks: list[Block],
    layout: Layout,
    output: Path | None,
    resume: bool,
) -> Iterator[Run]:
    """Progress is kept beside `output`, if there is one, until the block has written it.

    Whole lattices take much time and room to keep, so that is done only when asked for.
    """
    if not output or (spec.reduction.holds is Holds.LATTICE and not resume):
        yield Run(spec, collection, blocks, layout)
        return
    run = fingerprint(spec, collection, blocks)
    with open_progress(output, run, collection, resume=resume) as progress:
        yield Run(spec, collection, blocks, layout, progress)


def warn_of_one_recording(collection: Collection, config: Config) -> None:
    if (config.context or config.dynamic) and collection.is_one_guessed_recording:
        logger.warning(
            "the ids suggest that all %d utterances are one recording; "
            "if they are not, give --recordings",
            len(collection),
        )


class _Worker:
    def __init__(self, spec: RunSpec, shards: Shards) -> None:
        self._spec = spec
        self._pipeline = Pipeline.load(spec.config, spec.symbols, Wanted.LIKELY_PATHS, shards)

    @classmethod
    def factory(cls, spec: RunSpec, shards: Shards) -> Factory["_Worker"]:
        return partial(cls, spec, shards)

    def networks(self, task: Task) -> Iterator[tuple[int, Network | None]]:
        config = self._spec.config
        for rescored in self._pipeline.rescore(task.jobs(context=config.context)):
            if not rescored.fault:
                yield rescored.index, network_of(rescored, config)
            elif self._spec.keep_going:
                logger.warning("%s; it is left to the other inputs", rescored.fault)
                yield rescored.index, None
            else:
                raise rescored.fault


def networks_of(
    spec: RunSpec, inputs: Sequence[tuple[Collection, list[Block]]], layout: Layout
) -> list[Spool[Network | None]]:
    """For each input, by the places of the blocks' utterances. One with a fault has none."""
    spools = [Spool[Network | None]() for _ in inputs]
    with open_executor(layout, partial(_Worker.factory, spec)) as executor:
        for spool, (collection, blocks) in zip(spools, inputs, strict=True):
            tasks = in_tasks(blocks, collection, executor.workers)
            for index, network in executor.share(_Worker.networks, tasks):
                spool[index] = network
    return spools
