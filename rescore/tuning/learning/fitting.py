"""The weights of the parts, from candidates that each part was held out from."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from rescore.lattice.nbest import ListFeatures
from rescore.lm.discriminative import Phrase
from rescore.pipeline.correction.files import LARGEST_WEIGHT, Discriminative
from rescore.tuning.candidates import Candidates, Prior, fewest_expected_errors
from rescore.tuning.learning import DISCRIMINATIVE, REFERENCES
from rescore.tuning.learning.examples import Example, ngram_features
from rescore.tuning.learning.folds import ALL, Folds
from rescore.tuning.learning.rules import FIRST_WEIGHTS, RuleSet
from rescore.tuning.optimise import Point
from rescore.utils.arrays import Bools, Floats, Ints

# What a natural log of the LM is worth in a posterior: to begin with, and at least.
_SHARPNESS, _LEAST_SHARPNESS = 0.3, 0.05
_MOST_EXPONENT, _MOST_BONUS = 8.0, 5.0
_NGRAM_DEVIATION, _LEAST_NGRAM_WEIGHT = 0.5, 0.02
_CHECKS = 5  # of the other weights, each on some of the folds


class _Columns(NamedTuple):
    """Features, and the prior of their weights."""

    values: Floats  # [paths] or [paths, features]
    mean: Floats | float
    deviation: float
    lowest: float = -np.inf
    highest: float = np.inf


@dataclass(frozen=True)
class Fit:
    """The fitted weights of some parts, and each utterance's errors under them."""

    point: Point
    of_list: ListFeatures
    of_rules: Floats
    ngrams: Sequence[Phrase]
    of_ngrams: Mapping[int, Floats]  # for each fold, as fitted on the others
    indices: Sequence[int]  # of the utterances
    # Their errors: under these weights, and under those that were fitted without their folds.
    errors: Ints
    held_out: Ints

    def discriminative(self, fold: int) -> Discriminative:
        """The discriminative LM for a fold, without its negligible n-grams."""
        weights = zip(self.ngrams, self.of_ngrams.get(fold, ()), strict=True)
        kept = {x: round(float(y), 2) for x, y in weights if abs(y) >= _LEAST_NGRAM_WEIGHT}
        return Discriminative(self.of_list, kept)


