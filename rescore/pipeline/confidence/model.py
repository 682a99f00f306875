"""From a word's features to the probability that it is right: default and calibrated weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rescore.lattice.lattice import FINAL, Lattice
from rescore.lattice.paths import best_path
from rescore.lattice.utterance import Utterance
from rescore.metrics.calibration import FEATURES, Calibration
from rescore.metrics.confidence import mark_path, nce
from rescore.metrics.evaluation import Evaluation, scored_places
from rescore.pipeline.confidence.features import WordFeatures, places_in
from rescore.utils.arrays import Bools, Floats, Ints

DEFAULTS: Calibration = {
    "lattice": {
        "bias": -6.3,
        "posterior": 0.34,
        "posterior_2": 0.16,
        "posterior_4": 0.1,
        "share": -0.84,
        "entropy": -0.67,
        "previous": 1.31,
        "next": 1.42,
        "nearby": 0.38,
        "mean_posterior": 4.24,
    },
    "audio": {
        "bias": 0.75,
        "posterior": 0.32,
        "own": 0.35,
        "nearby_doubt": -15.0,
        "crowding": -10.0,
        "is_non_word": -3.0,
    },
    "list": {
        "bias": 0.74,
        "posterior": 0.34,
        "posterior_2": 0.13,
        "posterior_4": 0.07,
        "share": -1.39,
        "entropy": -0.93,
    },
    "ranks": {
        "bias": 0.8,
        "posterior": 0.04,
        "posterior_2": 0.15,
        "posterior_4": 0.18,
        "share": -0.39,
        "entropy": -0.86,
    },
    "transcript": {
        "bias": -3.39,
        "posterior": 0.34,
        "posterior_2": 0.09,
        "posterior_4": -0.03,
        "share": -1.67,
        "entropy": -1.32,
        "previous": 1.56,
        "next": 0.98,
        "nearby": 0.24,
        "mean_posterior": 4.11,
        "lm": 0.16,
        "root_lm": -0.49,
        "next_lm": 0.04,
        "mean_lm": 0.14,
        "letters": 0.8,
    },
}
DEFAULTS["emissions"] = DEFAULTS["lattice"]  # which was fitted to both

_DIGITS = 3  # as in a ctm, so that its NCE is the one reported
# Where the best word is wrong, this is about how often the truth is among its rivals.
_TRUTH_AMONG_RIVALS = 0.5

_FOLDS = 5
_FEWEST = 10  # wrong words, and right ones
# The pull toward the default, on the weight of a feature of unit variance, and on the bias.
_PULL, _PULL_ON_BIAS = 20.0, 1.0
_LEAST_DEVIATION = 0.05  # so that a feature which hardly varies here cannot get a huge weight


def _weights_of(kind: str, calibration: Calibration | None = None) -> Floats:
    """`[FEATURES]`: the calibration's weights for a kind of input, or else the default ones."""
    named = (calibration or {}).get(kind, DEFAULTS[kind])
    return np.array([named.get(name, 0.0) for name in FEATURES])


def probabilities(values: Floats, weights: Floats) -> Floats:
    """The logistic model: from `[words, FEATURES]` and `[FEATURES]` to `[words]`."""
    sure: Floats = 0.5 + np.tanh(values @ weights / 2) / 2
    return sure


def rounded(confidences: Floats) -> Floats:
    """Confidences to the digits that a ctm file has, and never 0 or 1."""
    return confidences.clip(10**-_DIGITS, 1 - 10**-_DIGITS).round(_DIGITS)


class Confidences:
    """Word confidences for any transcript of one rescored lattice. `best` has the best's.

    Without a calibration for its kind of input, the recogniser's own confidences stand.
    """

    def __init__(self, features: WordFeatures, calibration: Calibration | None) -> None:
        self.features, own = features, features.own
        self.best = rounded(probabilities(features.values, _weights_of(features.kind, calibration)))
        if features.kind not in (calibration or {}):
            self.best = np.where(np.isnan(own), self.best, own)

    def of(self, tokens: Sequence[str]) -> Floats:
        """`[tokens]`: the confidences of a transcript that is on a path of the lattice.

        A word that the best path lacks has a share of the doubt in the word that it replaces.
        """
        if tokens == self.features.tokens:
            return self.best
        numbers = self.features.numbers
        words, best = (
            np.array([numbers[token] for token in some], np.int64)
            for some in (tokens, self.features.tokens)
        )
        places = places_in(words, best)
        confidences = np.append(self.best, 0.0)[places]
        # Such a word has a slot between those of the shared words on its two sides.
        before = np.maximum.accumulate(places)
        after = np.minimum.accumulate(np.where(places < 0, len(best), places)[::-1])[::-1]
        for at in np.flatnonzero(places < 0).tolist():
            slots, shares = self._rivals.get(words[at], (places[:0], self.best[:0]))
            first, last = np.searchsorted(slots, [2 * before[at] + 2, 2 * after[at] + 1])
            confidences[at] = shares[first:last].max(initial=10**-_DIGITS)
        return confidences

    def on_paths(self, paths: Lattice) -> Lattice:
        """Sets the `confidence` of a lattice whose paths share no arcs, as from `along`."""
        ends = np.flatnonzero(paths.word == FINAL)
        each = [self.of(paths.spell(x)) for x in np.split(np.arange(len(paths)), ends[:-1] + 1)]
        confidence = np.ones(len(paths))
        confidence[paths.word > FINAL] = np.concatenate(each)
        return replace(paths, confidence=confidence)

    @cached_property
    def _rivals(self) -> dict[int, tuple[Ints, Floats]]:
        """For each word, the slots that it competes for, in order, and its confidence in each."""
        slots, words = self.features.slots, self.features.slots.word
        posterior, size = slots.posterior[1], 2 * len(slots.best) + 1
        held = np.zeros(size, np.int64)
        held[1::2] = slots.best
        is_best = words == held[slots.slot]
        # In a gap, rivals have their posteriors. Elsewhere those are scaled to the doubt.
        scale, rest = np.ones(size), 1 - np.bincount(slots.slot, posterior * is_best, size)
        if len(slots.best) == len(self.best):
            scale[1::2] = (1 - self.best) / rest[1::2].clip(0.01)
        shares = rounded(_TRUTH_AMONG_RIVALS * posterior * scale[slots.slot] * ~is_best)
        order = np.lexsort((slots.slot, words))
        groups = np.split(order, np.flatnonzero(np.diff(words[order])) + 1)
        return {words[x[0]]: (slots.slot[x], shares[x]) for x in groups if len(x)}


