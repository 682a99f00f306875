"""Minimum error rate training (Och 2003) by grids over cached scores, and its cross-validation.

An error count is a noisy function of the weights, and its lowest point is partly luck. So each
grid is smoothed, and weights are charged for the standard error of their gain over those that
they would replace. The result then moves back toward the untuned weights, as far as the errors
allow: the standard-error rule of Breiman et al. (1984).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import zip_longest
from typing import Any

import numpy as np

from rescore.lattice.lattice import Weights
from rescore.lm.mixture import Mixing
from rescore.pipeline.weighting import END_TO_END_WEIGHTS
from rescore.tuning.candidates import Candidates, Prior, fewest_expected_errors
from rescore.utils.arrays import Bools, Floats, Ints

# `benchmarks/tuning.py` tries other margins. With one standard error, 80 lattices of a few speakers
# gave weights that cost other speakers up to 6%.
SHRINKING_MARGIN = 2.0
_STEPS_FROM_START = (0.25, 0.5, 0.75)
_ROUNDS = 2
# In grid steps. A first look is hardly smoothed, or a narrow valley would lose to a plateau.
_SMOOTHING, _WIDE_SMOOTHING = 1.5, 0.4
# The scales span scores that were divided by a length, end-to-end ones and hybrid ones.
_SCALES = np.geomspace(1e-4, 300, 186).tolist()
_BONUSES = (8 * np.sinh(np.linspace(-2.8, 2.8, 113))).round(3).tolist()
_WIDE_STEPS, _NEAR_STEPS = (6, 4), (9, 10)
_SHARES = np.linspace(0, 1, 21).tolist()
_OLD_SHARES = np.linspace(-1.5, 0.95, 50).tolist()
_CACHE_WEIGHTS = np.linspace(0, 0.5, 11).tolist()
_BOOST_WEIGHTS = [0.0, 1.0, 2.0, 3.0, 4.5, 6.0, 8.0, 11.0, 15.0, 20.0, 30.0, 45.0]
_UNSEEN_WORDS = [round(10 ** (power / 2)) for power in range(4, 15)]
_EXPONENT_PRIOR, _MOST_EXPONENT = 4.0, 2.0
_SCALE_PRIOR, _BONUS_PRIOR = 4.0, 0.5
_CACHED_COUNTS = 20_000_000

_FOLDS = 5
# The share of a recording's errors by which weights may suit its speaker more than others.
# Weights from a few speakers have changed other speakers' errors by up to 6%, either way.
OF_A_SPEAKER = 0.1
# In noise, weights from 60 utterances saved other speakers 8% of their errors or more each time.
OF_A_SPEAKER_IN_EMISSIONS = 0.05


@dataclass(frozen=True)
class Point:
    """Weights, in terms that hardly depend on one another."""

    mixing: Mixing
    scale: float = 1.0  # of the new and the old LM together
    bonus: float = 0.0  # for a word, in units of `scale`
    old_share: float = 0.0
    boost_weight: float = 0.0
    cautious: bool = False

    @classmethod
    def of(cls, weights: Weights, mixing: Mixing, boost_weight: float) -> "Point":
        """The point of some weights. Without an LM scale, it takes an end-to-end recogniser's."""
        scale = weights.lm_scale + weights.old_lm_weight
        if not weights.lm_scale or scale <= 0:
            return cls(mixing, END_TO_END_WEIGHTS.lm_scale, boost_weight=boost_weight)
        bonus, old_share = weights.word_penalty / scale, weights.old_lm_weight / scale
        return cls(mixing, scale, bonus, old_share, boost_weight)

    @property
    def weights(self) -> Weights:
        """The point's LM scales and word penalty."""
        scale = self.scale
        return Weights(scale * (1 - self.old_share), scale * self.bonus, scale * self.old_share)

    def toward(self, other: "Point", share: float) -> "Point":
        """The point that is a `share` of the way to another. Scales move on a log axis."""

        def between(ours: float, theirs: float) -> float:
            return ours + share * (theirs - ours)

        ours, theirs = self.mixing, other.mixing
        exponents = zip_longest(ours.exponents, theirs.exponents, fillvalue=0.0)
        mixing = replace(
            theirs,
            weights=tuple(map(between, ours.weights, theirs.weights)),
            exponents=tuple(between(*pair) for pair in exponents),
            unseen_words=round(ours.unseen_words ** (1 - share) * theirs.unseen_words**share),
            cache_weight=between(ours.cache_weight, theirs.cache_weight),
        )
        return Point(
            mixing,
            self.scale * (other.scale / self.scale) ** share,
            between(self.bonus, other.bonus),
            between(self.old_share, other.old_share),
            between(self.boost_weight, other.boost_weight),
            other.cautious,
        )


