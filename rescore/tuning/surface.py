"""How the errors change with the LM scale and the word penalty, from tuning's cached scores."""

from dataclasses import dataclass

import numpy as np

from rescore.config import Config
from rescore.lattice.weights import Weights
from rescore.lm.mixing import Mixing
from rescore.tuning.candidates import Candidates

_SCALE_FACTORS = np.geomspace(1 / 8, 8, 13)
_BONUSES = np.linspace(-12, 12, 13)  # for a word, in units of the scale


@dataclass(frozen=True)
class Surface:
    """The settings that it was drawn around are at its middle."""

    lm_scales: list[float]
    word_penalties: list[float]
    errors: list[list[int]]  # [word penalty][LM scale]


def error_surface(
    candidates: Candidates, mixing: Mixing, config: Config, other_errors: int
) -> Surface:
    """`other_errors` are those of the utterances without candidates."""
    scale, penalty = config.lm_scale or 0.0, config.word_penalty or 0.0
    unit = scale + max(config.old_lm_weight, 0)
    scales = _around(scale, (scale * _SCALE_FACTORS).tolist())
    penalties = _around(penalty, (penalty + unit * _BONUSES).tolist())
    new_lm = candidates.lm(mixing)

    def errors_at(scale: float, penalty: float) -> int:
        weights = Weights(scale, penalty, config.old_lm_weight)
        totals = candidates.totals(weights, new_lm, config.boost_weight, config.is_cautious)
        return other_errors + int(candidates.errors(totals).sum())

    errors = [[errors_at(each, row) for each in scales] for row in penalties]
    return Surface(scales, penalties, errors)


def _around(middle: float, values: list[float]) -> list[float]:
    """Short enough to read and to type, and yet just what was tried."""
    rounded = [float(f"{round(value, 9):.3g}") for value in values]
    rounded[len(values) // 2] = middle
    return rounded
