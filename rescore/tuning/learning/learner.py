"""Learning: each part is trained on some folds, and tried on the others.

Tuning gives weights to start from. Each fold is then rescored with what was learned from the
others, without corrections and with them, for candidates. Those weigh the parts, and a last pass
checks them.
"""

import logging
import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rescore.batch.blocks import in_tasks
from rescore.batch.run import Worker, Workload
from rescore.batch.spec import RunReport
from rescore.config import Config
from rescore.lattice.lattice import Weights
from rescore.lattice.nbest import ListFeatures
from rescore.lm.loading import load_model
from rescore.lm.names import Placement
from rescore.parallel.executor import Executor
from rescore.pipeline.correction.files import Discriminative, write_discriminative, write_table
from rescore.pipeline.correction.stage import LearnedTables
from rescore.pipeline.pipeline import mixture_of
from rescore.text.normalize import case_forms
from rescore.tuning.learning import CORRECTIONS, DISCRIMINATIVE, PARTS, REFERENCES
from rescore.tuning.learning.examples import (
    Example,
    FoldTask,
    evaluate_fold,
    gather_examples,
    transcribe,
)
from rescore.tuning.learning.fitting import Fit, Fitter
from rescore.tuning.learning.folds import ALL, Folds
from rescore.tuning.learning.history import Entry, of_the_same_speech
from rescore.tuning.learning.rules import FIRST_WEIGHTS, RuleMaker, RuleSet, spellings_of
from rescore.tuning.optimise import Point, standard_error
from rescore.tuning.tuner import Tried, Tuned, Tuner, config_at
from rescore.utils.arrays import Floats

logger = logging.getLogger(__name__)

FEWEST_UTTERANCES = 50  # from fewer, a part can pass by luck and add errors


class Gain(NamedTuple):
    """The errors that one part saves, and whether it stays in the config."""

    errors: int  # on held-out folds, that the other parts make without it
    is_kept: bool


@dataclass(frozen=True)
class Learned:
    """The outcome of learning, beside that of tuning alone."""

    best: Tuned  # its report is of folds that the parts were held out from
    tuned: Tuned  # without any part
    gains: Mapping[str, Gain] = field(default_factory=dict)


def transcribed(
    executor: Executor[Worker], workload: Workload, *, keeps_scores: bool = False
) -> tuple[Tuned, list[Entry]]:
    """A run with the workload's config as it is, and its transcripts beside the references."""
    workload.recognise(executor)
    list(executor.everyone(Worker.reset, keeps_scores))
    tasks, config = workload.tasks(executor.workers), workload.spec.config
    found = sorted(executor.share(transcribe, tasks), key=lambda each: each.stats.index)
    report, collection = RunReport(each.stats for each in found), workload.collection
    spoken = [index for recording in collection.recordings for index in recording]
    entries = {each.stats.index: each.entry for each in found if each.entry}
    used = [each.weights for each in found] or [Weights()]
    typical = replace(
        config,
        lm_scale=statistics.median(each.lm_scale for each in used),
        word_penalty=statistics.median(each.word_penalty for each in used),
    )
    run = Tuned(config, report, typical, False, report.total("rescored"), None, report)
    return run, of_the_same_speech([entries[index] for index in spoken if index in entries])


def learn_parts(
    executor: Executor[Worker], workload: Workload, parts: Set[str], folder: Path
) -> tuple[Tuned, list[Entry], Learned]:
    """What `transcribed` gives, and then the outcome of tuning and of learning the `parts`.

    Those that help are kept, and their files are written in `folder`.
    """
    workload.warn_of_one_recording()
    run, entries = transcribed(executor, workload, keeps_scores=True)
    learned = _CrossValidation(executor, workload, folder).learn(parts)
    learned.best.report.warn()
    return run, entries, learned


