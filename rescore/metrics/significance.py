"""How much of a WER, or of a difference between two, could be chance.

Utterances are the unit. Those with equal counts are interchangeable, so in a large corpus the
resampling draws how many there are of each kind, and its cost does not grow with the corpus.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rescore.metrics.wer import WordErrors
from rescore.utils.arrays import Floats, Ints

_RESAMPLES, _AT_ONCE = 10_000, 100
_DRAWS_PER_KIND = 10  # of single utterances, that take as long as drawing a count
_NORMAL = 1.96  # standard deviations to each side, for 95%
# Student's t at 97.5%, as a series in one over the degrees of freedom. It is within 3% of scipy's,
# which takes longer to load than `rescore wer` takes to run.
_STUDENT = (3.0, 2.56, 2.82, 2.37, _NORMAL)

Interval = tuple[float, float]


@dataclass(frozen=True)
class PairedTest:
    """A system against a baseline. A negative difference, in WER points, favours the system."""

    difference: float
    interval: Interval | None
    p_value: float | None
    better: int
    worse: int


def wer_interval(utterances: Sequence[WordErrors]) -> Interval | None:
    """The 95% bootstrap interval (Bisani and Ney 2004), or None without two utterances of words.

    Utterances that happen to have the same rate would give it no width. So it is never narrower
    than the score interval of a Poisson count, which takes each error to be independent.
    """
    counts = np.array([(each.errors, each.words) for each in utterances] or [(0, 0)])
    if not (found := _bootstrap(counts)):
        return None
    errors, words = counts.sum(0).tolist()
    middle, reach = errors + _NORMAL**2 / 2, _NORMAL * math.sqrt(errors + _NORMAL**2 / 4)
    low, high = _widened(found, middle, reach, words)
    return max(round(low, 12), 0.0), min(high, _highest_rate(counts[:, 0], counts[:, 1]))


def paired_test(system: Sequence[WordErrors], baseline: Sequence[WordErrors]) -> PairedTest:
    """Tests whether two systems' errors on the same utterances differ by more than chance.

    The p-value is two-sided, from swapping the two systems' results at random. Without two
    utterances of words, there is neither an interval nor a p-value.
    """
    pairs = zip(system, baseline, strict=True)
    counts = np.array(
        [(ours.errors - theirs.errors, ours.words) for ours, theirs in pairs] or [(0, 0)]
    )
    changes, words = counts[:, 0], max(int(counts[:, 1].sum()), 1)
    change, p_value = int(changes.sum()), None
    if interval := _bootstrap(counts):
        sizes, many = np.unique(np.abs(changes), return_counts=True)
        positive = np.random.default_rng(0).binomial(many, 0.5, (_RESAMPLES, len(many)))
        as_extreme = np.count_nonzero(np.abs((2 * positive - many) @ sizes) >= abs(change))
        p_value = (int(as_extreme) + 1) / (_RESAMPLES + 1)
        low, high = _widened(interval, change, _NORMAL * math.sqrt(np.abs(changes).sum()), words)
        most = _highest_rate(np.abs(changes), counts[:, 1])
        interval = max(low, -most), min(high, most)
    better, worse = int(np.count_nonzero(changes < 0)), int(np.count_nonzero(changes > 0))
    return PairedTest(100 * change / words, interval, p_value, better, worse)


def _bootstrap(counts: Ints) -> Interval | None:
    """Of `[utterances, 2]` errors and words, in percent.

    A few utterances show too little of their spread, so the interval is widened as Student's t
    is. Where a few long ones have most of the words, they count as few.
    """
    sizes = counts[:, 1].astype(float)
    if np.count_nonzero(sizes) < 2:
        return None
    errors, words = _resampled(counts)
    ends = np.percentile(100 * errors / np.maximum(words, 1), [2.5, 97.5])
    freedom = max(sizes.sum() ** 2 / (sizes @ sizes) - 1, 1)
    factor = np.polyval(_STUDENT, 1 / freedom) / _NORMAL * math.sqrt(1 + 1 / freedom)
    rate = 100 * counts[:, 0].sum() / sizes.sum()
    low, high = (rate + factor * (ends - rate)).tolist()
    return low, high


def _resampled(counts: Ints) -> Floats:
    """`[2, resamples]`: the total errors and words of each resampled set of utterances."""
    generator, size = np.random.default_rng(0), len(counts)
    kinds, many = np.unique(counts, axis=0, return_counts=True)
    if size > _DRAWS_PER_KIND * len(kinds):
        return (generator.multinomial(size, many / size, _RESAMPLES) @ kinds).T.astype(float)
    # Sorted, so that the utterances' order has no say; complex, so that one gather takes both.
    pairs = np.repeat(kinds @ np.array([1, 1j]), many)
    draws = (generator.integers(size, size=(_AT_ONCE, size)) for _ in range(_RESAMPLES // _AT_ONCE))
    totals = np.concatenate([pairs.take(each).sum(1) for each in draws])
    return np.stack([totals.real, totals.imag])


def _widened(interval: Interval, middle: float, reach: float, words: int) -> Interval:
    """To take in the counts of errors within `reach` of `middle`."""
    low, high = (100 * (middle + side * reach) / words for side in (-1, 1))
    return min(interval[0], low), max(interval[1], high)


def _highest_rate(errors: Ints, words: Ints) -> float:
    """Only insertions take a rate past 100%."""
    return 100 * float(np.maximum(errors, words).sum() / words.sum())
