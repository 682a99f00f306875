"""Learning: each part is trained on some folds, and tried on the others.

Tuning gives weights to start from. Each fold is then rescored with what the others teach, without
corrections and with them, for candidates. Those weigh the parts, and a last pass checks them.
"""

import logging
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from rescore.batch.blocks import Block, Task, in_tasks
from rescore.batch.run import warn_of_one_recording
from rescore.batch.spec import RunReport, RunSpec
from rescore.config import Config
from rescore.formats.collection import Collection
from rescore.lattice.lattice import Weights
from rescore.lattice.nbest import ListFeatures
from rescore.lm.loading import load_model
from rescore.lm.names import Placement
from rescore.metrics.evaluation import Evaluation
from rescore.parallel.executor import Executor, Layout
from rescore.parallel.launch import open_executor
from rescore.pipeline.correction.files import Discriminative, write_discriminative, write_table
from rescore.pipeline.pipeline import mixture_of
from rescore.text.normalize import case_forms
from rescore.tuning.learning.examples import Example, LearningWorker
from rescore.tuning.learning.fitting import Fit, Fitter
from rescore.tuning.learning.folds import ALL, Folds
from rescore.tuning.learning.parts import CORRECTIONS, DISCRIMINATIVE, PARTS, REFERENCES
from rescore.tuning.learning.rules import FIRST_WEIGHTS, RuleMaker, Rules, spellings_of
from rescore.tuning.optimise import Point, standard_error
from rescore.tuning.tuner import Tried, Tuned, Tuner, config_at

logger = logging.getLogger(__name__)

FEWEST_UTTERANCES = 50


class Gain(NamedTuple):
    errors: int  # on held-out folds, that the other parts make without it
    is_kept: bool


@dataclass(frozen=True)
class Learned:
    best: Tuned  # its report is of folds that the parts were held out from
    tuned: Tuned  # without any part
    gains: Mapping[str, Gain] = field(default_factory=dict)


def learn_parts(
    spec: RunSpec,
    collection: Collection,
    blocks: list[Block],
    layout: Layout,
    parts: Set[str],
    folder: Path,
) -> Learned:
    """The config's new files are in `folder`."""
    assert spec.evaluation
    warn_of_one_recording(collection, spec.config)
    with open_executor(layout, partial(LearningWorker.factory, spec)) as executor:
        tuner = Tuner(executor, executor.state.pipeline, collection, blocks)
        learned = Learner(executor, collection, blocks, spec.evaluation, tuner, folder).learn(parts)
    learned.best.report.warn()
    return learned


