"""Tuning on a development set.

The models run once over n-best lists. A lattice holds too many paths to cache, so each of a few
passes adds its best paths under the latest weights to those already seen.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from rescore.formats.collection import Collection
from rescore.lattice.lattice import FINAL, Lattice, Weights
from rescore.lattice.paths import best_paths
from rescore.metrics.evaluation import Evaluation
from rescore.metrics.wer import total
from rescore.search.candidates import Candidates, Group
from rescore.search.jobs import Job
from rescore.search.optimise import Point, optimise
from rescore.search.run import Run
from rescore.search.scored import Scored
from rescore.search.search import Search
from rescore.search.settings import Settings
from rescore.spool import Spool

_LATTICE_ROUNDS = 2
_PATHS_FROM_A_LATTICE = 200
_SIGNIFICANT_DIGITS = 4


class Tuner:
    def __init__(
        self,
        search: Search,
        collection: Collection,
        evaluation: Evaluation,
        *,
        keep_going: bool = False,
    ) -> None:
        self._search, self._collection, self._evaluation = search, collection, evaluation
        self._keep_going = keep_going
        self._groups: dict[int, list[Group]] = defaultdict(list)
        self._scored_lists: Spool[Job] = Spool()
        self._own_weights: set[Weights] = set()
        self._has_lattices = False
        for lattice in (utterance.lattice for utterance in collection):
            self._has_lattices |= not lattice.is_tree
            if lattice.word.max() > FINAL:
                self._own_weights.add(lattice.weights)

    def tune(self) -> Run:
        """The run with the fewest errors. If none beats the first pass, one that keeps it."""
        runs = [self._run(self._search.settings, gather=True)]
        for rounds_left in reversed(range(_LATTICE_ROUNDS if self._has_lattices else 1)):
            if self._groups:
                search = runs[-1].search
                candidates = Candidates(
                    list(self._groups.values()), search.mixture.vocabulary_sizes
                )
                point = optimise(candidates, search.mixture.mixing)
                runs.append(self._run(_settings_at(point, search.settings), gather=rounds_left > 0))
        best = min(runs[1:] or runs, key=lambda run: total(run.tally.rescored.values()).errors)
        gain = (
            total(best.tally.first_pass.values()).errors
            - total(best.tally.rescored.values()).errors
        )
        if gain <= 0 and (unchanged := self._unchanged(best.search.settings)):
            return self._run(unchanged, gather=False)
        return best

    def _run(self, settings: Settings, *, gather: bool) -> Run:
        run = Run(
            self._search.with_settings(settings), self._evaluation, keep_going=self._keep_going
        )
        run.search.wants_all_paths = False
        for job in self._jobs(run.search):
            result = run.finish(job)
            run.count(job.utterance, result)
            if gather:
                self._gather(job, result.lattice)
        return run

    def _jobs(self, search: Search) -> Iterator[Job]:
        """The models' scores on n-best lists do not depend on the weights, so they are kept."""
        if kept := len(self._scored_lists):
            yield from map(self._scored_lists.__getitem__, range(kept))
            return
        for place, job in enumerate(search.score(self._collection)):
            if not self._has_lattices:
                self._scored_lists[place] = job
            yield job

    def _gather(self, job: Job, rescored: Lattice) -> None:
        key = job.utterance.id
        if isinstance(job.work, Scored) and key in self._evaluation.references:
            paths = best_paths(
                rescored, None if job.utterance.lattice.is_tree else _PATHS_FROM_A_LATTICE
            )
            errors = [self._evaluation.count(key, rescored.spell(path)).errors for path in paths]
            self._groups[job.index].append(Group.of(job.work, paths, errors))

    def _unchanged(self, settings: Settings) -> Settings | None:
        """The first pass, as settings. None if its utterances differ in their weights."""
        if len(self._own_weights) > 1:
            return None
        own = next(iter(self._own_weights), Weights())
        return replace(
            settings, lm_scale=0.0, word_penalty=own.word_penalty, old_lm_weight=own.lm_scale
        )


def _settings_at(point: Point, settings: Settings) -> Settings:
    def rounded(value: float) -> float:
        return float(f"{round(value, 9):.{_SIGNIFICANT_DIGITS}g}")

    return replace(
        settings,
        weights=tuple(map(rounded, point.mixing.weights)),
        unseen_words=point.mixing.unseen_words,
        lm_scale=rounded(point.lm_scale),
        word_penalty=rounded(point.word_penalty),
        old_lm_weight=rounded(point.old_lm_weight),
    )
