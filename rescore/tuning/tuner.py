"""Tuning on a development set.

The models run once over n-best lists. A lattice holds too many paths to cache, so each of a few
passes adds its best paths under the latest weights to those already seen.
"""

import logging
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rescore.batch.blocks import Task
from rescore.batch.evaluate import evaluate
from rescore.batch.run import Worker, Workload
from rescore.batch.spec import RunReport, UtteranceStats
from rescore.config import Config, Shortlist
from rescore.lattice.lattice import FINAL, Weights
from rescore.lattice.paths import best_paths
from rescore.lm.mixture import Mixing, NbestModel
from rescore.metrics.evaluation import Evaluation
from rescore.metrics.wer import WordErrors, total
from rescore.parallel.executor import Executor
from rescore.pipeline.pipeline import Pipeline, Wanted, mixture_of
from rescore.tuning.candidates import Candidates, Group, Surface, error_surface, path_words
from rescore.tuning.optimise import (
    OF_A_SPEAKER,
    OF_A_SPEAKER_IN_EMISSIONS,
    Optimiser,
    Point,
    folds_of,
    held_out_errors,
    holds_up,
    is_better,
)
from rescore.utils.arrays import Ints

logger = logging.getLogger(__name__)

_Outcome = tuple[UtteranceStats, Group | None]

_ROUNDS_WHEN_SCORES_MOVE, _MOST_ROUNDS = 2, 6
_PATHS_FROM_A_LATTICE = 200
_SIGNIFICANT_DIGITS = 4
_RATE_FACTORS, _DECAY_FACTORS = (1 / 3, 3), (1 / 5, 5)
_WORTH_A_ROUND = 0.5  # times the root of the errors: the least gain that is expected of one more
_NARROWING = 2 / 3  # of the beam; in noise, a pass over emissions then takes a third of the time
_SCALE_AND_PENALTY = ("lm_scale", "word_penalty")


@dataclass(frozen=True)
class Tried:
    """A config, and the errors of one run with it."""

    config: Config
    report: RunReport

    @property
    def errors(self) -> int:
        """The total errors of the rescored transcripts."""
        return self.report.total("rescored")

    def errors_of(self, indices: Iterable[int], system: str = "rescored") -> Ints:
        """`[indices]`: a system's errors on these utterances, by their places in the input."""
        counted = {each.index: each.errors for each in self.report.utterances}
        return np.array([counted[index][system].errors for index in indices], np.int32)

    def recordings_of(self, indices: Iterable[int]) -> list[str]:
        """The recording of each of these utterances."""
        recordings = {each.index: each.recording for each in self.report.utterances}
        return [recordings[index] for index in indices]

    @property
    def counted(self) -> list[int]:
        """The places of the utterances that have references."""
        return [each.index for each in self.report.utterances if each.errors]


@dataclass(frozen=True)
class Tuned(Tried):
    """The run with the config that tuning chose, and what to expect of it."""

    typical: Config  # with the median scale and penalty, where `config` leaves them to the input
    is_tuned: bool  # or else nothing beat the weights that it started from
    untuned_errors: int
    expected_errors: int | None  # by cross-validation, which needs two utterances
    unpruned: RunReport  # with these weights, before any list lost its hopeless hypotheses
    surface: Surface | None = None  # for a report


class _Trial(NamedTuple):
    config: Config  # its models are among those that were loaded
    wanted: Wanted
    gathers: bool  # candidates


def tune_weights(workload: Workload, *, holds_weights: bool = False) -> Tuned:
    """Tunes the workload's config on it. With `holds_weights`, the mixture stays as it is."""
    workload.warn_of_one_recording()
    spec = workload.spec
    with workload.workers() as executor:
        tuner = Tuner(executor, executor.state.pipeline, workload, holds_weights)
        best = tuner.tune()
        if spec.explains and spec.evaluation:
            best = replace(best, surface=tuner.surface(best.report, spec.evaluation))
    best.report.warn()
    return best