class Learner:
    def __init__(
        self,
        executor: Executor[LearningWorker],
        collection: Collection,
        blocks: list[Block],
        evaluation: Evaluation,
        tuner: Tuner,
        folder: Path,
    ) -> None:
        self._executor, self._collection, self._blocks = executor, collection, blocks
        self._evaluation, self._folder = evaluation, folder
        self._tuned = tuned = tuner.tune()
        self._start = tuner.optimum
        usable = [x for x in tuned.report.utterances if x.errors and not x.is_passed_through]
        said = evaluation.references
        self._references = {x.index: said[x.id].or_omitted().tokens() for x in usable}
        self._folds = Folds(self._references, {x.index: x.recording for x in usable})
        self._rules: dict[int, Rules] = {}
        self._share = 0.0  # of the mixture, for the model of the references

    def learn(self, parts: Set[str]) -> Learned:
        tuned, count = self._tuned, len(self._references)
        if count < FEWEST_UTTERANCES or not self._folds.can_teach:
            logger.warning(
                "too little data to learn from, so the weights are only tuned; it takes %d "
                "utterances with references that differ, and does better with hundreds",
                FEWEST_UTTERANCES,
            )
            return Learned(tuned, tuned)
        fit, gains = _helpful(self._fitters(parts), parts)
        kept = {part for part, gain in gains.items() if gain.is_kept}
        if kept and (best := self._checked(fit, kept)):
            return Learned(best, tuned, gains)
        logger.warning(
            "nothing that was learned helped other utterances beyond chance, so the weights are "
            "only tuned; %s utterances may be too little data",
            f"{count:,}",
        )
        return Learned(tuned, tuned, {part: Gain(x.errors, False) for part, x in gains.items()})

    def _fitters(self, parts: Set[str]) -> dict[bool, Fitter]:
        """By whether their candidates have corrections."""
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
            self._rules = self._folds.rules({at: x[0].heard for at, x in plain.items()}, maker)
            corrected = self._gather(*fitters[False].guide(), parts)
            fitters[True] = fitter({at: x + corrected.get(at, []) for at, x in plain.items()})
        return fitters

    def _gather(
        self, point: Point, of_list: ListFeatures, parts: Set[str]
    ) -> dict[int, list[Example]]:
        def tasks() -> Iterator[tuple[Config, Task]]:
            for fold in self._folds.names:
                if DISCRIMINATIVE in parts:
                    model = Discriminative(of_list, {})
                    write_discriminative(model, self._path(DISCRIMINATIVE, fold))
                if CORRECTIONS in parts:
                    table = self._rules[fold].table(FIRST_WEIGHTS)
                    write_table(table, self._path(CORRECTIONS, fold))
                config = self._config(point, parts, fold)
                yield from ((config, task) for task in self._tasks(fold))

        examples = self._executor.share(LearningWorker.gather, tasks())
        return {each.index: [each] for each in sorted(examples, key=lambda each: each.index)}

    def _checked(self, fit: Fit, parts: Set[str]) -> Tuned | None:
        """A search may find bad paths that were no candidates. None if tuning does as well."""
        logger.info("checking the weights")
        tuned, configs = self._tuned, {}
        for fold in (*self._folds.names, ALL):
            if DISCRIMINATIVE in parts:
                write_discriminative(fit.discriminative(fold), self._path(DISCRIMINATIVE, fold))
            if CORRECTIONS in parts:
                write_table(self._rules[fold].table(fit.of_rules), self._path(CORRECTIONS, fold))
            configs[fold] = self._config(fit.point, parts, fold)
        tasks = ((configs[x], task) for x in self._folds.names for task in self._tasks(x))
        stats = {x.index: x for x in tuned.report.utterances}
        stats |= {x.index: x for x in self._executor.share(LearningWorker.try_out, tasks)}
        run = Tried(configs[ALL], RunReport(stats.values()))

        optimism = fit.held_out - fit.errors
        before, after = tuned.errors_of(fit.indices), run.errors_of(fit.indices) + optimism
        expected = run.errors + int(optimism.sum())
        doubt = standard_error(after, before)
        if expected + doubt >= max(tuned.expected_errors or 0, tuned.errors):
            return None
        report = run.report
        return Tuned(run.config, report, run.config, True, tuned.untuned_errors, expected, report)

    def _config(self, point: Point, parts: Set[str], fold: int) -> Config:
        config = self._start
        if REFERENCES in parts:
            config = config.with_model_added(self._path(REFERENCES, fold), self._share)
        mixing, models = point.mixing, len(config.models)
        mixing = replace(
            mixing, weights=mixing.weights[:models], exponents=mixing.exponents[:models]
        )
        config = config_at(replace(point, mixing=mixing), config)
        corrections, discriminative = (
            self._path(part, fold) if part in parts else None
            for part in (CORRECTIONS, DISCRIMINATIVE)
        )
        return replace(config, corrections=corrections, discriminative=discriminative)

    def _tasks(self, fold: int) -> Iterator[Task]:
        """Each task reads its fold's files, so a fold is cut only to keep the workers busy."""
        workers = -(-self._executor.workers // len(self._folds.names))
        return in_tasks(self._folds.blocks(fold, self._blocks), self._collection, workers)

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
