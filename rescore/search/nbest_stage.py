"""The n-best stage: models that score whole hypotheses, after the others.

They are the right-to-left ones, and the costly ones.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import numpy as np

from rescore.arrays import Bools, Floats, Ints
from rescore.config import Config
from rescore.lattice.lattice import Lattice
from rescore.lattice.paths import best_path, best_paths
from rescore.lattice.prune import lowest_within
from rescore.lm.interface import BATCH_TOKENS
from rescore.lm.mixture import Mixture
from rescore.lm.nbest_model import NbestModel, Reversed
from rescore.lm.table import END, WordTable
from rescore.search.jobs import Job, in_batches
from rescore.search.lazy_scoring import score_lazily
from rescore.search.push_forward import PushForward
from rescore.search.scored import Guided, Scored
from rescore.search.session import Session


class NbestStage:
    """Paths over `beam` behind are dropped, by `mixture` as it is before this stage.

    `final` is what will choose the winner, if nothing else is wanted.
    """

    def __init__(
        self,
        mixture: Mixture,
        config: Config,
        table: WordTable,
        beam: float,
        final: tuple[Mixture, Config] | None = None,
    ) -> None:
        self._mixture, self._config, self._table, self._beam = mixture, config, table, beam
        self._final = final
        self._models: Mapping[int, NbestModel] = {
            column: model
            for column, model in enumerate(mixture.models)
            if isinstance(model, NbestModel)
        }

    def score(self, jobs: Iterable[Job[Scored]], session: Session) -> Iterator[Job[Scored]]:
        for batch in in_batches(map(self._shortlist, jobs), BATCH_TOKENS, whole_contexts=True):
            self._fill_columns(batch, session)
            yield from batch

    def _shortlist(self, job: Job[Scored]) -> Job[Scored]:
        if job.work.lattice.is_tree and self._beam == np.inf:
            return job
        lattice = self._so_far(job.work)
        paths, scores = best_paths(lattice), lattice.scores()
        floor = lowest_within(scores[paths[0]].sum(), self._beam * lattice.weights.unit)
        # The untuned rule measures the others against the first pass's best.
        is_cautious = job.work.lattice.profile and self._config.is_cautious
        best = best_path(job.work.lattice)[-1] if is_cautious else None
        return job.holding(
            job.work.along([x for x in paths if scores[x].sum() >= floor or x[-1] == best])
        )

    def _fill_columns(self, jobs: list[Job[Scored]], session: Session) -> None:
        follows = [job.follows for job in jobs]
        guided = [Guided(job.work.lattice, job.work.labels, self._guide(job)) for job in jobs]
        models = sorted(self._models.items(), key=lambda x: not isinstance(x[1], Reversed))
        for column, model in models:
            stage = PushForward(model.inner, self._table, session.states.get(column))
            if isinstance(model, Reversed):
                scores = _right_to_left(stage, guided, follows)
            else:
                # Only the last model can tell which contests are close.
                if self._final and column == models[-1][0]:
                    rescored = partial(_with_column, jobs, column, *self._final)
                    scored = score_lazily(stage, guided, follows, rescored, self._final[1])
                else:
                    scored = stage.score(guided, follows)
                scores = [(x.logp[:, 0], x.known[:, 0]) for x in scored]
                session.states[column] = stage.carried
            for job, (logp, known) in zip(jobs, scores, strict=True):
                job.work.logp[:, column], job.work.known[:, column] = logp, known

    def _guide(self, job: Job[Scored]) -> Floats:
        """Whole lists keep the first pass as context, so their scores suit any weights."""
        if job.utterance.lattice.is_tree and self._beam == np.inf:
            return job.work.lattice.scores()
        return self._so_far(job.work).scores()

    def _so_far(self, scored: Scored) -> Lattice:
        has_other_models = len(self._models) < len(self._mixture.models)
        return scored.rescored(self._mixture, self._config) if has_other_models else scored.lattice


def _with_column(
    jobs: list[Job[Scored]], column: int, mixture: Mixture, config: Config, at: int, new: Scored
) -> Lattice:
    scored = jobs[at].work
    scored.logp[:, column], scored.known[:, column] = new.logp[:, 0], new.known[:, 0]
    return scored.rescored(mixture, config)


def _right_to_left(
    stage: PushForward, batch: list[Guided], follows: list[bool]
) -> list[tuple[Floats, Bools]]:
    """Each path's score goes on its end of sentence. Its context is the utterances after it."""
    paths = [best_paths(each.lattice) for each in batch]
    mirrored = [_mirrored(*pair) for pair in zip(batch, paths, strict=True)]
    backward = stage.score(mirrored[::-1], [False, *follows[:0:-1]])[::-1]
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