class Tuner:
    """Has the workers try weights, and gathers the candidates that choose the next ones."""

    def __init__(
        self,
        executor: Executor[Worker],
        pipeline: Pipeline,
        workload: Workload,
        holds_weights: bool = False,
    ) -> None:
        self._executor, self._pipeline = executor, pipeline
        self._workload, collection = workload, workload.collection
        self._holds_weights = holds_weights
        self._groups: dict[int, list[Group]] = defaultdict(list)
        self._untuned_weights: list[Weights] = []  # of each utterance
        self._kept_for: Config | None = None  # what the workers' kept scores depend on
        self.optimum = pipeline.config  # even if the first pass is better
        self._has_lattices = not all(collection.is_list)
        self._searches = all(utterance.to_decode == "emissions" for utterance in collection)
        self._narrows = self._searches and pipeline.mixture.spans_sentences  # networks are the cost
        lattices = (utterance.lattice for utterance in collection)
        self._own_weights = {each.weights for each in lattices if each.word.max() > FINAL}

    def tune(self, *, is_scored: bool = False) -> Tuned:
        """Finds the best config, and returns the run with it.

        With `is_scored`, the workers have kept the scores of a run with the pipeline's config.
        Adaptation stays only if it gains. `adapt_text` is not judged: it may be for other speech.
        """
        self._workload.recognise(self._executor)
        self._kept_for = self._scores_depend_on(self._pipeline.config) if is_scored else None
        config, tuned = self._pipeline.config, self._tuned()
        if not config.dynamic or config.adapt_text or _gains_by_adapting(tuned):
            return tuned
        logger.warning("adaptation gained nothing beyond chance on this set, so its rates are 0")
        self._pipeline = self._pipeline.reweighted(replace(config, dynamic=False))
        self._groups, self._kept_for = defaultdict(list), None
        static = self._tuned()
        idle, typical = (
            replace(each, dynamic=True, dynamic_rate=0.0, cache_weight=0.0)
            for each in (static.config, static.typical)
        )
        return replace(static, config=idle, typical=typical)

    def _tuned(self) -> Tuned:
        """Tuned weights if they hold on utterances that did not choose them, or else the start."""
        pipeline = self._pipeline
        has_shortlist = pipeline.costly_columns and not self._holds_weights
        start = self._try(self._for_shortlists() if has_shortlist else pipeline.config, gather=True)
        self._untuned_weights = [groups[0].weights for groups in self._groups.values()]
        untuned, medians = self._settled(start), self._medians()
        best, expected, is_tuned = untuned, None, False
        if self._groups:
            run, optimiser = (self._narrow_rounds if self._narrows else self._rounds)(start)
            indices, baseline = sorted(self._groups), optimiser.baseline
            recordings = start.recordings_of(indices)
            if (held_out := held_out_errors(optimiser, folds_of(recordings))) is not None:
                if held_out.sum() < baseline.sum():
                    fitted = (tuned := run()).errors_of(indices)
                    share = OF_A_SPEAKER_IN_EMISSIONS if self._searches else OF_A_SPEAKER
                    is_tuned = holds_up(fitted, held_out, baseline, recordings, share)
                    best = tuned if is_tuned else untuned
                expected = start.errors + int(held_out.sum() - baseline.sum()) * is_tuned
        if best.config.adapts and pipeline.mixture.heads():
            best = self._with_best_rates(best)
        unpruned = best.report
        if self._run_may_differ(unpruned):
            best = self._try(best.config, Wanted.BEST_PATH)  # as `run` will find it
        self.optimum = typical = best.config if is_tuned else replace(best.config, **medians)
        if self._loses_to_first_pass(best) and (unchanged := self._unchanged(best.config)):
            self._kept_for = None  # they may be boosted, or lack the first pass's choice
            best, typical, is_tuned = self._try(unchanged), unchanged, True
            expected, unpruned = expected and best.errors, best.report
        return Tuned(best.config, best.report, typical, is_tuned, start.errors, expected, unpruned)

    def _run_may_differ(self, unpruned: RunReport) -> bool:
        """Whether `run` skips more. It never gives a report the borrowed scores of a lazy pass."""
        pipeline = self._pipeline
        if pipeline.can_score_lazily:
            if any(each.explanation for each in unpruned.utterances):
                return False
            if pipeline.costly_columns:
                return True
        return pipeline.can_prune_lists and any(self._workload.collection.is_list)

    def surface(self, report: RunReport, evaluation: Evaluation) -> Surface | None:
        """The errors around the weights that `tune` found. None without candidates."""
        if not self._groups:
            return None
        cached = {each.id: WordErrors() for each in report.utterances if each.index in self._groups}
        others = total(evaluation.complete(report.errors("rescored") | cached)).errors
        return error_surface(*self._candidates(self.optimum), self.optimum, others)

    def _rounds(self, start: Tried) -> tuple[Callable[[], Tried], Optimiser]:
        """Runs with the best weights for the candidates so far. Returns the best run.

        Weights can look good only because the bad paths that they favour are not yet candidates.
        So lattices get more rounds, while the latest paths show that other weights would do better.
        """
        fewest = _ROUNDS_WHEN_SCORES_MOVE if self._has_lattices or start.config.dynamic else 1
        most = _MOST_ROUNDS if self._has_lattices else fewest
        runs, points = list[Tried](), list[Point]()
        while len(points) < most:
            optimiser = self._optimiser(start)
            point = optimiser.best(np.ones(len(optimiser.baseline), bool))
            if len(points) >= fewest and not _is_worth_a_round(optimiser, point, points[-1]):
                break
            points.append(point)
            runs.append(self._try(config_at(point, start.config), gather=len(points) < most))
        return lambda: min(runs, key=lambda run: run.errors), optimiser

    def _narrow_rounds(self, start: Tried) -> tuple[Callable[[], Tried], Optimiser]:
        """As `_rounds`, for emissions. Only the best weights get a whole run, on demand."""
        points = list[Point]()
        while True:
            optimiser, last = self._optimiser(start), points[-1] if points else None
            points.append(optimiser.best(np.ones(len(optimiser.baseline), bool)))
            if len(points) == _MOST_ROUNDS or not _is_worth_a_round(optimiser, points[-1], last):
                break
            self._try(self.for_candidates(config_at(points[-1], start.config)), gather=True)
        best = min(points, key=lambda point: optimiser.errors(point).sum())
        return partial(self._try, config_at(best, start.config)), optimiser

    def for_candidates(self, config: Config) -> Config:
        """The config for a pass that only gathers the best paths, which a narrow search finds."""
        return replace(config, beam=_NARROWING * config.beam) if self._narrows else config

    def _optimiser(self, start: Tried) -> Optimiser:
        config = start.config
        candidates, mixing = self._candidates(config)
        may_be_cautious = config.cautious is not False and candidates.terms.guards.any()
        weights = Weights(**self._medians(), old_lm_weight=config.old_lm_weight)
        point = replace(
            Point.of(weights, mixing, config.boost_weight), cautious=bool(may_be_cautious)
        )
        baseline = start.errors_of(sorted(self._groups))
        return Optimiser(candidates, point, baseline, holds_weights=self._holds_weights)

    def _medians(self) -> dict[str, Any]:
        """The median of the scales, and of the penalties, that the utterances had untuned."""
        used = self._untuned_weights or [Weights()]
        return {
            x: _rounded(statistics.median(getattr(y, x) for y in used)) for x in _SCALE_AND_PENALTY
        }

    def _settled(self, start: Tried) -> Tried:
        """The start, with its scale and penalty written out if every utterance had the same."""
        used = self._untuned_weights or [Weights()]
        shares = tuple(map(_rounded, self._pipeline.mixture.mixing.weights))
        config = replace(start.config, weights=start.config.weights or shares)
        with_choices = [each for each in start.report.utterances if each.has_alternatives]
        if len(set(used)) == 1 and with_choices and not any(x.untuned for x in with_choices):
            config = replace(
                config, **{name: getattr(used[0], name) for name in _SCALE_AND_PENALTY}
            )
        return replace(start, config=config)

    def _loses_to_first_pass(self, run: Tried) -> bool:
        first_pass, rescored = (run.errors_of(run.counted, x) for x in ("first_pass", "rescored"))
        return is_better(first_pass, rescored)

    def _candidates(self, config: Config) -> tuple[Candidates, Mixing]:
        mixture = mixture_of(config, self._pipeline.mixture.models)
        utterances = [self._groups[index] for index in sorted(self._groups)]
        return Candidates(utterances, mixture.vocabulary_sizes), mixture.mixing

    def _for_shortlists(self) -> Config:
        """The other models choose what a costly one sees, so they are tuned by themselves first."""
        pipeline, config = self._pipeline, self._pipeline.config
        models = pipeline.search_mixture.models
        others = [at for at, model in enumerate(models) if not isinstance(model, NbestModel)]
        alone = replace(
            config.with_models(tuple(config.models[column] for column in others)),
            dynamic=False,
            adapt_text=None,
            cautious=False,  # a shortlist stores only weights
        )
        cheap = pipeline.with_models_of(alone)
        tuned = Tuner(self._executor, cheap, self._workload).tune().typical
        if not tuned.lm_scale:
            return config
        weights, exponents = np.array(pipeline.mixture.mixing.weights), np.zeros(len(models))
        shares = mixture_of(tuned, cheap.mixture.models).mixing.weights
        weights[others] = weights[others].sum() * np.array(shares)
        exponents[others] = tuned.exponents or 0.0
        shortlist = Shortlist(
            tuple(map(_rounded, weights.tolist())),
            tuple(exponents.tolist()),
            tuned.lm_scale,
            tuned.word_penalty or 0.0,
            tuned.old_lm_weight,
            tuned.unseen_words,
        )
        return replace(config, **asdict(shortlist), shortlist=shortlist)

    def _with_best_rates(self, best: Tried) -> Tried:
        def better(best: Tried, trials: list[Config]) -> Tried:
            run = min(map(self._try, trials), key=lambda run: run.errors)
            return run if is_better(*(x.errors_of(best.counted) for x in (run, best))) else best

        rates = (_rounded(best.config.rule.rate * factor) for factor in _RATE_FACTORS)
        best = better(best, [replace(best.config, dynamic_rate=rate) for rate in rates])
        if (config := best.config).dynamic_rule == "rms":
            decays = (_rounded(min(config.dynamic_decay * x, 1)) for x in _DECAY_FACTORS)
            best = better(best, [replace(config, dynamic_decay=decay) for decay in decays])
        return best

    def _try(
        self, config: Config, wanted: Wanted = Wanted.LIKELY_PATHS, *, gather: bool = False
    ) -> Tried:
        if gather and not self._has_lattices:
            self._groups.clear()
        utterances = []
        for stats, group in self._outcomes(_Trial(config, wanted, gather)):
            utterances.append(stats)
            if group:
                self._groups[stats.index].append(group)
        return Tried(config, RunReport(utterances))

    def _outcomes(self, trial: _Trial) -> Iterator[_Outcome]:
        """Static scores are kept: for lists they suit any weights, and for lattices any rates."""
        depends_on = self._scores_depend_on(trial.config)
        can_be_reused = trial.config.adapts or not self._has_lattices
        keeps = trial.wanted is Wanted.LIKELY_PATHS and can_be_reused
        if trial.wanted is Wanted.LIKELY_PATHS and self._kept_for == depends_on:
            return self._executor.everyone(_try_in_worker, (trial, None))
        list(self._executor.everyone(Worker.reset, keeps))
        self._kept_for = depends_on if keeps else None
        tasks = self._workload.tasks(self._executor.workers)
        return self._executor.share(_try_in_worker, ((trial, task) for task in tasks))

    def _scores_depend_on(self, config: Config) -> Config:
        if self._has_lattices:
            return replace(config, dynamic_rate=None, dynamic_decay=0.0)
        return replace(self._pipeline.config, boost_weight=config.boost_weight)

    def _unchanged(self, config: Config) -> Config | None:
        """The first pass, as settings. None if no settings give all its utterances' own weights."""
        own = next(iter(self._own_weights), Weights())
        if len(self._own_weights) > 1 or (own.word_penalty and config.unit != "word"):
            return None
        return replace(
            config,
            lm_scale=0.0,
            word_penalty=own.word_penalty,
            old_lm_weight=own.lm_scale,
            boost=None,
            corrections=None,
            discriminative=None,
            shortlist=None,
            cautious=None,
        )


