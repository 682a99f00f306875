"""The n-best stage: costly or right-to-left models score whole hypotheses, after the others.

If only the winner is wanted, they score lazily: only as far as it takes to find it.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from rescore.config import Config
from rescore.lattice.lattice import Lattice
from rescore.lattice.paths import NO_LABEL, best_path, best_paths
from rescore.lattice.prune import lowest_within
from rescore.lm.interface import BATCH_TOKENS, END, WordTable
from rescore.lm.mixture import Mixture, NbestModel, Reversed
from rescore.pipeline.jobs import Estimated, Job, Scored, Session, in_batches
from rescore.pipeline.push_forward import PushForward
from rescore.utils.arrays import Bools, Floats, Ints

# On LibriSpeech's dev-clean, these change the choice in about one list of two hundred.
_WORDS_AFTER = 2  # a difference, that are always scored
_CLOSE_BEAMS = 0.5
# A later round finds the first one's work in the model's cache, if that was not too much.
_WORDS_TOGETHER = 600


class NbestStage:
    """Fills the columns of the models that were left out of the lattice search.

    Paths over `beam` behind are dropped first, by `mixture` as it is before this stage. `final` is
    what will choose the winner, if nothing else is wanted.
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
        """Shortlists each job's paths and scores them. `session` carries the models' states."""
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
        estimated = [
            Estimated(job.work.lattice, job.work.labels, self._estimate(job)) for job in jobs
        ]
        models = sorted(self._models.items(), key=lambda x: not isinstance(x[1], Reversed))
        for column, model in models:
            stage = PushForward(model.inner, self._table, session.states.get(column))
            if isinstance(model, Reversed):
                scores = _right_to_left(stage, estimated, follows)
            else:
                # Only the last model can tell which contests are close.
                if self._final and column == models[-1][0]:
                    rescored = partial(_with_column, jobs, column, *self._final)
                    scored = score_lazily(stage, estimated, follows, rescored, self._final[1])
                else:
                    scored = stage.score(estimated, follows)
                scores = [(x.logp[:, 0], x.known[:, 0]) for x in scored]
                session.states[column] = stage.carried
            for job, (logp, known) in zip(jobs, scores, strict=True):
                job.work.logp[:, column], job.work.known[:, column] = logp, known

    def _estimate(self, job: Job[Scored]) -> Floats:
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
    stage: PushForward, batch: list[Estimated], follows: list[bool]
) -> list[tuple[Floats, Bools]]:
    """Each path's score goes on its end of sentence. Its context is the utterances after it."""
    paths = [best_paths(each.lattice) for each in batch]
    mirrored = [_mirrored(*pair) for pair in zip(batch, paths, strict=True)]
    backward = stage.score(mirrored[::-1], [False, *follows[:0:-1]])[::-1]
    return [_by_arc(*each) for each in zip(batch, paths, backward, strict=True)]


def _mirrored(estimated: Estimated, paths: list[Ints]) -> Estimated:
    labels = [estimated.labels[path] for path in paths]
    for path_labels in labels:
        path_labels[path_labels > END] = path_labels[path_labels > END][::-1]
    arcs = np.concatenate(paths)
    return Estimated(
        estimated.lattice.along(paths), np.concatenate(labels), estimated.estimate[arcs]
    )


def _by_arc(estimated: Estimated, paths: list[Ints], backward: Scored) -> tuple[Floats, Bools]:
    arcs, logp = np.concatenate(paths), np.zeros(len(estimated.labels))
    firsts = np.cumsum([0, *map(len, paths[:-1])])
    logp[arcs[estimated.labels[arcs] == END]] = np.add.reduceat(backward.logp[:, 0], firsts)
    return logp, ~np.isin(estimated.labels, backward.labels[~backward.known[:, 0]])