_Change = Callable[[Point, Any], Point]


def standard_error(errors: Ints | Floats, before: Ints | Floats) -> Floats:
    """From `[..., utterances]` to `[...]`: the standard error of the change in total errors.

    Each change's sign is taken to be luck, so no change in one utterance, however large, is more
    than the standard error.
    """
    spread: Floats = np.sqrt(((errors - 1.0 * before) ** 2).sum(-1))
    return spread


def _pessimistic(errors: Ints | Floats, before: Ints | Floats) -> Floats:
    """For each row of utterances' errors: their sum, plus the standard error of its change."""
    bound: Floats = errors.sum(-1) + standard_error(errors, before)
    return bound


def is_better(errors: Ints | Floats, before: Ints | Floats) -> bool:
    """Whether the errors, `[utterances]`, fall by more than their standard error."""
    return bool(_pessimistic(errors, before) < before.sum())


class Optimiser:
    """Searches grids for the weights with the fewest errors among some candidates.

    `start` has the untuned weights, and `baseline`, `[utterances]`, the errors to beat. Each `used`
    is a mask of that shape.
    """

    def __init__(
        self, candidates: Candidates, start: Point, baseline: Ints, *, holds_weights: bool = False
    ) -> None:
        self.candidates, self.start, self.baseline = candidates, start, baseline
        self._free_models = 1 if holds_weights else len(start.mixing.weights)
        self._lm = lru_cache(maxsize=2)(candidates.lm)
        # The folds of a cross-validation ask for many of the same counts.
        self.errors = lru_cache(_CACHED_COUNTS // len(baseline))(self._errors)
        self._row = lru_cache(_CACHED_COUNTS // len(baseline) // _NEAR_STEPS[1] // 2)(
            self._by_bonus
        )

    def best(self, used: Bools) -> Point:
        """The best weights for the utterances that are `used`. They may not beat the baseline."""
        return self.shrunk(self.fitted(used), used)

    def shrunk(self, point: Point, used: Bools, margin: float = SHRINKING_MARGIN) -> Point:
        """The nearest weights to the start that lose at most `margin` standard errors to these."""
        fewest = self.errors(point)[used]
        for nearer in (self.start.toward(point, share) for share in _STEPS_FROM_START):
            errors = self.errors(nearer)[used]
            if errors.sum() - fewest.sum() <= margin * standard_error(errors, fewest):
                return nearer
        return point

    def fitted(self, used: Bools) -> Point:
        """The weights with the fewest errors on the utterances that are `used`."""
        starts = [
            replace(self.start, old_share=0.0, cautious=x) for x in {False, self.start.cautious}
        ]
        wide = (_SCALES[:: _WIDE_STEPS[0]], _BONUSES[:: _WIDE_STEPS[1]])
        points = (
            self._near(self._on_grid(each, *wide, used, _WIDE_SMOOTHING), used) for each in starts
        )
        point = min(
            points, key=lambda x: float(_pessimistic(self.errors(x)[used], self.baseline[used]))
        )
        for _ in range(_ROUNDS):
            before = point
            for change, values in self._axes():
                point = self._on_line([change(point, value) for value in values], point, used)
            if self._free_models > 1:
                point = self._on_line([self._with_exponents(point, used)], point, used)
            if point == before:
                break
            point = self._near(point, used)
        return point

    def totals(self, point: Point) -> Floats:
        """`[paths]`: the score of each candidate."""
        new_lm = self._lm(point.mixing)
        return self.candidates.totals(point.weights, new_lm, point.boost_weight, point.cautious)

    def _errors(self, point: Point) -> Ints:
        return self.candidates.errors(self.totals(point))

    def _by_bonus(self, point: Point, bonuses: tuple[float, ...]) -> Ints:
        """`[bonuses, utterances]`. The point has no bonus of its own."""
        added = np.outer(point.scale * np.array(bonuses), self.candidates.features.words)
        return self.candidates.errors(self.totals(point) + added)

    def _on_line(self, line: list[Point], current: Point, used: Bools) -> Point:
        errors, before = np.array([self.errors(x)[used] for x in line]), self.errors(current)[used]
        _, best = _lowest(_pessimistic(errors, before)[None])
        return line[best] if is_better(errors[best], before) else current

    def _near(self, point: Point, used: Bools) -> Point:
        def around(values: list[float], middle: float, steps: int) -> list[float]:
            at = int(np.searchsorted(values, middle))
            return values[max(at - steps, 0) : at + steps + 1]

        scales = around(_SCALES, point.scale, _NEAR_STEPS[0])
        return self._on_grid(point, scales, around(_BONUSES, point.bonus, _NEAR_STEPS[1]), used)

    def _on_grid(
        self,
        point: Point,
        scales: list[float],
        bonuses: list[float],
        used: Bools,
        smoothing: float = _SMOOTHING,
    ) -> Point:
        rows = (self._row(replace(point, scale=x, bonus=0.0), tuple(bonuses)) for x in scales)
        costs = [_pessimistic(errors[:, used], self.baseline[used]) for errors in rows]
        row, column = _lowest(np.array(costs), smoothing)
        return replace(point, scale=scales[row], bonus=bonuses[column])

    def _axes(self) -> Iterator[tuple[_Change, Sequence[Any]]]:
        """Each other way to change a point, and the values to try."""
        candidates, models = self.candidates, self._free_models
        if (candidates.features.old_lm + candidates.features.graph).any():
            yield lambda point, share: replace(point, old_share=share), _OLD_SHARES
        if candidates.boosted.any():
            yield lambda point, weight: replace(point, boost_weight=weight), _BOOST_WEIGHTS
        if not self.start.mixing.raw_unk:
            yield lambda point, count: _mixed(point, unseen_words=count), _UNSEEN_WORDS
        if candidates.recalled is not None:
            yield lambda point, weight: _mixed(point, cache_weight=weight), _CACHE_WEIGHTS
        for model in range(models if models > 2 else models - 1):
            yield partial(_with_share, model), _SHARES

    def _with_exponents(self, point: Point, used: Bools) -> Point:
        """Fits the models' exponents by minimum risk, with the scale and the bonus."""
        candidates, models = self.candidates, len(point.mixing.weights)
        plain = _mixed(point, exponents=())
        start = self.totals(plain) / point.scale  # so that the prior pulls the exponents to zero
        apart = [
            self.totals(_mixed(point, exponents=tuple(unit))) / point.scale - start
            for unit in np.eye(models).tolist()
        ]
        unit_weights, words = replace(point, scale=1.0).weights, candidates.features.words
        language = candidates.language_totals(
            unit_weights, self._lm(plain.mixing), point.boost_weight, point.cautious
        )
        priors = np.array([_SCALE_PRIOR, _BONUS_PRIOR, *[_EXPONENT_PRIOR] * models])
        features = np.stack([language, words, *apart], 1)
        features -= features[candidates.of_paths(candidates.first_paths)]
        prior = Prior(0 * priors, priors**-0.5)
        step = fewest_expected_errors(candidates, used, features, prior, start, likelihood=0.0)
        if not np.isfinite(step).all():
            return point
        # A step past the largest exponent is cut short there, since its direction still helps.
        overshoot = np.abs(step[2:]).max() / _MOST_EXPONENT - step[0]
        gain, bonus, *exponents = (step / max(overshoot, 1)).tolist()
        if not gain > -1:
            return point
        point = _mixed(point, exponents=tuple(round(x / (1 + gain), 3) for x in exponents))
        return replace(
            point, scale=point.scale * (1 + gain), bonus=(point.bonus + bonus) / (1 + gain)
        )


def _mixed(point: Point, **changes: Any) -> Point:
    return replace(point, mixing=replace(point.mixing, **changes))


def _with_share(model: int, point: Point, share: float) -> Point:
    """Gives one model a share of the mixture. The others keep their proportions."""
    weights = np.array(point.mixing.weights) + 1e-9
    weights[model] = 0
    weights *= (1 - share) / weights.sum()
    weights[model] = share
    return _mixed(point, weights=tuple(weights.round(4).tolist()))


def _lowest(costs: Floats, smoothing: float = _SMOOTHING) -> tuple[int, int]:
    """The row and column at the middle of the lowest region, after smoothing."""
    surface = _smoothed(costs, smoothing)
    lowest = np.argwhere(surface <= surface.min() + 1e-6)
    row, column = lowest[np.abs(lowest - lowest.mean(0)).sum(1).argmin()].tolist()
    return row, column


def _smoothed(surface: Floats, smoothing: float) -> Floats:
    def kernel(size: int) -> Floats:
        steps = np.arange(size)
        bell = np.exp(-0.5 * ((steps[:, None] - steps) / smoothing) ** 2)
        normalised: Floats = bell / bell.sum(1, keepdims=True)
        return normalised

    return kernel(surface.shape[0]) @ surface @ kernel(surface.shape[1]).T


def folds_of(recordings: Sequence[str], most: int = _FOLDS) -> Ints:
    """Each utterance's fold. A recording stays in one, unless it is the only recording."""
    names = {name: at for at, name in enumerate(dict.fromkeys(recordings))}
    if len(names) == 1:
        return np.arange(len(recordings)) * most // len(recordings)
    return np.array([names[name] % most for name in recordings])


def held_out_errors(optimiser: Optimiser, folds: Ints) -> Ints | None:
    """Each utterance's errors under what the other folds choose. None if there is one fold."""
    if len(names := np.unique(folds)) < 2:
        return None
    errors = optimiser.baseline.copy()
    for fold in names:
        used = folds != fold
        tuned = optimiser.errors(optimiser.best(used))
        if is_better(tuned[used], optimiser.baseline[used]):
            errors[~used] = tuned[~used]
    return errors


def holds_up(
    fitted: Ints,
    held_out: Ints,
    before: Ints,
    recordings: Sequence[str],
    of_a_speaker: float = OF_A_SPEAKER,
) -> bool:
    """Whether to keep weights, by each utterance's errors under them and in cross-validation.

    Five folds are a noisy judge. So a gain there that luck could explain is enough, if the weights
    gain twice the standard error on the whole set.
    """
    if carries_over(held_out, before, recordings, 1.0, of_a_speaker):
        return is_better(fitted, before)
    gains = bool(held_out.sum() < before.sum())
    return gains and carries_over(fitted, before, recordings, 2.0, of_a_speaker)


def carries_over(
    errors: Ints,
    before: Ints,
    recordings: Sequence[str],
    margin: float = 1.0,
    of_a_speaker: float = OF_A_SPEAKER,
) -> bool:
    """Whether the gain is over `margin` standard errors, of luck and of the few speakers."""
    by_recording = np.bincount(np.unique(recordings, return_inverse=True)[1], before)
    spread = np.hypot(standard_error(errors, before), of_a_speaker * np.linalg.norm(by_recording))
    return bool(before.sum() - errors.sum() > margin * spread)
