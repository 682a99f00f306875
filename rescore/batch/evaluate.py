"""From a scored job to its result, and to the verdict on it."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from rescore.batch.blocks import Task
from rescore.batch.explanation import explain
from rescore.batch.stats import UtteranceStats
from rescore.formats.reduction import Reduction
from rescore.lattice.paths import best_path, best_words
from rescore.lattice.utterance import Utterance
from rescore.lm.table import END
from rescore.metrics.evaluation import Evaluation
from rescore.metrics.oracle import oracle_errors
from rescore.metrics.wer import WordErrors
from rescore.search.jobs import Job
from rescore.search.pipeline import Pipeline

logger = logging.getLogger(__name__)

Result = tuple[Utterance, UtteranceStats]


@dataclass(frozen=True)
class Judge:
    search: Pipeline
    evaluation: Evaluation | None = None
    reduce: Reduction = field(default_factory=Reduction)
    keep_going: bool = False
    explains: bool = False

    def results(self, task: Task) -> Iterator[Result]:
        jobs = task.jobs(context=self.search.settings.context)
        return map(self.result, self.search.score(jobs))

    def result(self, job: Job, heard: list[str] | None = None) -> Result:
        """`heard` is the recogniser's transcript, for a lattice whose best path is not that."""
        original = job.utterance
        whole, words, unknown = self._passed_through(job) if job.fault else self._rescored(job)
        result = self.reduce(whole)
        before = best_words(original.lattice) if heard is None else heard
        after = best_words(result.lattice)
        return result, UtteranceStats(
            job.index,
            original.id,
            job.recording,
            is_changed=before != after,
            is_passed_through=bool(job.fault),
            words=words,
            unknown=unknown,
            has_alternatives=not original.lattice.is_one_path,
            lacks_lm=original.lattice.lacks_lm and bool(before),
            kaldi_scale=original.lattice.weights.lm_scale if original.holds_old_lm else None,
            errors=self._errors(job, before, after),
            explanation=explain(self.search, job, before, after) if self.explains else None,
        )

    def _passed_through(self, job: Job) -> tuple[Utterance, int, list[str]]:
        assert job.fault
        if not self.keep_going:
            raise job.fault
        logger.warning("%s; %s", job.fault, job.utterance.fate)
        return job.utterance, 0, []

    def _rescored(self, job: Job) -> tuple[Utterance, int, list[str]]:
        """With it come the number of words on its best path, and those that no model knows."""
        search = self.search
        lattice = job.scored.rescored(search.mixture, search.settings)
        path = best_path(lattice)
        labels = job.scored.labels[path]
        unknown = labels[~job.scored.known[path].any(1)].tolist()
        holds_old_lm = job.utterance.holds_old_lm and not search.old_lm
        return (
            replace(job.utterance, lattice=lattice, holds_old_lm=holds_old_lm, is_rescored=True),
            int(np.count_nonzero(labels > END)),
            [search.table.spellings[label] for label in unknown],
        )

    def _errors(self, job: Job, before: list[str], after: list[str]) -> dict[str, WordErrors]:
        key, evaluation = job.utterance.id, self.evaluation
        if not evaluation or key not in evaluation.references:
            return {}
        transcripts = {"first_pass": before, "rescored": after}
        if job.static:
            lattice = job.static.rescored(self.search.mixture, self.search.settings)
            static = self.reduce(replace(job.utterance, lattice=lattice))
            transcripts["static"] = best_words(static.lattice)
        reference, lattice = evaluation.references[key], job.utterance.lattice
        return {
            **{system: evaluation.count(key, words) for system, words in transcripts.items()},
            "oracle": oracle_errors(reference, lattice, evaluation.comparison),
        }
