"""Steps toward the fewest expected word errors (Hori et al. 2016; Prabhavalkar et al. 2018)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from rescore.lm.interface import END, UNKNOWN, Forest, WordTable
from rescore.lm.mixture import Mixture
from rescore.lm.neural.model import RnnModel, RnnStates
from rescore.lm.pieces import PieceModel
from rescore.train.neural.optimizer import Optimizer, blank_moments
from rescore.train.neural.options import Hyperparameters, MwerSchedule
from rescore.utils.arrays import Bools, Floats, Ints
from rescore.utils.errors import InputError

_NUDGE = 1e-4  # of a log-probability, to find the mixture's slope


@dataclass(frozen=True)
class Example:
    """One utterance's reference and scored hypotheses.

    Words are entries of a word table, and END closes each sentence.
    """

    context: Ints  # the last words before it
    reference: Ints
    hypotheses: Sequence[Ints]  # the best first
    errors: Ints
    totals: Floats  # each hypothesis's whole score, in the natural logs of a posterior
    scale: float  # the mixture's weight in `totals`
    logp: Floats  # [the hypotheses' words, models], as they were when `totals` were found
    known: Bools

    def posteriors(self, change: Floats | float = 0.0) -> Floats:
        """Each hypothesis's posterior, if the mixture's log-probability of it moves by `change`."""
        totals = self.totals + self.scale * change
        odds: Floats = np.exp(totals - totals.max())
        return odds / float(odds.sum())

    @property
    def expected_errors(self) -> float:
        """The hypotheses' word errors, weighted by their posteriors."""
        return float(self.posteriors() @ self.errors)


class MwerOptimizer:
    """Trains the network in `column` of the mixture. The other models stay as they are."""

    def __init__(
        self, mixture: Mixture, column: int, table: WordTable, schedule: MwerSchedule
    ) -> None:
        self._mixture, self._column, self._schedule = mixture, column, schedule
        member = mixture.models[column]
        model = member.inner if isinstance(member, PieceModel) else member
        assert isinstance(model, RnnModel)
        self.model, self._table = model, table if member is model else WordTable()
        model.network = model.network.trainable_copy()

        @cache
        def units(word: int) -> list[int]:
            if not isinstance(member, PieceModel) or word in (END, UNKNOWN):
                return [word]
            return self._table.add(member.split(table.forms(table.spellings[word])))

        self._units = units
        moments = {name: blank_moments(x) for name, x in model.network.named_parameters()}
        rates = Hyperparameters(
            1, 1, 0.0, 1, learning_rate=schedule.learning_rate, weight_decay=0.0
        )
        self._optimizer = Optimizer(model.network, moments, rates)

    def learn(self, batch: Sequence[Example], factor: float) -> None:
        """One step, at `factor` times the learning rate."""
        if not self._optimizer.step(self.loss(batch), factor).isfinite():
            raise InputError("training diverged; run again with a lower --learning-rate")

    def weights(self) -> dict[str, Tensor]:
        """A copy of the network's weights, which later steps leave alone."""
        return self.model.network.copied_weights()

    def loss(self, batch: Sequence[Example]) -> Tensor:
        """A scalar with the gradient of the expected errors plus the cross-entropy, per word.

        The mixture and the posteriors are worked out in NumPy, and enter as constant slopes.
        """
        sentences = [[each.reference, *each.hypotheses] for each in batch]
        forest, nodes, firsts = self._forest(sentences)
        of_units = self.model.logp(self._starts(batch), forest)
        logp = np.add.reduceat(of_units.detach().cpu().numpy()[nodes].astype(float), firsts)
        slopes, at = np.empty(len(logp)), 0
        for example in batch:
            begin = at + len(example.reference)
            end = begin + len(example.logp)
            slopes[at:begin] = -self._schedule.cross_entropy
            slopes[begin:end], at = self._slopes(example, logp[begin:end]), end
        by_node = np.bincount(nodes, np.repeat(slopes, np.diff(firsts, append=len(nodes))))
        words = sum(len(example.reference) for example in batch)
        return of_units @ of_units.new_tensor(by_node / words)

    def _slopes(self, example: Example, logp: Floats) -> Floats:
        """Of the expected errors, in the network's log-probability of each hypothesis's words."""

        def mixed(own: Floats) -> Floats:
            columns = example.logp.copy()
            columns[:, self._column] = own
            return self._mixture.mix(columns, example.known)

        now, lengths = mixed(logp), np.array(list(map(len, example.hypotheses)))
        change = now - mixed(example.logp[:, self._column])
        posteriors = example.posteriors(np.add.reduceat(change, np.cumsum(lengths) - lengths))
        of_paths = example.scale * posteriors * (example.errors - posteriors @ example.errors)
        slopes: Floats = np.repeat(of_paths, lengths) * (mixed(logp + _NUDGE) - now) / _NUDGE
        return slopes

    def _starts(self, batch: Sequence[Example]) -> RnnStates:
        """The state after each one's context. No gradient flows into it."""
        fresh = self.model.start().take(np.zeros(len(batch), np.int64))
        forest, nodes, _ = self._forest([[example.context] for example in batch])
        sizes = np.array(
            [sum(len(self._units(x)) for x in each.context.tolist()) for each in batch]
        )
        if not sizes.any():
            return fresh
        after = self.model.score(fresh, forest, nodes[np.cumsum(sizes)[sizes > 0] - 1]).states
        rows = np.where(sizes > 0, len(batch) + np.cumsum(sizes > 0) - 1, 0)
        with torch.no_grad():
            return fresh.join([after]).take(rows)

    def _forest(self, sentences: Sequence[Sequence[Ints]]) -> tuple[Forest, Ints, Ints]:
        """A prefix tree of each group's sentences, in the network's own unit.

        Also each unit's node, in order, and where each word's units begin among those.
        """
        numbers: dict[tuple[int, int], int] = {}
        nodes: list[int] = []
        firsts: list[int] = []
        for start, group in enumerate(sentences):
            for sentence in group:
                node = ~start
                for word in sentence.tolist():
                    firsts.append(len(nodes))
                    for unit in self._units(word):
                        nodes.append(node := numbers.setdefault((node, unit), len(numbers)))
        parent, units = np.array(list(numbers), np.int64).reshape(-1, 2).T
        return Forest(parent, units, self._table), np.array(nodes), np.array(firsts)
