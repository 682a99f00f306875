"""Finding the weights with the fewest errors, from cached scores.

An error count is a noisy function of the weights, and its lowest point is partly luck. Each grid
is therefore smoothed before its minimum is taken, which lands in the middle of a good region.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from rescore.arrays import Floats
from rescore.lm.mixing import Mixing
from rescore.search.candidates import Candidates

_ROUNDS = 2
_SMOOTHING = 1.5  # in grid steps
# A first look spans end-to-end scores, near 0.3, and hybrid ones, near 10, with room to spare.
_WIDE_SCALES, _WIDE_BONUSES = np.geomspace(0.002, 200, 34), np.linspace(-8, 8, 9)
_NEAR_SCALES, _NEAR_BONUSES = np.geomspace(1 / 2, 2, 19), np.linspace(-4, 4, 21)
_SHARES = np.linspace(0, 1, 21)
_OLD_SHARES = np.linspace(-1.5, 0.95, 50)
_UNSEEN_WORDS = [round(10 ** (power / 2)) for power in range(2, 19)]


@dataclass(frozen=True)
class Point:
    """Weights, in terms that hardly depend on one another."""

    mixing: Mixing
    scale: float = 1.0  # of the new and the old LM together
    bonus: float = 0.0  # for a word, in units of `scale`
    old_share: float = 0.0

    @property
    def lm_scale(self) -> float:
        return self.scale * (1 - self.old_share)

    @property
    def old_lm_weight(self) -> float:
        return self.scale * self.old_share

    @property
    def word_penalty(self) -> float:
        return self.scale * self.bonus


def optimise(candidates: Candidates, mixing: Mixing) -> Point:
    new_lm = lru_cache(maxsize=1)(lambda mixing: candidates.lm(mixing) + candidates.graph)
    old_lm = candidates.old_lm + candidates.graph

    def errors(point: Point) -> int:
        totals = candidates.first_pass + point.lm_scale * new_lm(point.mixing)
        totals += point.old_lm_weight * old_lm + point.word_penalty * candidates.words
        return candidates.errors(totals)

    def best(grid: Sequence[Sequence[Point]], current: Point) -> Point:
        surface = _smoothed(np.array([[errors(point) for point in row] for row in grid], float))
        if np.ptp(surface) < 1e-6:
            return current
        lowest = np.argwhere(surface <= surface.min() + 1e-6)
        row, column = lowest[np.abs(lowest - lowest.mean(0)).sum(1).argmin()].tolist()
        chosen: Point = grid[row][column]
        return chosen

    def best_scale(point: Point, scales: Floats, bonuses: Floats) -> Point:
        return best(
            [[replace(point, scale=s, bonus=b) for b in bonuses.tolist()] for s in scales.tolist()],
            point,
        )

    point = best_scale(Point(mixing), _WIDE_SCALES, _WIDE_BONUSES)
    for _ in range(_ROUNDS):
        point = best_scale(point, point.scale * _NEAR_SCALES, point.bonus + _NEAR_BONUSES)
        if old_lm.any():
            point = best(
                [[replace(point, old_share=share) for share in _OLD_SHARES.tolist()]], point
            )
        if not mixing.raw_unk:
            mixings = [replace(point.mixing, unseen_words=count) for count in _UNSEEN_WORDS]
            point = best([[replace(point, mixing=each) for each in mixings]], point)
        for model in range(
            len(mixing.weights) if len(mixing.weights) > 2 else len(mixing.weights) - 1
        ):
            mixings = [_with_share(point.mixing, model, share) for share in _SHARES.tolist()]
            point = best([[replace(point, mixing=each) for each in mixings]], point)
    return best_scale(point, point.scale * _NEAR_SCALES, point.bonus + _NEAR_BONUSES)


def _with_share(mixing: Mixing, model: int, share: float) -> Mixing:
    """The other models keep their proportions."""
    weights = np.array(mixing.weights) + 1e-9
    weights[model] = 0
    weights *= (1 - share) / weights.sum()
    weights[model] = share
    return replace(mixing, weights=tuple(weights.round(4).tolist()))


def _smoothed(surface: Floats) -> Floats:
    def kernel(size: int) -> Floats:
        steps = np.arange(size)
        bell = np.exp(-0.5 * ((steps[:, None] - steps) / _SMOOTHING) ** 2)
        normalised: Floats = bell / bell.sum(1, keepdims=True)
        return normalised

    return kernel(surface.shape[0]) @ surface @ kernel(surface.shape[1]).T
