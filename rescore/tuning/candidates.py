"""The hypotheses that tuning chooses among, their error surface, and the minimum-risk fit.

That fit is for weights that must move together, which no grid can afford: the models' exponents in
`tune`, and every weight in `learn`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import numpy as np

from rescore.config import Config
from rescore.lattice.lattice import Column, Features, Weights
from rescore.lattice.paths import NO_LABEL
from rescore.lm.mixture import Mixing
from rescore.metrics.evaluation import scored_words
from rescore.pipeline.boosting import scaled_boost
from rescore.pipeline.jobs import Rescored, Scored
from rescore.pipeline.pipeline import Pipeline
from rescore.pipeline.untuned import ListTerms, list_terms
from rescore.pipeline.weighting import lengths, weights_for
from rescore.text.reference import Reference
from rescore.utils.arrays import Bools, Floats, Ints
from rescore.utils.compiled import in_place

Values = TypeVar("Values", Bools, Ints, Floats)

_STEPS, _TOLERANCE = 100, 1e-5

_SCALE_FACTORS = np.geomspace(1 / 8, 8, 13)
_BONUSES = np.linspace(-12, 12, 13)  # for a word, in units of the scale


def path_words(rescored: Rescored, paths: Sequence[Ints], reference: Reference) -> list[list[str]]:
    """The words of each path that count against the reference."""
    utterance = replace(rescored.utterance, lattice=rescored.lattice)
    return [scored_words(utterance, path, reference) for path in paths]


@dataclass(frozen=True)
class Group:
    """Some paths of one utterance, with all that is needed to score them under any weights.

    `errors` and `lengths` are `[paths]`. `arcs` has each path's arcs in turn, as rows of `logp` and
    `known`, which are `[distinct arcs, models]`.
    """

    errors: Ints
    features: Floats  # [paths, 7]: first pass, old LM, graph, words, boosted words; `ListTerms`
    best: int  # the path that `ListTerms` measures against
    weights: Weights  # that ranked them
    lengths: Ints
    arcs: Ints
    logp: Floats
    known: Bools
    recalled: Floats | None

    @classmethod
    def of(
        cls, rescored: Rescored, pipeline: Pipeline, paths: Sequence[Ints], errors: Sequence[int]
    ) -> "Group":
        """The group of these paths through a rescored lattice, with each one's errors."""
        scored, config = rescored.scored, pipeline.config
        lattice, arcs = scored.lattice, np.concatenate(paths)
        firsts = np.cumsum([0, *map(len, paths[:-1])])
        others = dict(lattice.columns)
        others.pop(Column.BOOST, None)  # it has a weight of its own to tune
        graph = replace(lattice, columns=others).graph_and_columns()
        by_arc = lattice.first_pass_and_steering(), lattice.lm, graph, lengths(config, lattice)
        features, best = np.zeros((len(paths), 7)), 0
        features[:, :4] = np.add.reduceat(np.stack(by_arc, 1)[arcs], firsts)
        if pipeline.booster and Column.STEERING not in lattice.columns:
            fixed, features[:, 4] = _boost_parts(scored, pipeline, paths)
            features[:, 2] += fixed
        if lattice.profile:
            terms = list_terms(lattice, lattice.profile)
            places = np.argsort(np.argsort([path[-1] for path in paths]))
            features[:, 5], features[:, 6] = terms.guards[places], terms.letters[places]
            best = places.tolist().index(terms.best)
        is_scored = scored.labels[arcs] != NO_LABEL  # every path has one: its end of sentence
        used, rows = np.unique(arcs[is_scored], return_inverse=True)
        is_untuned = lattice.profile and config.is_cautious and config.lm_scale is None
        return cls(
            errors=np.array(errors),
            features=features,
            best=best,
            weights=rescored.lattice.weights if is_untuned else weights_for(config, lattice),
            lengths=np.add.reduceat(is_scored, firsts, dtype=np.int64),
            arcs=rows.astype(np.int32),
            logp=scored.logp[used],
            known=scored.known[used],
            recalled=None if scored.recalled is None else scored.recalled[used],
        )


