"""Minimum error rate training (Och 2003), by grids over cached scores.

An error count is a noisy function of the weights, and its lowest point is partly luck. Each grid
is therefore smoothed before its minimum is taken, which lands in the middle of a good region.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from rescore.arrays import Floats
from rescore.lattice.weights import Weights
from rescore.lm.mixing import Mixing
from rescore.tuning.candidates import Candidates
from rescore.tuning.min_risk import min_risk

Change = Callable[[Mixing, Any], Mixing]

_ROUNDS = 2
_SMOOTHING = 1.5  # in grid steps
# A first look spans end-to-end scores, near 0.3, and hybrid ones, near 10, with room to spare.
_WIDE_SCALES, _WIDE_BONUSES = np.geomspace(0.002, 200, 34), np.linspace(-8, 8, 9)
_NEAR_SCALES, _NEAR_BONUSES = np.geomspace(1 / 2, 2, 19), np.linspace(-4, 4, 21)
_SHARES = np.linspace(0, 1, 21)
_OLD_SHARES = np.linspace(-1.5, 0.95, 50)
_CACHE_WEIGHTS = np.linspace(0, 0.5, 11)
_EXPONENT_PRIOR, _MOST_EXPONENT = 4.0, 2.0
_SCALE_PRIOR, _BONUS_PRIOR = 4.0, 0.5
_UNSEEN_WORDS = [round(10 ** (power / 2)) for power in range(2, 19)]


@dataclass(frozen=True)
class Point:
    """Weights, in terms that hardly depend on one another."""

    mixing: Mixing
    scale: float = 1.0  # of the new and the old LM together
    bonus: float = 0.0  # for a word, in units of `scale`
    old_share: float = 0.0

    @property
    def weights(self) -> Weights:
        scale = self.scale
        return Weights(scale * (1 - self.old_share), scale * self.bonus, scale * self.old_share)

    def errors(self, candidates: Candidates) -> int:
        return candidates.errors(candidates.totals(self.weights, candidates.lm(self.mixing)))


def optimise(candidates: Candidates, mixing: Mixing, *, holds_weights: bool = False) -> Point:
    models = 1 if holds_weights else len(mixing.weights)  # that are free to move
    new_lm = lru_cache(maxsize=1)(candidates.lm)

    def totals(point: Point) -> Floats:
        return candidates.totals(point.weights, new_lm(point.mixing))

    def errors(point: Point) -> int:
        return candidates.errors(totals(point))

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
        if (candidates.features.old_lm + candidates.features.graph).any():
            point = best(
                [[replace(point, old_share=share) for share in _OLD_SHARES.tolist()]], point
            )
        for change, values in _axes(mixing, models, has_cache=candidates.recalled is not None):
            line = [replace(point, mixing=change(point.mixing, value)) for value in values]
            point = best([line], point)
        if models > 1:
            point = min(point, _with_best_exponents(candidates, point, totals(point)), key=errors)
    return best_scale(point, point.scale * _NEAR_SCALES, point.bonus + _NEAR_BONUSES)


def _axes(
    mixing: Mixing, models: int, *, has_cache: bool
) -> Iterator[tuple[Change, Sequence[Any]]]:
    """Each way to change a mixture, and the values to try."""
    if not mixing.raw_unk:
        yield lambda each, count: replace(each, unseen_words=count), _UNSEEN_WORDS
    if has_cache:
        yield lambda each, weight: replace(each, cache_weight=weight), _CACHE_WEIGHTS.tolist()
    for model in range(models if models > 2 else models - 1):
        yield partial(_with_share, model), _SHARES.tolist()


def _with_best_exponents(candidates: Candidates, point: Point, totals: Floats) -> Point:
    """The scale and the bonus move with them."""
    models = len(point.mixing.weights)
    plain = candidates.lm(replace(point.mixing, exponents=()))
    apart = [
        (1 - point.old_share)
        * (candidates.lm(replace(point.mixing, exponents=tuple(unit))) - plain)
        for unit in np.eye(models).tolist()
    ]
    # From exponents of zero, so that the prior pulls them there.
    before = np.array(point.mixing.exponents or np.zeros(models))
    start = totals / point.scale - before @ apart
    language = (
        start
        - candidates.features.first_pass / point.scale
        - point.bonus * candidates.features.words
    )
    priors = np.array([_SCALE_PRIOR, _BONUS_PRIOR, *[_EXPONENT_PRIOR] * models])
    features = np.stack([language, candidates.features.words, *apart], 1)
    gain, bonus, *exponents = min_risk(candidates, start, features, priors).tolist()
    if not max(map(abs, exponents)) < _MOST_EXPONENT * (1 + gain):
        return point
    mixing = replace(point.mixing, exponents=tuple(round(x / (1 + gain), 3) for x in exponents))
    return Point(
        mixing, point.scale * (1 + gain), (point.bonus + bonus) / (1 + gain), point.old_share
    )


def _with_share(model: int, mixing: Mixing, share: float) -> Mixing:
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
