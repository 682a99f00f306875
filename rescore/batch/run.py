"""A whole run: its workload, the workers that share it, and their results."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, Self

from rescore.batch.blocks import Block, Task, in_tasks, part_of
from rescore.batch.evaluate import Evaluated, evaluate
from rescore.batch.spec import RunReport, RunSpec, UtteranceStats
from rescore.config import Config
from rescore.formats.audio import AudioUtterance
from rescore.formats.collection import Collection
from rescore.formats.format import Holds
from rescore.lattice.utterance import Utterance
from rescore.lm.loading import load_model
from rescore.parallel.executor import Executor, Factory, Layout, Shards
from rescore.parallel.launch import open_executor
from rescore.pipeline.correction.stage import LearnedTables
from rescore.pipeline.jobs import Faults, Job, Rescored, Scored
from rescore.pipeline.pipeline import Pipeline, Wanted, mixture_of
from rescore.utils.spool import Spool

logger = logging.getLogger(__name__)


# The settings that a pipeline reads when it is made, which `Pipeline.reweighted` cannot change.
_LOADED = attrgetter("models", "boost", "boost_weight", "adapt_text", "corrections")


class Worker:
    """The state of one process: its loaded pipeline, and any scores that it keeps for tuning.

    Every command on speech uses it. What differs is the function that the executor calls with it.
    """

    def __init__(self, spec: RunSpec, shards: Shards) -> None:
        self.spec = spec
        self.pipeline = self._latest = spec.pipeline(shards)
        self._extended = {_LOADED(spec.config): self.pipeline}
        self._kept: Spool[Job[Scored]] | None = None
        self._kept_faults: Faults = []

    @classmethod
    def factory(cls, spec: RunSpec, shards: Shards) -> Factory[Self]:
        """A picklable function that makes a worker in the process that calls it."""
        return partial(cls, spec, shards)

    def results(self, task: Task) -> Iterator[Evaluated]:
        """Rescores a task as the spec asks. Yields each utterance to write, with its statistics."""
        for rescored in self.rescore(self.pipeline, task):
            yield evaluate(rescored, self.pipeline, self.spec)

    def recognised(self, task: Task) -> Iterator[tuple[int, Utterance]]:
        """Runs the recogniser on a task's audio. Yields each utterance with its index."""
        for job in task.jobs(context=False):
            if isinstance(job.utterance, AudioUtterance):
                yield job.index, self.pipeline.recognised(job.utterance)

    def pipeline_for(self, config: Config, wanted: Wanted) -> Pipeline:
        """A pipeline with other settings, and some or all of the loaded models.

        Kept scores index the latest pipeline's word table, so that table stays while it can.
        """
        if _LOADED(config) != _LOADED(self._latest.config):
            self._latest = self.pipeline.with_models_of(config)
        if wanted is Wanted.BEST_PATH and self.spec.explains:
            wanted = Wanted.BEST_PATH_AND_SCORES
        return self._latest.reweighted(config, wanted)

    def pipeline_with(self, config: Config) -> Pipeline:
        """A pipeline for likely paths, with all the loaded models and any that follow them.

        It has no learned tables. One is kept for each set of models, with what its search needs.
        """
        if (key := _LOADED(replace(config, corrections=None))) not in self._extended:
            models = list(self.pipeline.mixture.models)
            models += map(load_model, config.models[len(models) :])
            mixture, none = mixture_of(config, models), LearnedTables(None, None)
            self._extended[key] = Pipeline(config, mixture, self.pipeline.old_lm, tables=none)
        return self._extended[key].reweighted(config, Wanted.LIKELY_PATHS)

    def rescore(self, pipeline: Pipeline, task: Task) -> Iterator[Rescored]:
        """Runs a task through a pipeline. The models' scores are kept if `reset` asked for that."""
        faults = Faults()
        jobs = pipeline.score(task.jobs(context=pipeline.config.context), faults)
        yield from pipeline.finish(map(self._keep, jobs), faults)
        if self._kept is not None:
            self._kept_faults += faults

    def replay(self, pipeline: Pipeline) -> Iterator[Rescored]:
        """Applies a pipeline's adaptation and weights to the kept scores, without scoring again."""
        kept = self._kept
        assert kept is not None
        return pipeline.finish((kept[at] for at in range(len(kept))), self._kept_faults)

    def reset(self, keeps_scores: bool) -> Iterable[None]:
        """Drops the kept scores, and sets whether those of the next tasks are kept."""
        self._kept, self._kept_faults = Spool() if keeps_scores else None, []
        return ()

    def _keep(self, job: Job[Scored]) -> Job[Scored]:
        if self._kept is not None:
            self._kept[len(self._kept)] = job
        return job