def _boost_parts(scored: Scored, pipeline: Pipeline, paths: Sequence[Ints]) -> Floats:
    """`[2, paths]`: the boost from phrases with their own weights, and per unit of the rest.

    A near miss is paid nothing, so both are scaled to what the path's column holds. That is exact
    unless one path has a near miss and phrases of both kinds.
    """
    booster, config, lattice = pipeline.booster, pipeline.config, scored.lattice
    assert booster
    labels = (scored.labels[path] for path in paths)
    parts = np.array([booster.earned_apart(x[x != NO_LABEL], pipeline.table) for x in labels]).T
    earned, column = parts[0] + config.boost_weight * parts[1], lattice.column(Column.BOOST)
    paid = np.array([column[path].sum() for path in paths])
    scales = np.full(len(paths), scaled_boost(lattice, config))
    scaled: Floats = parts * np.divide(paid, earned, out=scales, where=earned != 0)
    return scaled


class Candidates:
    """The groups of all utterances, joined into flat arrays with an entry for each path."""

    def __init__(
        self, utterances: Sequence[Sequence[Group]], vocabulary_sizes: Sequence[int]
    ) -> None:
        groups = [group for utterance in utterances for group in utterance]
        self.vocabulary_sizes = vocabulary_sizes
        self.path_errors = np.concatenate([group.errors for group in groups], dtype=np.int32)
        columns = np.concatenate([group.features for group in groups]).T.copy()
        first_pass, old_lm, graph, words, self.boosted, guards, letters = columns
        paths = [len(group.errors) for group in groups]
        best = np.repeat(
            _firsts(paths) + np.array([group.best for group in groups], np.int64), paths
        )
        self.terms = ListTerms(guards, letters, best)
        self.features = Features(first_pass, 0.0, graph, words, old_lm)  # but for the new LM
        self._logp = np.asfortranarray(np.concatenate([group.logp for group in groups]))
        self._known = np.asfortranarray(np.concatenate([group.known for group in groups]))
        recalled = [group.recalled for group in groups if group.recalled is not None]
        self.recalled = np.asfortranarray(np.concatenate(recalled)) if recalled else None
        offsets = _firsts([len(group.logp) for group in groups]).tolist()
        self._arcs = np.concatenate(
            [group.arcs + offset for group, offset in zip(groups, offsets, strict=True)]
        )
        self._first_arc = np.concatenate([[0], *(group.lengths for group in groups)]).cumsum()
        self._sizes = np.array(
            [sum(len(group.errors) for group in utterance) for utterance in utterances]
        )
        self.first_paths = _firsts(self._sizes)

    def lm(self, mixing: Mixing) -> Floats:
        """`[paths]`: each path's log-probability under the new models."""
        mixed = mixing.combine(self._logp, self._known, self.vocabulary_sizes, self.recalled)
        sums = np.empty(len(self._first_arc) - 1)
        _sum_paths(mixed, self._arcs, self._first_arc, sums)
        return sums

    def totals(
        self, weights: Weights, new_lm: Floats, boost_weight: float, cautious: bool
    ) -> Floats:
        """`[paths]`: each path's score, given its log-probability under the new LM."""
        totals: Floats = weights.total(self._features(new_lm, boost_weight, cautious))
        return totals

    def language_totals(
        self, weights: Weights, new_lm: Floats, boost_weight: float, cautious: bool
    ) -> Floats:
        """`[paths]`: the part of `totals` that the LM scales multiply."""
        features = self._features(new_lm, boost_weight, cautious)
        totals: Floats = weights.total(features._replace(first_pass=0 * new_lm, words=0))
        return totals

    def of_paths(self, values: Values) -> Values:
        """From `[utterances]` to `[paths]`: each path gets its utterance's value."""
        return cast(Values, np.repeat(values, self._sizes))

    def summed(self, values: Floats) -> Floats:
        """`[paths]`: for each path, the sum of `values` over its utterance's paths."""
        return np.repeat(np.add.reduceat(values, self.first_paths), self._sizes, 0)

    def posteriors(self, totals: Floats) -> Floats:
        """`[paths]`: the softmax of `totals` within each utterance."""
        return self.softmax(totals)[0]

    def softmax(self, totals: Floats) -> tuple[Floats, Floats]:
        """The posteriors, `[paths]`, and the log of each normaliser, `[utterances]`."""
        highest = np.maximum.reduceat(totals, self.first_paths)
        odds = np.exp(totals - self.of_paths(highest))
        sums = np.add.reduceat(odds, self.first_paths)
        return odds / self.of_paths(sums), highest + np.log(sums)

    def errors(self, totals: Floats) -> Ints:
        """From `[..., paths]` to `[..., utterances]`: the errors of each first best path."""
        places = np.where(
            totals == self._highest(totals), np.arange(len(self.boosted)), len(self.boosted)
        )
        errors: Ints = self.path_errors[np.minimum.reduceat(places, self.first_paths, -1)]
        return errors

    def _features(self, new_lm: Floats, boost_weight: float, cautious: bool) -> Features[Floats]:
        graph = self.features.graph + boost_weight * self.boosted
        if cautious:
            graph += self.terms.total(new_lm)
        return self.features._replace(lm=new_lm, graph=graph)

    def _highest(self, totals: Floats) -> Floats:
        return np.repeat(np.maximum.reduceat(totals, self.first_paths, -1), self._sizes, -1)


