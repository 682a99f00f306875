"""A worker's side of tuning: it tries settings, and keeps the static scores of its own jobs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from rescore.batch.blocks import Task
from rescore.batch.plan import Plan
from rescore.batch.stats import UtteranceStats
from rescore.config import Config
from rescore.lattice.lattice import Lattice
from rescore.lattice.paths import best_paths
from rescore.parallel.executor import Recipe
from rescore.parallel.shards import Shards
from rescore.search.jobs import Job
from rescore.search.pipeline import Pipeline, Wanted
from rescore.spool import Spool
from rescore.tuning.candidates import Group

_PATHS_FROM_A_LATTICE = 200

Outcome = tuple[UtteranceStats, Group | None]


@dataclass(frozen=True)
class Trial:
    settings: Config  # its models are among those that were loaded
    wanted: Wanted
    gathers: bool  # candidates
    keeps: bool  # the scored jobs, for `replay`


class Trier:
    def __init__(self, plan: Plan) -> None:
        self._judge = plan.judge()
        self._latest = self.search = self._judge.search
        self._kept: Spool[Job] = Spool()

    @classmethod
    def recipe(cls, plan: Plan, shards: Shards) -> Recipe["Trier"]:
        return partial(cls, plan.for_rank(shards))

    def forget(self, _: None) -> Iterable[None]:
        self._kept = Spool()
        return ()

    def score(self, task: tuple[Trial, Task]) -> Iterator[Outcome]:
        trial, task = task
        search = self._search_for(trial)
        jobs = search.score_late(search.score_early(task.jobs(context=trial.settings.context)))
        return self._outcomes(search, map(self._keep, jobs) if trial.keeps else jobs, trial)

    def replay(self, trial: Trial) -> Iterator[Outcome]:
        jobs = map(self._kept.__getitem__, range(len(self._kept)))
        return self._outcomes(self._search_for(trial), jobs, trial)

    def _keep(self, job: Job) -> Job:
        self._kept[len(self._kept)] = job
        return job

    def _search_for(self, trial: Trial) -> Pipeline:
        """Kept jobs index the latest search's word table, so that search stays while it can."""
        settings, latest = trial.settings, self._latest.settings
        if (settings.models, settings.boost) != (latest.models, latest.boost) or (
            settings.adapt_text != latest.adapt_text
        ):
            self._latest = self.search.with_models_of(settings)
        return self._latest.with_settings(settings, trial.wanted)

    def _outcomes(self, search: Pipeline, jobs: Iterable[Job], trial: Trial) -> Iterator[Outcome]:
        judge = replace(self._judge, search=search)
        for job in search.adapt(jobs):
            result, verdict = judge.result(job)
            has_candidates = trial.gathers and verdict.errors and not job.fault
            yield verdict, self._candidates(job, result.lattice) if has_candidates else None

    def _candidates(self, job: Job, rescored: Lattice) -> Group:
        evaluation, utterance = self._judge.evaluation, job.utterance
        assert evaluation
        paths = best_paths(rescored, None if utterance.lattice.is_tree else _PATHS_FROM_A_LATTICE)
        errors = evaluation.count_each(utterance.id, map(rescored.spell, paths))
        return Group.of(job.scored, self.search.settings.lengths(job.scored.lattice), paths, errors)
