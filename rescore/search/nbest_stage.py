"""Models that score whole hypotheses, after the others: right-to-left ones, and costly ones."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from rescore.arrays import Bools, Floats, Ints
from rescore.config import Config
from rescore.lattice.lattice import Lattice
from rescore.lattice.paths import best_paths
from rescore.lattice.prune import lowest_within
from rescore.lm.interface import BATCH_TOKENS
from rescore.lm.mixture import Mixture
from rescore.lm.nbest_model import NbestModel, Reversed
from rescore.lm.table import END, WordTable
from rescore.search.jobs import Job, in_batches
from rescore.search.push_forward import Guided, PushForward
from rescore.search.scored import Scored
from rescore.search.session import Session


class NbestStage:
    """`early` is the mixture as it is without them. Paths over `beam` behind in it are dropped."""

    def __init__(self, early: Mixture, settings: Config, table: WordTable, beam: float) -> None:
        self._early, self._settings, self._table, self._beam = early, settings, table, beam
        self._models: Mapping[int, NbestModel] = {
            column: model
            for column, model in enumerate(early.models)
            if isinstance(model, NbestModel)
        }

    def score(self, jobs: Iterable[Job], memory: Session) -> Iterator[Job]:
        shortlisted = map(self._shortlist, jobs)
        for batch in in_batches(shortlisted, BATCH_TOKENS, whole_contexts=True):
            if sound := [job for job in batch if not job.fault]:
                self._score_batch(sound, memory)
            yield from batch

    def _shortlist(self, job: Job) -> Job:
        if job.fault or (job.lattice.is_tree and self._beam == np.inf):
            return job
        lattice = self._so_far(job)
        paths, scores = best_paths(lattice), lattice.scores()
        floor = lowest_within(scores[paths[0]].sum(), self._beam * lattice.weights.unit)
        job.work = job.scored.along([path for path in paths if scores[path].sum() >= floor])
        return job

    def _score_batch(self, jobs: list[Job], memory: Session) -> None:
        follows = [job.follows for job in jobs]
        guided = [Guided(job.lattice, job.scored.labels, self._guide(job)) for job in jobs]
        for column, model in self._models.items():
            cover = PushForward(model.inner, self._table, memory.states.get(column))
            if isinstance(model, Reversed):
                scores = _right_to_left(cover, guided, follows)
            else:
                scores = [(x.logp[:, 0], x.known[:, 0]) for x in cover.score(guided, follows)]
                memory.states[column] = cover.carried
            for job, (logp, known) in zip(jobs, scores, strict=True):
                job.scored.logp[:, column], job.scored.known[:, column] = logp, known

    def _guide(self, job: Job) -> Floats:
        """Whole lists keep the first pass as context, so their scores suit any weights."""
        if job.utterance.lattice.is_tree and self._beam == np.inf:
            return job.lattice.scores()
        return self._so_far(job).scores()

    def _so_far(self, job: Job) -> Lattice:
        has_early_model = len(self._models) < len(self._early.models)
        return job.scored.rescored(self._early, self._settings) if has_early_model else job.lattice


def _right_to_left(
    cover: PushForward, batch: list[Guided], follows: list[bool]
) -> list[tuple[Floats, Bools]]:
    """Each path's score goes on its end of sentence. Its context is the utterances after it."""
    paths = [best_paths(each.lattice) for each in batch]
    mirrored = [_mirrored(*pair) for pair in zip(batch, paths, strict=True)]
    backward = cover.score(mirrored[::-1], [False, *follows[:0:-1]])[::-1]
    return [_by_arc(*each) for each in zip(batch, paths, backward, strict=True)]


def _mirrored(guided: Guided, paths: list[Ints]) -> Guided:
    labels = [guided.labels[path] for path in paths]
    for path_labels in labels:
        path_labels[path_labels > END] = path_labels[path_labels > END][::-1]
    arcs = np.concatenate(paths)
    return Guided(guided.lattice.along(paths), np.concatenate(labels), guided.guide[arcs])


def _by_arc(guided: Guided, paths: list[Ints], backward: Scored) -> tuple[Floats, Bools]:
    arcs, logp = np.concatenate(paths), np.zeros(len(guided.labels))
    firsts = np.cumsum([0, *map(len, paths[:-1])])
    logp[arcs[guided.labels[arcs] == END]] = np.add.reduceat(backward.logp[:, 0], firsts)
    return logp, ~np.isin(guided.labels, backward.labels[~backward.known[:, 0]])
