"""The weights of a linear mixture that make a text likeliest (Jelinek and Mercer 1980)."""

import numpy as np

from rescore.arrays import Floats

_MOST_ROUNDS = 500
_SETTLED = 1e-6


def fit_weights(logp: Floats) -> Floats:
    """By expectation-maximisation, from `[models, tokens]` log-probabilities."""
    likelihood = np.exp(logp - logp.max(0))
    weights: Floats = np.full(len(logp), 1 / len(logp))
    for _ in range(_MOST_ROUNDS):
        before, weights = weights, weights * (likelihood / (weights @ likelihood)).mean(1)
        if np.abs(weights - before).max() < _SETTLED:
            break
    return weights
