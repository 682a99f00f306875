"""A worker's side of tuning: it tries settings, and keeps the static scores of its own jobs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Self

from rescore.batch.blocks import Task
from rescore.batch.evaluate import evaluate
from rescore.batch.spec import RunSpec, UtteranceStats
from rescore.config import Config
from rescore.lattice.paths import best_paths
from rescore.metrics.evaluation import scored_words
from rescore.parallel.executor import Factory, Shards
from rescore.pipeline.jobs import Faults, Job, Rescored, Scored
from rescore.pipeline.pipeline import Pipeline, Wanted
from rescore.tuning.candidates import Group
from rescore.utils.spool import Spool

_PATHS_FROM_A_LATTICE = 200

Outcome = tuple[UtteranceStats, Group | None]


@dataclass(frozen=True)
class Trial:
    config: Config  # its models are among those that were loaded
    wanted: Wanted
    gathers: bool  # candidates
    keeps: bool  # the scored jobs, for `replay`


class TuningWorker:
    def __init__(self, spec: RunSpec, shards: Shards) -> None:
        self._spec = spec
        self._latest = self.pipeline = spec.pipeline(shards)
        self._kept: Spool[Job[Scored]] = Spool()
        self._kept_faults: Faults = []

    @classmethod
    def factory(cls, spec: RunSpec, shards: Shards) -> Factory[Self]:
        return partial(cls, spec, shards)

    def forget(self, _: None) -> Iterable[None]:
        self._kept, self._kept_faults = Spool(), []
        return ()

    def score(self, task: tuple[Trial, Task]) -> Iterator[Outcome]:
        trial, blocks = task
        pipeline, faults = self._pipeline_for(trial), Faults()
        jobs = pipeline.score(blocks.jobs(context=trial.config.context), faults)
        yield from self._outcomes(
            pipeline, map(self._keep, jobs) if trial.keeps else jobs, faults, trial
        )
        self._kept_faults += faults

    def replay(self, trial: Trial) -> Iterator[Outcome]:
        jobs = map(self._kept.__getitem__, range(len(self._kept)))
        return self._outcomes(self._pipeline_for(trial), jobs, self._kept_faults, trial)

    def _keep(self, job: Job[Scored]) -> Job[Scored]:
        self._kept[len(self._kept)] = job
        return job

    def _pipeline_for(self, trial: Trial) -> Pipeline:
        """Kept jobs index the latest pipeline's word table, so that one stays while it can."""
        files = attrgetter("models", "boost", "boost_weight", "adapt_text", "corrections")
        if files(trial.config) != files(self._latest.config):
            self._latest = self.pipeline.with_models_of(trial.config)
        return self._latest.reweighted(trial.config, trial.wanted)

    def _outcomes(
        self, pipeline: Pipeline, jobs: Iterable[Job[Scored]], faults: Faults, trial: Trial
    ) -> Iterator[Outcome]:
        for rescored in pipeline.finish(jobs, faults):
            _, stats = evaluate(rescored, pipeline, self._spec)
            has_candidates = trial.gathers and stats.errors and not rescored.fault
            yield stats, self._candidates(rescored, pipeline) if has_candidates else None

    def _candidates(self, rescored: Rescored, pipeline: Pipeline) -> Group:
        evaluation, utterance = self._spec.evaluation, rescored.utterance
        assert evaluation
        most = None if rescored.choices.is_tree else _PATHS_FROM_A_LATTICE
        paths = best_paths(rescored.lattice, most)
        said, heard = (
            evaluation.references[utterance.id],
            replace(utterance, lattice=rescored.lattice),
        )
        errors = evaluation.count_each(utterance.id, (scored_words(heard, x, said) for x in paths))
        return Group.of(rescored, pipeline, paths, errors)