@dataclass(frozen=True)
class Examples:
    """The words of one utterance's best path, set against its reference."""

    kind: str
    values: Floats  # [tokens, FEATURES]
    own: Floats
    token: Ints  # of each word that is compared
    is_correct: Bools


def examples_of(features: WordFeatures, rescored: Utterance, evaluation: Evaluation) -> Examples:
    """Marks each word of the best path as right or wrong."""
    reference, path = evaluation.references[rescored.id], best_path(rescored.lattice)
    places = scored_places(rescored, path, reference)
    marks = mark_path(reference, rescored, path, evaluation.comparison)
    return Examples(features.kind, features.values[places], features.own[places], *marks)


def fit(examples: Sequence[Examples]) -> tuple[Calibration | None, list[Floats]]:
    """The calibration, and each utterance's confidences from a fit that did not see it.

    Folds are runs of utterances, so those of a recording mostly share one.
    """
    calibration, held_out = {}, list(map(_untuned, examples))
    for kind in sorted({each.kind for each in examples}):
        members = [at for at, each in enumerate(examples) if each.kind == kind]
        some, default = [examples[at] for at in members], _weights_of(kind)
        values = np.concatenate([each.values[each.token] for each in some])
        is_correct = np.concatenate([each.is_correct for each in some])
        if min(is_correct.sum(), (~is_correct).sum()) < _FEWEST:
            continue
        folds = np.arange(len(some)) * _FOLDS // len(some)
        of_words = np.repeat(folds, [len(each.token) for each in some])
        fits = [
            regression(values[of_words != fold], is_correct[of_words != fold], default)
            for fold in range(_FOLDS)
        ]
        tuned = [
            rounded(probabilities(x.values, fits[k])) for x, k in zip(some, folds, strict=True)
        ]
        if _nce(tuned, some) > _nce([held_out[at] for at in members], some):
            calibration[kind] = named(regression(values, is_correct, default))
            for at, confidences in zip(members, tuned, strict=True):
                held_out[at] = confidences
    return calibration or None, held_out


def regression(
    values: Floats, is_correct: Bools, prior: Floats, counts: Floats | float = 1.0
) -> Floats:
    """Logistic regression with a Gaussian prior. `values` is `[words, features]`, bias first."""
    from scipy.optimize import minimize  # slow to load

    if not len(values):
        return prior
    # The prior's precision: the bias is charged for its effect at the features' mean.
    mean, deviation = values.mean(0), values.std(0).clip(_LEAST_DEVIATION)
    pull = _PULL_ON_BIAS * np.outer(mean, mean) + _PULL * np.diag([0, *deviation[1:] ** 2])

    def loss(weights: Floats) -> tuple[float, Floats]:
        surprise = np.logaddexp(0, np.where(is_correct, -1, 1) * (values @ weights))
        pulled = pull @ (weights - prior)
        slopes = values.T @ (counts * (probabilities(values, weights) - is_correct))
        return float((counts * surprise).sum() + (weights - prior) @ pulled / 2), slopes + pulled

    def curvature(weights: Floats) -> Floats:
        sure = probabilities(values, weights)
        hessian: Floats = values.T * (counts * sure * (1 - sure)) @ values + pull
        return hessian

    weights: Floats = minimize(loss, prior, jac=True, hess=curvature, method="trust-exact").x
    return weights


def named(weights: Floats) -> dict[str, float]:
    """The weights that are not zero, by their features' names, as a config stores them."""
    pairs = zip(FEATURES, weights.round(4).tolist(), strict=True)
    return {name: weight for name, weight in pairs if weight}


def _untuned(examples: Examples) -> Floats:
    default = rounded(probabilities(examples.values, _weights_of(examples.kind)))
    return np.where(np.isnan(examples.own), default, examples.own)


def _nce(confidences: Sequence[Floats], examples: Sequence[Examples]) -> float:
    sure = np.concatenate([x[each.token] for x, each in zip(confidences, examples, strict=True)])
    return nce(sure, np.concatenate([each.is_correct for each in examples])) or 0.0