class _CrossValidation:
    """Trains the parts on some folds, tries them on the others, and chooses among them."""

    def __init__(self, executor: Executor[Worker], workload: Workload, folder: Path) -> None:
        evaluation = workload.spec.evaluation
        assert evaluation
        self._executor, self._workload = executor, workload
        self._evaluation, self._folder = evaluation, folder
        tuner = Tuner(executor, executor.state.pipeline, workload)
        self._tuned = tuned = tuner.tune(is_scored=True)
        self._start, self._for_candidates = tuner.optimum, tuner.for_candidates
        list(executor.everyone(Worker.reset, False))
        usable = [x for x in tuned.report.utterances if x.errors and not x.is_passed_through]
        references = evaluation.references
        self._references = {x.index: references[x.id].or_omitted().tokens() for x in usable}
        self._folds = Folds(self._references, {x.index: x.recording for x in usable})
        self._rules: dict[int, RuleSet] = {}
        self._share = 0.0  # of the mixture, for the model of the references

    def learn(self, parts: Set[str]) -> Learned:
        tuned, count = self._tuned, len(self._references)
        if count < FEWEST_UTTERANCES or not self._folds.can_train:
            return Learned(tuned, tuned)
        fit, gains = _helpful(self._fitters(parts), parts)
        kept = {part for part, gain in gains.items() if gain.is_kept}
        if kept and (best := self._checked(fit, kept)):
            return Learned(best, tuned, gains)
        logger.info("no weighted part helped other utterances beyond chance, so none is added")
        return Learned(tuned, tuned, {part: Gain(x.errors, False) for part, x in gains.items()})

    def _fitters(self, parts: Set[str]) -> dict[bool, Fitter]:
        """A fitter for candidates without corrections (False) and with them (True)."""
        start, general = self._start, self._executor.state.pipeline.mixture
        models = list(general.models)
        if REFERENCES in parts:
            for fold in (*self._folds.names, ALL):
                path = self._path(REFERENCES, fold)
                self._share = self._folds.write_model(fold, start.unit, path)
            start = start.with_model_added(path, self._share)
            models.append(load_model(path, Placement()))
        mixture = mixture_of(start, models)
        weights = Weights(start.lm_scale or 0.0, start.word_penalty or 0.0, start.old_lm_weight)
        point = Point.of(weights, mixture.mixing, start.boost_weight)

        def fitter(examples: Mapping[int, list[Example]]) -> Fitter:
            sizes = mixture.vocabulary_sizes
            return Fitter(examples, self._folds, self._rules, point, parts, sizes)

        logger.info("rescoring each of %d folds with what the others teach", len(self._folds.names))
        plain = self._gather(point, ListFeatures(), parts - {CORRECTIONS})
        fitters = {False: fitter(plain)}
        if CORRECTIONS in parts:
            logger.info("counting corrections, and trying them")
            maker = RuleMaker(
                spellings_of(self._references.values()),
                lambda word: any(map(general.knows, case_forms(word))),
                self._evaluation.comparison,
            )
            self._rules = self._folds.rules({at: x[0].hypotheses for at, x in plain.items()}, maker)
            corrected = self._gather(*fitters[False].search_weights(), parts)
            fitters[True] = fitter({at: x + corrected.get(at, []) for at, x in plain.items()})
        return fitters

    def _gather(
        self, point: Point, of_list: ListFeatures, parts: Set[str]
    ) -> dict[int, list[Example]]:
        tasks = self._tasks(point, parts, FIRST_WEIGHTS, lambda _: Discriminative(of_list, {}))
        tasks = (x._replace(config=self._for_candidates(x.config)) for x in tasks)
        examples = self._executor.share(gather_examples, tasks)
        return {each.index: [each] for each in sorted(examples, key=lambda each: each.index)}

    def _checked(self, fit: Fit, parts: Set[str]) -> Tuned | None:
        """Searches each fold with the fitted weights. None if tuning does as well.

        A search may find bad paths that were no candidates.
        """
        logger.info("checking the weights")
        tuned, tasks = self._tuned, self._tasks(fit.point, parts, fit.of_rules, fit.discriminative)
        stats = {x.index: x for x in tuned.report.utterances}
        stats |= {x.index: x for x in self._executor.share(evaluate_fold, tasks)}
        run = Tried(self._config(fit.point, parts, ALL), RunReport(stats.values()))

        optimism = fit.held_out - fit.errors
        before, after = tuned.errors_of(fit.indices), run.errors_of(fit.indices) + optimism
        expected = run.errors + int(optimism.sum())
        doubt = standard_error(after, before)
        if expected + doubt >= max(tuned.expected_errors or 0, tuned.errors):
            return None
        if path := run.config.discriminative:
            write_discriminative(fit.discriminative(ALL), path)
        if path := run.config.corrections:
            write_table(self._rules[ALL].table(fit.of_rules), path)
        report = run.report
        return Tuned(run.config, report, run.config, True, tuned.untuned_errors, expected, report)

    def _config(self, point: Point, parts: Set[str], fold: int) -> Config:
        """It names the tables that will be saved. Each fold brings its own in their place."""
        config = self._start
        if REFERENCES in parts:
            config = config.with_model_added(self._path(REFERENCES, fold), self._share)
        mixing, models = point.mixing, len(config.models)
        mixing = replace(
            mixing, weights=mixing.weights[:models], exponents=mixing.exponents[:models]
        )
        config = config_at(replace(point, mixing=mixing), config)
        corrections, discriminative = (
            self._path(part, ALL) if part in parts else None
            for part in (CORRECTIONS, DISCRIMINATIVE)
        )
        return replace(config, corrections=corrections, discriminative=discriminative)

    def _tasks(
        self,
        point: Point,
        parts: Set[str],
        rule_weights: Floats,
        discriminative: Callable[[int], Discriminative],
    ) -> Iterator[FoldTask]:
        """Each task builds its fold's pipeline, so a fold is cut only to keep the workers busy."""
        folds, workload = self._folds, self._workload
        workers = math.ceil(self._executor.workers / len(folds.names))
        for fold in folds.names:
            config = self._config(point, parts, fold)
            tables = LearnedTables(
                self._rules[fold].table(rule_weights) if CORRECTIONS in parts else None,
                discriminative(fold) if DISCRIMINATIVE in parts else None,
            )
            for task in in_tasks(folds.blocks(fold, workload.blocks), workload.collection, workers):
                yield FoldTask(config, tables, task)

    def _path(self, part: str, fold: int) -> Path:
        return self._folder / (PARTS[part] if fold == ALL else f"{fold}.{PARTS[part]}")


def _helpful(fitters: Mapping[bool, Fitter], parts: Set[str]) -> tuple[Fit, dict[str, Gain]]:
    """Backward elimination: the part that gains least goes, until every one gains."""

    @cache
    def fit(some: frozenset[str]) -> Fit:
        return fitters[CORRECTIONS in some].fit(some)

    kept, gains = frozenset(parts), dict[str, Gain]()
    while kept:
        errors = fit(kept).held_out.sum()
        lost = {x: int(fit(kept - {x}).held_out.sum() - errors) for x in sorted(kept)}
        gains |= {part: Gain(count, True) for part, count in lost.items()}
        if lost[least := min(lost, key=lost.__getitem__)] > 0:
            break
        kept, gains[least] = kept - {least}, Gain(lost[least], False)
    return fit(kept), gains