def score_lazily(
    stage: PushForward,
    batch: Sequence[Estimated],
    follows: Sequence[bool],
    rescored: Callable[[int, Scored], Lattice],
    config: Config,
) -> list[Scored]:
    """As `stage.score`, but the scores serve only to choose each winner.

    Most of a hypothesis comes after its last difference from better ones, and scores much as it
    does there. So at first it borrows those scores, and only a close contest is scored to its end.
    `rescored` gives the lattice that the winner is chosen from, for a place in `batch` and some
    scores.
    """
    done: list[Scored] = []
    for group in _in_groups(batch):
        places = slice(len(done), len(done) + len(group))
        carried, needed = stage.carried, [each.needed for each in group]
        while True:
            stage.carried = carried
            scores = stage.score(batch[places], follows[places], needed)
            filled = list(map(_Borrowing.filled, group, scores))
            for at, (each, scored) in enumerate(zip(group, filled, strict=True), places.start):
                each.ask_for_contenders(rescored(at, scored), config)
            needed = [each.needed for each in group]
            if not any(arcs.any() for arcs in needed):
                break
        done += filled
    return done


class _Borrowing:
    """Each arc has the score of its lender, which may be itself. A graph borrows nothing."""

    def __init__(self, estimated: Estimated) -> None:
        lattice, labels = estimated.lattice, estimated.labels
        paths = best_paths(lattice) if lattice.is_tree else []
        self._paths = sorted(paths, key=lambda path: -estimated.estimate[path].sum())
        self._lender, self._logp = np.arange(len(estimated)), np.zeros(0)
        spoken = [path[labels[path] != NO_LABEL] for path in self._paths]
        lenders: dict[tuple[tuple[int, ...], int], int] = {}
        beginnings = []
        for arcs in spoken:
            ngrams = _numbered_ngrams(labels[arcs].tolist())
            self._lender[arcs] = list(map(lenders.setdefault, ngrams, arcs.tolist()))
            beginnings.append(arcs[arcs <= arcs[self._lender[arcs] == arcs].max(initial=-1)])
        for arcs in beginnings:  # the model must read these words anyway
            self._lender[arcs] = arcs
        self.new_words = len(lenders) or len(estimated)

        # The words that all begin with cannot change the winner, except by the untuned rule.
        self._matters = np.ones(len(estimated), bool)
        if spoken and not lattice.profile:
            shared = _shared_length([labels[arcs] for arcs in spoken])
            self._matters[np.concatenate([arcs[:shared] for arcs in spoken])] = False
        self.needed: Bools = self._matters & (self._lender == np.arange(len(estimated)))

    def filled(self, scored: Scored) -> Scored:
        """Takes the scores that were needed, and lends them."""
        earlier: Floats | float = self._logp if self._logp.size else 0.0
        self._logp = np.where(self.needed[:, None], scored.logp, earlier)
        return replace(scored, logp=self._logp[self._lender])

    def ask_for_contenders(self, rescored: Lattice, config: Config) -> None:
        scores = rescored.scores()
        totals = np.array([scores[path].sum() for path in self._paths])
        # A borrowed score's error counts at the new LM's scale, whatever the old LM's.
        scale = max(rescored.weights.lm_scale, config.lm_scale or 0.0)
        floor = lowest_within(totals.max(initial=-np.inf), _CLOSE_BEAMS * config.beam * scale)
        self.needed = np.zeros(len(scores), bool)
        if len(close := np.flatnonzero(totals >= floor)) > 1:
            arcs = np.concatenate([self._paths[place] for place in close])
            self.needed[arcs] = self._matters[arcs] & (self._lender[arcs] != arcs)
            self._lender[arcs] = arcs


def _numbered_ngrams(labels: list[int]) -> Iterator[tuple[tuple[int, ...], int]]:
    """A phrase is far likelier the second time, so each n-gram comes with its count so far."""
    counts: Counter[tuple[int, ...]] = Counter()
    for end in range(len(labels)):
        ngram = tuple(labels[max(end - _WORDS_AFTER, 0) : end + 1])
        counts[ngram] += 1
        yield ngram, counts[ngram]


def _shared_length(texts: list[Ints]) -> int:
    shortest = min(map(len, texts))
    starts = np.array([text[:shortest] for text in texts])
    return int(np.append((starts == starts[0]).all(0), False).argmin())


def _in_groups(batch: Sequence[Estimated]) -> Iterator[list[_Borrowing]]:
    group: list[_Borrowing] = []
    words = 0
    for estimated in batch:
        group.append(_Borrowing(estimated))
        words += group[-1].new_words
        if words >= _WORDS_TOGETHER:
            yield group
            group, words = [], 0
    if group:
        yield group