@in_place
def _sum_paths(scores: Floats, arcs: Ints, first: Ints, sums: Floats) -> None:
    for path in range(len(sums)):
        total = 0.0
        for place in range(first[path], first[path + 1]):
            total += scores[arcs[place]]
        sums[path] = total


def _firsts(sizes: Sequence[int] | Ints) -> Ints:
    firsts: Ints = np.cumsum(sizes) - sizes
    return firsts


@dataclass(frozen=True)
class Prior:
    """A Gaussian prior, and bounds, for some weights. Each array is `[features]`.

    A weight `w` costs `((w - mean) / deviation)**2 / 2` errors.
    """

    mean: Floats
    deviation: Floats
    lowest: Floats | float = -np.inf
    highest: Floats | float = np.inf


def fewest_expected_errors(
    candidates: Candidates,
    used: Bools,
    features: Any,
    prior: Prior,
    totals: Floats | float = 0.0,
    likelihood: float = 0.3,
) -> Floats:
    """Minimum-risk training: the weights, `[features]`, of a score to add to `totals`.

    `features` is `[paths, features]`, dense or sparse, and relative to each utterance's first path.
    Only the utterances that are `used` count. The risk is flat where a wrong path is far ahead. So
    the loss also has a share, `likelihood`, of the conditional log-likelihood of the paths with the
    fewest errors.
    """
    from scipy.optimize import Bounds, minimize  # slow to load

    is_used, errors = candidates.of_paths(used), candidates.path_errors
    excess = errors - candidates.of_paths(candidates.errors(-1.0 * errors))
    penalty = np.where(excess, -np.inf, 0.0)
    # Steps suit every weight if each is in units of its feature's spread.
    unit = 1 / np.sqrt(prior.deviation**-2 + _spread(candidates, features) / 10)

    def loss(steps: Floats) -> tuple[float, Floats]:
        shift = unit * steps
        scores = totals + features @ (prior.mean + shift)
        posteriors, of_all = candidates.softmax(scores)
        among_best, of_best = candidates.softmax(scores + penalty)
        risks = candidates.summed(posteriors * excess)
        slopes = posteriors * (excess - risks) + likelihood * (posteriors - among_best)
        value = (posteriors * excess) @ is_used + likelihood * (of_all - of_best) @ used
        pull = shift / prior.deviation**2
        return value + pull @ shift / 2, unit * ((slopes * is_used) @ features + pull)

    bounds = Bounds((prior.lowest - prior.mean) / unit, (prior.highest - prior.mean) / unit)
    options = {"maxiter": _STEPS, "ftol": _TOLERANCE}
    found = minimize(loss, 0 * unit, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    weights: Floats = prior.mean + unit * found.x
    return weights


def _spread(candidates: Candidates, features: Any) -> Floats:
    spread: Floats = candidates.posteriors(np.zeros(features.shape[0])) @ (features * features)
    return spread


@dataclass(frozen=True)
class Surface:
    """Errors on a grid of LM scales and word penalties, with the tuned ones at its middle."""

    lm_scales: list[float]
    word_penalties: list[float]
    errors: list[list[int]]  # [word penalty][LM scale]


def error_surface(
    candidates: Candidates, mixing: Mixing, config: Config, other_errors: int
) -> Surface:
    """The errors around a config. `other_errors` are of the utterances without candidates."""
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
    """Rounds values to be short enough to type, and puts `middle` at their centre."""
    rounded = [float(f"{round(value, 9):.3g}") for value in values]
    rounded[len(values) // 2] = middle
    return rounded
