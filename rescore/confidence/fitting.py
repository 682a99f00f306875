"""Calibration: fitting the weights of the features to references."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rescore.arrays import Bools, Floats, Ints
from rescore.confidence.features import WordFeatures, features_of
from rescore.confidence.model import probabilities, rounded, weights_of
from rescore.lattice.paths import best_path
from rescore.lattice.utterance import Utterance
from rescore.metrics.calibration import FEATURES, Calibration
from rescore.metrics.confidence import mark_path, nce
from rescore.metrics.evaluation import Evaluation
from rescore.metrics.ignored import scored_places
from rescore.search.rescored import Rescored

_FOLDS = 5
_FEWEST = 10  # wrong words, and right ones
# The pull toward the default, on the weight of a feature of unit variance, and on the bias.
_PULL, _PULL_ON_BIAS = 20.0, 1.0
_LEAST_DEVIATION = 0.05  # so that a feature which hardly varies here cannot get a huge weight


@dataclass(frozen=True)
class Examples:
    """The words of one utterance's best path, set against its reference."""

    kind: str
    values: Floats  # [tokens, FEATURES]
    own: Floats
    token: Ints  # of each word that is compared
    is_correct: Bools


def calibrate(rescored: Iterable[Rescored], evaluation: Evaluation) -> Calibration | None:
    """The value for `Config.calibration`, or None if no fit beats the default on held-out words.

    `rescored` should come from a pipeline with the final weights that wants `LIKELY_PATHS` or
    `ALL_PATHS`, recording by recording. Each is read once and not kept, and one with a fault or
    without a reference is skipped. The kind of input is that of `Rescored.utterance`, so that
    must be as `run` will have it. If anything was learned from these references, pass results
    that it was held out from, or the confidences will be too high.
    """
    examples = (
        examples_of(
            features_of(each.utterance, each.lattice),
            replace(each.utterance, lattice=each.lattice),
            evaluation,
        )
        for each in rescored
        if not each.fault and each.utterance.id in evaluation.references
    )
    return fit(list(examples))[0]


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
        some, default = [examples[at] for at in members], weights_of(kind)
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
    default = rounded(probabilities(examples.values, weights_of(examples.kind)))
    return np.where(np.isnan(examples.own), default, examples.own)


def _nce(confidences: Sequence[Floats], examples: Sequence[Examples]) -> float:
    sure = np.concatenate([x[each.token] for x, each in zip(confidences, examples, strict=True)])
    return nce(sure, np.concatenate([each.is_correct for each in examples])) or 0.0
