"""How much of a WER, or of a difference between two, could be chance.

Utterances are the unit. Those with equal counts are interchangeable, so the resampling draws how
many there are of each kind, and its cost does not grow with the corpus.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rescore.arrays import Ints
from rescore.metrics.wer import WordErrors

_RESAMPLES = 10_000


@dataclass(frozen=True)
class PairedTest:
    """A system against a baseline. A negative difference, in WER points, favours the system."""

    difference: float
    interval: tuple[float, float]
    p_value: float
    better: int
    worse: int


def wer_interval(utterances: Sequence[WordErrors]) -> tuple[float, float]:
    """The 95% bootstrap interval (Bisani and Ney 2004)."""
    return _bootstrap(np.array([(each.errors, each.words) for each in utterances] or [(0, 0)]))


def paired_test(system: Sequence[WordErrors], baseline: Sequence[WordErrors]) -> PairedTest:
    """The p-value is two-sided, from swapping the two systems' results at random."""
    pairs = zip(system, baseline, strict=True)
    counts = np.array(
        [(ours.errors - theirs.errors, ours.words) for ours, theirs in pairs] or [(0, 0)]
    )
    changes = counts[:, 0]
    sizes, many = np.unique(np.abs(changes), return_counts=True)
    positive = np.random.default_rng(0).binomial(many, 0.5, (_RESAMPLES, len(many)))
    as_extreme = np.count_nonzero(np.abs((2 * positive - many) @ sizes) >= abs(changes.sum()))
    return PairedTest(
        difference=float(100 * changes.sum() / max(counts[:, 1].sum(), 1)),
        interval=_bootstrap(counts),
        p_value=(int(as_extreme) + 1) / (_RESAMPLES + 1),
        better=int(np.count_nonzero(changes < 0)),
        worse=int(np.count_nonzero(changes > 0)),
    )


def _bootstrap(counts: Ints) -> tuple[float, float]:
    kinds, many = np.unique(counts, axis=0, return_counts=True)
    draws = np.random.default_rng(0).multinomial(len(counts), many / len(counts), _RESAMPLES)
    errors, words = (draws @ kinds).T
    low, high = np.percentile(100 * errors / np.maximum(words, 1), [2.5, 97.5])
    return float(low), float(high)
