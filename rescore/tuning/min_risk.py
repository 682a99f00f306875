"""Log-linear weights with the fewest expected errors: minimum risk (Smith and Eisner 2006).

It fits weights that must move together, which no grid can afford: the models' exponents in
`tune`, and every weight in `learn`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rescore.arrays import Bools, Floats
from rescore.tuning.candidates import Candidates

_STEPS, _TOLERANCE = 100, 1e-5


@dataclass(frozen=True)
class Prior:
    """A weight `w` costs `((w - mean) / deviation)**2 / 2` errors."""

    mean: Floats
    deviation: Floats
    lowest: Floats | float = -np.inf
    highest: Floats | float = np.inf


def fewest_expected_errors(
    candidates: Candidates,
    used: Bools,
    features: Any,
    prior: Prior,
    totals: Floats | float = 0.0,
    likelihood: float = 0.3,
) -> Floats:
    """The weights of `[paths, features]`, dense or sparse, to add to `totals`.

    Each feature is relative to its utterance's first path, and only the utterances that are `used`
    count. The risk is flat where a wrong path is far ahead. So the loss also has a share,
    `likelihood`, of the conditional log-likelihood of the paths with the fewest errors.
    """
    from scipy.optimize import Bounds, minimize  # slow to load

    is_used, errors = candidates.of_paths(used), candidates.path_errors
    excess = errors - candidates.of_paths(candidates.errors(-1.0 * errors))
    penalty = np.where(excess, -np.inf, 0.0)
    # Steps suit every weight if each is in units of its feature's spread.
    unit = 1 / np.sqrt(prior.deviation**-2 + _spread(candidates, features) / 10)

    def loss(steps: Floats) -> tuple[float, Floats]:
        shift = unit * steps
        scores = totals + features @ (prior.mean + shift)
        posteriors, of_all = candidates.softmax(scores)
        among_best, of_best = candidates.softmax(scores + penalty)
        risks = candidates.summed(posteriors * excess)
        slopes = posteriors * (excess - risks) + likelihood * (posteriors - among_best)
        value = (posteriors * excess) @ is_used + likelihood * (of_all - of_best) @ used
        pull = shift / prior.deviation**2
        return value + pull @ shift / 2, unit * ((slopes * is_used) @ features + pull)

    bounds = Bounds((prior.lowest - prior.mean) / unit, (prior.highest - prior.mean) / unit)
    options = {"maxiter": _STEPS, "ftol": _TOLERANCE}
    found = minimize(loss, 0 * unit, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    weights: Floats = prior.mean + unit * found.x
    return weights


def _spread(candidates: Candidates, features: Any) -> Floats:
    spread: Floats = candidates.posteriors(np.zeros(features.shape[0])) @ (features * features)
    return spread
