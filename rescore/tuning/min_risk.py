"""Log-linear weights with the fewest expected errors: minimum risk (Smith and Eisner 2006).

Models' scores are so alike that their weights must move together, which no grid can afford.
"""

import numpy as np

from rescore.arrays import Bools, Floats
from rescore.tuning.candidates import Candidates

_STEPS, _SMALLEST_STEP = 40, 1e-3


def min_risk(
    candidates: Candidates, used: Bools, totals: Floats, features: Floats, priors: Floats
) -> Floats:
    """The weights of `[paths, features]` to add to `totals`, which are log-posteriors.

    A weight `w` costs `prior * w**2 / 2` errors. Each step is a natural gradient.
    """
    weights, is_used = np.zeros(len(priors)), candidates.of_paths(used)
    for _ in range(_STEPS):
        posteriors = candidates.posteriors(totals + features @ weights) * is_used
        deviations = features - candidates.summed(posteriors[:, None] * features)
        gradient = deviations.T @ (posteriors * candidates.path_errors) + priors * weights
        curvature = (deviations.T * posteriors) @ deviations + np.diag(priors)
        weights -= (step := np.linalg.solve(curvature, gradient))
        if np.abs(step).max() < _SMALLEST_STEP:
            break
    return weights