class Fitter:
    """Fits the weights of the models and of the learned parts together, by minimum risk.

    The last model of `start` is that of the references, if they are among its `parts`.
    """

    def __init__(
        self,
        utterances: Mapping[int, Sequence[Example]],
        folds: Folds,
        rules: Mapping[int, RuleSet],
        start: Point,
        parts: Set[str],
        vocabulary_sizes: Sequence[int],
    ) -> None:
        self._examples = [example for each in utterances.values() for example in each]
        groups = [[example.group for example in each] for each in utterances.values()]
        self._candidates = Candidates(groups, vocabulary_sizes)
        self._firsts = self._candidates.of_paths(self._candidates.first_paths)
        self._folds = np.array([folds.of[index] for index in utterances])
        self._training: dict[int, Bools] = {
            fold: np.array([folds.trains(index, fold) for index in utterances])
            for fold in (*folds.names, ALL)
        }
        self._start, self._parts, self._indices = start, parts, list(utterances)
        self._of_list = np.concatenate([each.of_list for each in self._examples])
        none = np.zeros(len(FIRST_WEIGHTS))
        self._of_rules = np.array(
            [
                rules[folds.of[each.index]].summed(applied) if applied else none
                for each in self._examples
                for applied in each.rules
            ]
        )

    def search_weights(self) -> tuple[Point, ListFeatures]:
        """Weights to seek corrections with. The LM's is held, as only it can judge those."""
        columns = self._columns(self._start, self._parts)
        for name, held in (("language", _SHARPNESS), ("exponents", 0.0)):
            columns[name] = columns[name]._replace(lowest=held, highest=held)
        features, prior = _joined(columns, self._firsts)
        weights = fewest_expected_errors(self._candidates, self._training[ALL], features, prior)
        return _settings(self._start, _split(columns, weights))[:2]

    def fit(self, parts: Set[str]) -> Fit:
        """Fits the weights with only these parts, and cross-validates them."""
        candidates, everything, start = self._candidates, self._training[ALL], self._start
        if REFERENCES in self._parts - parts:
            *general, _ = start.mixing.weights
            shares = (*(each / sum(general) for each in general), 0.0)
            start = replace(start, mixing=replace(start.mixing, weights=shares))
        columns = self._columns(start, parts)
        features, prior = _joined(columns, self._firsts)
        weights = fewest_expected_errors(candidates, everything, features, prior)
        ngrams, of_ngrams = list[Phrase](), dict[int, Floats]()
        if DISCRIMINATIVE in parts and self._ngrams[1]:
            (counts, ngrams), totals = self._ngrams, features @ weights
            of_ngrams = {x: self._ngram_weights(y, totals) for x, y in self._training.items()}
            for fold in np.unique(self._folds).tolist():
                rows = candidates.of_paths(self._folds == fold)
                features[rows, -1] = (counts @ of_ngrams[fold])[rows]
            weights = fewest_expected_errors(candidates, everything, features, prior)
        errors = candidates.errors(features @ weights)
        held_out = errors.copy()
        for check in np.unique(self._folds % _CHECKS):
            used = self._folds % _CHECKS != check
            others = fewest_expected_errors(candidates, used, features, prior)
            held_out[~used] = candidates.errors(features @ others)[~used]
        found = _split(columns, weights)
        of_ngrams = {fold: _bounded(x * found["ngrams"]) for fold, x in of_ngrams.items()}
        return Fit(*_settings(start, found), ngrams, of_ngrams, self._indices, errors, held_out)

    @cached_property
    def _ngrams(self) -> tuple[csr_array, list[Phrase]]:
        return ngram_features(self._examples, self._firsts)

    def _ngram_weights(self, used: Bools, totals: Floats) -> Floats:
        counts, names = self._ngrams
        prior = Prior(np.zeros(len(names)), np.full(len(names), _NGRAM_DEVIATION))
        return fewest_expected_errors(self._candidates, used, counts, prior, totals)

    def _columns(self, start: Point, parts: Set[str]) -> dict[str, _Columns]:
        """The n-grams' score comes last, and is filled in once they have weights."""
        features, models = self._candidates.features, len(start.mixing.weights)
        language = self._language(start, ())
        apart = np.stack([self._language(start, x) - language for x in np.eye(models).tolist()], 1)
        exponents = np.array(start.mixing.exponents or [0.0] * models)
        if REFERENCES in self._parts - parts:
            apart[:, -1] = 0
        bonus = min(max(start.bonus, -_MOST_BONUS), _MOST_BONUS)
        most = _MOST_EXPONENT * _LEAST_SHARPNESS
        return {
            "first_pass": _Columns(features.first_pass / start.scale, _SHARPNESS, 1.0, 1e-3),
            "language": _Columns(language, _SHARPNESS, 1.0, _LEAST_SHARPNESS),
            "words": _Columns(features.words, _SHARPNESS * bonus, 10.0),
            "exponents": _Columns(apart, _SHARPNESS * exponents, 0.2, -most, most),
            "list": _Columns(self._of_list * (DISCRIMINATIVE in parts), 0.0, 0.5),
            "rules": _Columns(self._of_rules, _SHARPNESS * FIRST_WEIGHTS, 1.0),
            "ngrams": _Columns(0 * language, 1.0, 1.0, 0.0),
        }

    def _language(self, start: Point, exponents: Sequence[float]) -> Floats:
        """All that the LM's scale multiplies."""
        candidates, weights = self._candidates, replace(start, scale=1.0, bonus=0.0).weights
        new_lm = candidates.lm(replace(start.mixing, exponents=tuple(exponents)))
        return candidates.language_totals(weights, new_lm, start.boost_weight, cautious=False)


def _joined(columns: Mapping[str, _Columns], firsts: Ints) -> tuple[Floats, Prior]:
    features = np.column_stack([each.values for each in columns.values()])
    priors = [[np.broadcast_to(x, _width(each)) for x in each[1:]] for each in columns.values()]
    mean, deviation, lowest, highest = np.concatenate(priors, 1)
    return features - features[firsts], Prior(
        mean.clip(lowest, highest), deviation, lowest, highest
    )


def _split(columns: Mapping[str, _Columns], weights: Floats) -> dict[str, Floats]:
    """Parts the weights by their columns' names, and puts them in natural logs of the LM."""
    ends = np.cumsum([_width(each) for each in columns.values()])
    found = dict(zip(columns, np.split(weights, ends[:-1]), strict=True))
    return {name: each / found["language"] for name, each in found.items()}


def _width(columns: _Columns) -> int:
    return columns.values.size // len(columns.values)


def _settings(start: Point, found: Mapping[str, Floats]) -> tuple[Point, ListFeatures, Floats]:
    mixing = replace(start.mixing, exponents=tuple(found["exponents"].round(3).tolist()))
    scale, bonus = start.scale / found["first_pass"].item(), found["words"].item()
    of_list = ListFeatures(*_bounded(found["list"]).round(3).tolist())
    return replace(start, mixing=mixing, scale=scale, bonus=bonus), of_list, found["rules"]


def _bounded(weights: Floats) -> Floats:
    return weights.clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)
