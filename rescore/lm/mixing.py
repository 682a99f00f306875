"""How the models' columns of scores become one score."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rescore.arrays import Bools, Floats
from rescore.lm.names import UNSEEN_WORDS


@dataclass(frozen=True)
class Mixing:
    """The weights sum to one. With `I` for the interpolation, `P = I^(1 - sum e) * prod P_j^e_j`.

    A right-to-left model cannot be interpolated word by word, so its weight is an exponent.
    A cache multiplies `P` by what it does to `I`, so no exponent can weaken or invert it.

    To compare models, each is spread over the same number of words: the largest vocabulary, plus
    `unseen_words`. A model's `<unk>` is shared equally by those of them that it does not know.
    """

    weights: tuple[float, ...]
    log_linear: bool = False
    unseen_words: int = UNSEEN_WORDS
    raw_unk: bool = False
    exponents: tuple[float, ...] = ()  # none, or one for each model
    reversed_columns: tuple[int, ...] = ()
    cache_weight: float = 0.0

    def combine(
        self,
        logp: Floats,
        known: Bools,
        vocabulary_sizes: Sequence[int],
        recalled: Floats | None = None,
    ) -> Floats:
        weights = np.array(self.weights, float)
        exponents = np.array(self.exponents or 0 * weights, float)
        for column in self.reversed_columns:
            exponents[column], weights[column] = exponents[column] + weights[column], 0.0

        def columns(used: Bools) -> Floats:
            return self.shared(logp, known, vocabulary_sizes, np.flatnonzero(used).tolist())

        interpolated: Floats = np.zeros(len(logp))
        if weights.any():
            shares = weights[weights > 0] / weights.sum()
            interpolated = self._interpolate(shares, columns(weights > 0))
        mixed = interpolated
        if recalled is not None and self.cache_weight and weights.any():
            mixed = self._with_cache(interpolated, *recalled.T)
        if exponents.any():
            apart = np.einsum("m,mn->n", exponents[exponents != 0], columns(exponents != 0))
            mixed = mixed + apart - exponents.sum() * interpolated
        return mixed

    def shared(
        self, logp: Floats, known: Bools, vocabulary_sizes: Sequence[int], models: Sequence[int]
    ) -> Floats:
        """`[models, nodes]`, in which an unknown word has only its share of `<unk>`."""
        strangers = max(vocabulary_sizes) + self.unseen_words - np.array(vocabulary_sizes)
        shares = np.log(strangers) * (not self.raw_unk)
        return np.stack([logp[:, model] - shares[model] * ~known[:, model] for model in models])

    def _interpolate(self, weights: Floats, table: Floats) -> Floats:
        if self.log_linear or len(weights) == 1:
            mixed: Floats = np.einsum("m,mn->n", weights, table)
            return mixed
        top: Floats = table.max(0)
        above_top: Floats = np.log(np.einsum("m,mn->n", weights, np.exp(table - top)))
        return top + above_top

    def _with_cache(self, logp: Floats, odds: Floats, for_word: Floats) -> Floats:
        """The cache takes more of its weight the more it has that fits the context."""
        share = self.cache_weight / (1 + odds)
        mixed: Floats = logp + np.log1p(-share * odds)
        held = np.flatnonzero(for_word)
        mixed[held] = np.logaddexp(mixed[held], np.log(share[held] * for_word[held]))
        return mixed
