"""Minimum word error rate training of a network, for as long as held-out recordings gain."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rescore.batch.blocks import Block, Task, restricted
from rescore.batch.run import Workload
from rescore.config import Config
from rescore.lattice.paths import NO_LABEL, best_paths
from rescore.lm.interface import END
from rescore.lm.neural.model import RnnModel
from rescore.lm.normalizer import Normalizer
from rescore.pipeline.jobs import Rescored
from rescore.pipeline.pipeline import Pipeline, Wanted
from rescore.pipeline.weighting import weights_for
from rescore.train.neural.mwer import Example, MwerOptimizer
from rescore.train.neural.options import MwerSchedule
from rescore.tuning.candidates import path_words
from rescore.tuning.optimise import folds_of, is_better
from rescore.utils.arrays import Floats, Ints
from rescore.utils.errors import InputError

logger = logging.getLogger(__name__)

_LEAST_INFLUENCE = 0.1
_CONTEXT_WORDS = 24  # in training; validation gives the network all that `run` would


@dataclass(frozen=True)
class _Validation:
    errors: Ints  # of each utterance
    expected: Floats
    influence: float  # about what one natural log of the network's adds to a log-posterior

    def __str__(self) -> str:
        return f"{self.errors.sum():,} held-out errors, and {self.expected.sum():,.1f} expected"


class MwerTrainer:
    """Fine-tunes the model in `column` of the workload's config, under that config's weights."""

    def __init__(self, workload: Workload, column: int, schedule: MwerSchedule) -> None:
        spec = workload.spec
        assert spec.evaluation
        self._spec, self._evaluation, self._collection = spec, spec.evaluation, workload.collection
        self._column, self._schedule = column, schedule
        self._training, self._held_out = self._split(workload.blocks)
        self._pipeline = Pipeline.load(_static(spec.config), spec.symbols, Wanted.LIKELY_PATHS)
        self._normalizer = Normalizer(self._pipeline.mixture, spec.config.unit)

    def train(self) -> tuple[RnnModel, Config]:
        """Returns the best network and its config. It is the old one unless another beat it."""
        config = self._spec.config
        best = given = start = self._validate()
        if given.influence < _LEAST_INFLUENCE:
            logger.info("the network hardly counts under these weights, so it gets untuned ones")
            kept = {name: getattr(config, name) for name in ("models", "old_lm", "unit", "device")}
            config = Config(**kept, cautious=False)
            self._pipeline = self._pipeline.with_models_of(config)
            best = start = self._validate()
        logger.info("before training: %s", start)
        examples = list(self._examples(self._training))
        mixture, table = self._pipeline.mixture, self._normalizer.table
        learner = MwerOptimizer(mixture, self._column, table, self._schedule)
        weights = learner.weights()
        for now in self._epochs(learner, examples, start):
            # Other weights give other posteriors, so only their real errors can be compared.
            is_safe = now.errors.sum() <= given.errors.sum() and (
                is_better(now.expected, given.expected)
                if given is start
                else is_better(now.errors, given.errors)
            )
            if is_safe and now.expected.sum() < best.expected.sum():
                best, weights = now, learner.weights()
        learner.model.network.load_state_dict(weights)
        if best is start:
            logger.warning("no epoch gained beyond chance, so the network is as it was")
            return learner.model, self._spec.config
        logger.info("keeping the network with %s", best)
        return learner.model, config

    def _epochs(
        self, learner: MwerOptimizer, examples: Sequence[Example], start: _Validation
    ) -> Iterator[_Validation]:
        """Trains, and yields each epoch's validation. The learning rate falls to zero."""
        schedule, lowest, failures = self._schedule, start.expected.sum(), 0
        random = np.random.default_rng(schedule.seed)
        for epoch in range(schedule.epochs):
            order = random.permutation(len(examples))
            for first in range(0, len(order), schedule.batch_size):
                batch = [examples[at] for at in order[first : first + schedule.batch_size]]
                learner.learn(batch, 1 - (epoch + first / len(order)) / schedule.epochs)
            now = self._validate()
            logger.info("epoch %d/%d: %s", epoch + 1, schedule.epochs, now)
            yield now
            failures = 0 if now.expected.sum() < lowest else failures + 1
            lowest = min(lowest, now.expected.sum())
            if failures >= schedule.patience:
                logger.info("stopping early: the expected errors no longer fall")
                return

    def _split(self, blocks: Sequence[Block]) -> tuple[list[Block], list[Block]]:
        """One fold of cross-validation is held out: a fifth of the recordings."""
        ids, references = self._collection.ids, self._evaluation.references
        usable = [(x.recording, at) for x in blocks for at in x.members if ids[at] in references]
        folds = folds_of([recording for recording, _ in usable])
        if not folds.any():
            raise InputError("this needs two utterances with references, so that one is held out")
        held = {at for (_, at), fold in zip(usable, folds, strict=True) if fold == 0}
        return restricted(blocks, {at for _, at in usable} - held), restricted(blocks, held)

    def _validate(self) -> _Validation:
        rows = [(x.errors[0], x.expected_errors, x.scale) for x in self._examples(self._held_out)]
        errors, expected, scales = np.reshape(rows, (-1, 3)).T
        mixing = self._pipeline.mixture.mixing
        exponents = mixing.exponents or (0.0,) * len(mixing.weights)
        share = (1 - sum(exponents)) * mixing.weights[self._column] + exponents[self._column]
        return _Validation(errors.astype(int), expected, share * scales.sum() / max(len(rows), 1))

    def _examples(self, blocks: Sequence[Block]) -> Iterator[Example]:
        has_context = self._pipeline.config.context
        tasks = (Task.of([block], self._collection) for block in blocks)
        jobs = (job for task in tasks for job in task.jobs(context=has_context))
        for _, recording in itertools.groupby(self._pipeline.rescore(jobs), lambda x: x.recording):
            context = np.empty(0, np.int64)
            for rescored in recording:
                if rescored.fault and self._spec.keep_going:
                    logger.warning("%s; leaving it out", rescored.fault)
                    continue
                yield (example := self._example(rescored, context))
                if has_context:
                    context = np.append(context, example.hypotheses[0])[-_CONTEXT_WORDS:]

    def _example(self, rescored: Rescored, context: Ints) -> Example:
        scored, lattice, key = rescored.scored, rescored.lattice, rescored.utterance.id
        config, spellings = self._pipeline.config, self._pipeline.table.spellings
        paths = best_paths(lattice, self._schedule.nbest)
        reference, scores = self._evaluation.references[key], lattice.scores()
        errors = self._evaluation.count_each(key, path_words(rescored, paths, reference))
        labelled = [path[scored.labels[path] != NO_LABEL] for path in paths]
        arcs, table = np.concatenate(labelled), self._normalizer.table
        # Untuned, each list has a scale of its own, and the old LM has no weight.
        weights = weights_for(config, scored.lattice) if config.old_lm_weight else lattice.weights
        return Example(
            context,
            np.array([*itertools.chain(*self._normalizer.spell(reference.tokens())), END]),
            [np.array(table.add(spellings[x] for x in scored.labels[each])) for each in labelled],
            np.array(errors),
            np.array([scores[path].sum() for path in paths]) / lattice.weights.unit,
            weights.lm_scale / lattice.weights.unit,
            scored.logp[arcs],
            scored.known[arcs],
        )


def _static(config: Config) -> Config:
    return replace(config, dynamic=False, adapt_text=None)
