"""Tuning on a development set.

The models run once over n-best lists. A lattice holds too many paths to cache, so each of a few
passes adds its best paths under the latest weights to those already seen.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rescore.formats.collection import Collection
from rescore.lattice.lattice import FINAL, Lattice, Weights
from rescore.lattice.paths import best_paths
from rescore.lm.deferred import Deferred
from rescore.metrics.evaluation import Evaluation
from rescore.metrics.wer import total
from rescore.search.candidates import Candidates, Group
from rescore.search.jobs import Job
from rescore.search.optimise import Point, optimise
from rescore.search.run import Run
from rescore.search.search import Search
from rescore.search.settings import Settings, Shortlist
from rescore.spool import Spool

_ROUNDS_WHEN_SCORES_MOVE = 2
_PATHS_FROM_A_LATTICE = 200
_SIGNIFICANT_DIGITS = 4
_RATE_FACTORS, _DECAY_FACTORS = (1 / 3, 3), (1 / 5, 5)
_LUCK = 0.1  # times the root of the errors: a smaller gain does not change a rate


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
        self._scored: Spool[Job] = Spool()
        self._own_weights: set[Weights] = set()
        self._has_lattices = False
        for lattice in (utterance.lattice for utterance in collection):
            self._has_lattices |= not lattice.is_tree
            if lattice.word.max() > FINAL:
                self._own_weights.add(lattice.weights)

    def tune(self) -> Run:
        """The run with the fewest errors. If none beats the first pass, one that keeps it."""
        settings = self._for_shortlists() if self._search.costly_columns else self._search.settings
        scores_move = self._has_lattices or settings.dynamic
        runs = [self._run(settings, gather=True)]
        for rounds_left in reversed(range(_ROUNDS_WHEN_SCORES_MOVE if scores_move else 1)):
            if self._groups:
                search = runs[-1].search
                candidates = Candidates(
                    list(self._groups.values()), search.mixture.vocabulary_sizes
                )
                point = optimise(candidates, search.mixture.mixing)
                runs.append(self._run(_settings_at(point, search.settings), gather=rounds_left > 0))
        best = min(runs[1:] or runs, key=_errors)
        if settings.adapts and best.search.mixture.heads():
            best = self._with_best_rates(best, is_latest=best is runs[-1])
        gain = total(best.tally.first_pass.values()).errors - _errors(best)
        if gain <= 0 and (unchanged := self._unchanged(best.search.settings)):
            # What was kept may be boosted, or a shortlist without the first pass's choice.
            self._search = Search(best.search.mixture, unchanged, best.search.old_lm)
            self._scored = Spool()
            return self._run(unchanged)
        return best

    def _for_shortlists(self) -> Settings:
        """The other models choose what a costly one sees, so they are tuned by themselves first."""
        search, settings = self._search, self._search.settings
        models = search.early_mixture.models
        early = [column for column, model in enumerate(models) if not isinstance(model, Deferred)]
        alone = replace(
            settings.with_models(tuple(settings.models[column] for column in early)),
            dynamic=False,
            adapt_text=None,
        )
        cheap = Search(alone.mixture_of([models[at] for at in early]), alone, search.old_lm)
        tuner = Tuner(cheap, self._collection, self._evaluation, keep_going=self._keep_going)
        tuned = tuner.tune().search
        if not tuned.settings.lm_scale:
            return settings
        weights, exponents = np.array(search.mixture.mixing.weights), np.zeros(len(models))
        weights[early] = weights[early].sum() * np.array(tuned.mixture.mixing.weights)
        exponents[early] = tuned.settings.exponents or 0.0
        shortlist = Shortlist(
            tuple(map(_rounded, weights.tolist())),
            tuple(exponents.tolist()),
            tuned.settings.lm_scale,
            tuned.settings.word_penalty or 0.0,
            tuned.settings.old_lm_weight,
            tuned.settings.unseen_words,
        )
        return replace(settings, shortlist=shortlist).for_shortlist()

    def _with_best_rates(self, best: Run, *, is_latest: bool) -> Run:
        def better(best: Run, trials: list[Settings]) -> Run:
            nonlocal is_latest
            runs = []
            for trial in trials:
                runs.append(self._run(trial, search_again=not is_latest))
                is_latest = True
            run = min(runs, key=_errors)
            return run if _errors(run) < _errors(best) - _LUCK * math.sqrt(_errors(best)) else best

        settings = best.search.settings
        rates = (_rounded(settings.rule.rate * factor) for factor in _RATE_FACTORS)
        best = better(best, [replace(settings, dynamic_rate=rate) for rate in rates])
        if (settings := best.search.settings).dynamic_rule == "rms":
            decays = (_rounded(min(settings.dynamic_decay * x, 1)) for x in _DECAY_FACTORS)
            best = better(best, [replace(settings, dynamic_decay=decay) for decay in decays])
        return best

    def _run(self, settings: Settings, *, gather: bool = False, search_again: bool = True) -> Run:
        search = self._search.with_settings(settings)
        search.wants_all_paths = False
        run = Run(search, self._evaluation, keep_going=self._keep_going)
        if gather and not self._has_lattices:
            self._groups.clear()
        for job in search.adapt(self._jobs(search, search_again)):
            result = run.finish(job)
            run.count(job.utterance, result)
            run.count_static(job)
            if gather:
                self._gather(job, result.lattice)
        return run

    def _jobs(self, search: Search, search_again: bool) -> Iterator[Job]:
        """Static scores are kept: for lists they suit any weights, and for lattices any rates."""
        if len(self._scored) and not (self._has_lattices and search_again):
            yield from map(self._scored.__getitem__, range(len(self._scored)))
            return
        self._scored = Spool()
        for place, job in enumerate(search.score_late(search.score_early(self._collection))):
            if not self._has_lattices or search.settings.adapts:
                self._scored[place] = job
            yield job

    def _gather(self, job: Job, rescored: Lattice) -> None:
        key = job.utterance.id
        if not job.fault and key in self._evaluation.references:
            paths = best_paths(
                rescored, None if job.utterance.lattice.is_tree else _PATHS_FROM_A_LATTICE
            )
            errors = [self._evaluation.count(key, rescored.spell(path)).errors for path in paths]
            self._groups[job.index].append(Group.of(job.scored, paths, errors))

    def _unchanged(self, settings: Settings) -> Settings | None:
        """The first pass, as settings. None if its utterances differ in their weights."""
        if len(self._own_weights) > 1:
            return None
        own = next(iter(self._own_weights), Weights())
        return replace(
            settings,
            lm_scale=0.0,
            word_penalty=own.word_penalty,
            old_lm_weight=own.lm_scale,
            boost=None,
            shortlist=None,
        )


def _errors(run: Run) -> int:
    return total(run.tally.rescored.values()).errors


def _rounded(value: float) -> float:
    return float(f"{round(value, 9):.{_SIGNIFICANT_DIGITS}g}")


def _settings_at(point: Point, settings: Settings) -> Settings:
    mixing = point.mixing
    if settings.adapts:
        rate = settings.rule.rate
        settings = replace(settings, cache_weight=_rounded(mixing.cache_weight), dynamic_rate=rate)
    return replace(
        settings,
        weights=tuple(map(_rounded, mixing.weights)),
        exponents=tuple(map(_rounded, mixing.exponents)) if any(mixing.exponents) else None,
        unseen_words=mixing.unseen_words,
        lm_scale=_rounded(point.lm_scale),
        word_penalty=_rounded(point.word_penalty),
        old_lm_weight=_rounded(point.old_lm_weight),
    )