@dataclass(frozen=True)
class Workload:
    """What to do, the input and the blocks of it to do, and the processes that will do them."""

    spec: RunSpec
    collection: Collection
    blocks: list[Block]
    layout: Layout

    def with_spec(self, **changes: Any) -> "Workload":
        """The same workload, with some fields of its spec changed."""
        return replace(self, spec=replace(self.spec, **changes))

    def part(self, part: int, parts: int) -> "Workload":
        """Part `part`, from 1, of a job array. The first counts references that have no input."""
        blocks = part_of(self.blocks, part, parts)
        ids = (self.collection.ids[index] for block in blocks for index in block.members)
        whole = self.spec.evaluation
        evaluation = whole and whole.of_part(ids, takes_missing=part == 1)
        return replace(self, blocks=blocks).with_spec(evaluation=evaluation)

    def tasks(self, workers: int) -> Iterator[Task]:
        """The blocks, in tasks of sizes that suit this many workers."""
        return in_tasks(self.blocks, self.collection, workers)

    def workers(self) -> AbstractContextManager[Executor[Worker]]:
        """Loads the models and starts the processes, which end with the `with` block."""
        if self.collection.seconds:
            from rescore.batch.audio import share_recogniser

            share_recogniser(self.collection, self.blocks, self.spec.config, self.layout)
        return open_executor(self.layout, partial(Worker.factory, self.spec))

    def recognise(self, executor: Executor[Worker]) -> None:
        """Stores what the recogniser gives with each recording, for any later pass or worker."""
        if self.collection.seconds:
            tasks = self.tasks(executor.workers)
            with _progress_bar(self) as advance:
                for index, utterance in executor.share(Worker.recognised, tasks):
                    self.collection[index] = utterance
                    advance(index)

    def warn_of_one_recording(self) -> None:
        """Warns if context will run through the whole input only because its ids look alike."""
        config = self.spec.config
        if (config.context or config.dynamic) and self.collection.is_one_guessed_recording:
            logger.warning(
                "the ids suggest that all %d utterances are one recording; "
                "if they are not, give --recordings",
                len(self.collection),
            )


class Results:
    """The rescored utterances of a run, which wait on disk and come in the order of the input."""

    def __init__(self) -> None:
        self._utterances: Spool[Utterance] = Spool()
        self.stats: dict[int, UtteranceStats] = {}

    def add(self, result: Evaluated) -> None:
        """Stores a result, in the place of any earlier one for the same utterance."""
        utterance, stats = result
        self._utterances[stats.index], self.stats[stats.index] = utterance, stats

    def __iter__(self) -> Iterator[Utterance]:
        return (self._utterances[index] for index in sorted(self.stats))


@contextmanager
def rescoring(
    workload: Workload, output: Path | None, *, resume: bool
) -> Iterator[tuple[Results, RunReport]]:
    """Rescores a workload. Its progress is kept beside any `output` until the `with` block ends.

    Whole lattices take much time and room to keep, so that is done only if `resume` is set.
    """
    spec, results = workload.spec, Results()
    with ExitStack() as stack:
        progress = None
        if output and (resume or spec.reduction.holds is not Holds.LATTICE):
            from rescore.batch.progress import open_progress

            progress = stack.enter_context(
                open_progress(output, spec, workload.collection, workload.blocks, resume=resume)
            )
        workload.warn_of_one_recording()
        if progress:
            workload = _resumed(workload, progress.earlier_results(), results)
        with workload.workers() as executor, _progress_bar(workload) as advance:
            for result in executor.share(Worker.results, workload.tasks(executor.workers)):
                results.add(result)
                advance(result[1].index)
                if progress:
                    progress.add(result)
        report = RunReport(results.stats.values())
        report.warn()
        yield results, report


def _resumed(workload: Workload, earlier: Iterable[Evaluated], results: Results) -> Workload:
    """Adds the earlier results that can be used, and returns the work that is left."""
    unexplained = set()
    for utterance, stats in earlier:
        if workload.spec.explains and not stats.explanation:
            unexplained.add(stats.index)
        else:
            results.add((utterance, stats))
    if again := unexplained - results.stats.keys():
        logger.info("%d utterances were done without --report, and are done again", len(again))
    blocks = workload.blocks
    left = [block for block in blocks if not results.stats.keys() >= set(block.members)]
    if len(left) < len(blocks):
        waiting, in_all = (sum(len(x.members) for x in some) for some in (left, blocks))
        logger.info("resuming: %d of %d utterances are done", in_all - waiting, in_all)
    return replace(workload, blocks=left)


def _progress_bar(workload: Workload) -> AbstractContextManager[Callable[[int], None]]:
    """Only audio is slow enough to need one."""
    if not workload.collection.seconds:
        return nullcontext(lambda _: None)
    from rescore.batch.audio import progress_bar

    return progress_bar(workload.collection, workload.blocks)