def config_at(point: Point, config: Config) -> Config:
    """The config with a point's weights, rounded for people to read."""
    mixing = point.mixing
    if config.adapts:
        rate = config.rule.rate
        config = replace(config, cache_weight=_rounded(mixing.cache_weight), dynamic_rate=rate)
    return replace(
        config,
        weights=tuple(map(_rounded, mixing.weights)),
        exponents=tuple(map(_rounded, mixing.exponents)) if any(mixing.exponents) else None,
        unseen_words=mixing.unseen_words,
        boost_weight=_rounded(point.boost_weight),
        cautious=point.cautious or None,
        lm_scale=_rounded(point.weights.lm_scale),
        word_penalty=_rounded(point.weights.word_penalty),
        old_lm_weight=_rounded(point.weights.old_lm_weight),
    )


def _try_in_worker(worker: Worker, work: tuple[_Trial, Task | None]) -> Iterator[_Outcome]:
    """Rescores a task under the trial's settings. Without a task, the kept scores are used."""
    (trial, task), evaluation = work, worker.spec.evaluation
    assert evaluation
    spec = worker.spec
    if trial.config.beam != spec.config.beam:  # a narrow pass gives only candidates
        spec = replace(spec, calibrates=False, explains=False)
    pipeline = worker.pipeline_for(trial.config, trial.wanted)
    for rescored in worker.rescore(pipeline, task) if task else worker.replay(pipeline):
        _, stats = evaluate(rescored, pipeline, spec)
        group = None
        if trial.gathers and stats.errors and not rescored.fault:
            most = None if rescored.choices.is_tree else _PATHS_FROM_A_LATTICE
            paths = best_paths(rescored.lattice, most)
            texts = path_words(rescored, paths, evaluation.references[stats.id])
            group = Group.of(rescored, pipeline, paths, evaluation.count_each(stats.id, texts))
        yield stats, group


def _is_worth_a_round(optimiser: Optimiser, point: Point, last: Point | None) -> bool:
    errors = (optimiser.errors(last) if last else optimiser.baseline).sum()
    return bool(optimiser.errors(point).sum() < errors - _WORTH_A_ROUND * math.sqrt(errors))


def _gains_by_adapting(run: Tried) -> bool:
    indices = [each.index for each in run.report.utterances if "static" in each.errors]
    return is_better(run.errors_of(indices), run.errors_of(indices, "static"))


def _rounded(value: float) -> float:
    return float(f"{round(value, 9):.{_SIGNIFICANT_DIGITS}g}")
