"""Several models as one: how their columns of scores are mixed, and weights found by EM."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rescore.lm.interface import (
    NO_NODES,
    Forest,
    Head,
    LanguageModel,
    RowStates,
    Scores,
    States,
    combine_keys,
)
from rescore.lm.names import UNSEEN_WORDS
from rescore.lm.pieces import PieceModel
from rescore.utils.arrays import Bools, Floats, Hashes, Ints

_NGRAM_SHARE = 0.25
_MOST_ROUNDS, _SETTLED = 500, 1e-6  # of EM


@dataclass(frozen=True)
class Mixing:
    """How columns of scores become one: interpolation weights, exponents and a cache.

    The weights sum to one. With `I` for the interpolation, `P = I^(1 - sum e) * prod P_j^e_j`.

    A right-to-left model cannot be interpolated word by word, so its weight is an exponent. A cache
    multiplies `P` by what it does to `I`, so no exponent can weaken or invert it.

    To compare models, each is spread over the same number of words: the largest vocabulary, plus
    `unseen_words`. A model's `<unk>` is shared equally by those of them that it does not know.
    """

    weights: tuple[float, ...]
    log_linear: bool = False
    unseen_words: int = UNSEEN_WORDS
    raw_unk: bool = False
    exponents: tuple[float, ...] = ()  # none, or one for each model
    reversed_columns: tuple[int, ...] = ()
    cache_weight: float = 0.0

    def combine(
        self,
        logp: Floats,
        known: Bools,
        vocabulary_sizes: Sequence[int],
        recalled: Floats | None = None,
    ) -> Floats:
        """Each node's mixed log-probability, from `logp` and `known` of `[nodes, models]`.

        `recalled`, `[nodes, 2]`, has the odds for the cache, and the part of those for the word.
        """
        if len(self.weights) == 1 and recalled is None and not self.reversed_columns:
            return self.shared(logp, known, vocabulary_sizes, [0]).ravel()  # whatever its exponent
        weights = np.array(self.weights, float)
        exponents = np.array(self.exponents or 0 * weights, float)
        for column in self.reversed_columns:
            exponents[column], weights[column] = exponents[column] + weights[column], 0.0

        def columns(used: Bools) -> Floats:
            return self.shared(logp, known, vocabulary_sizes, np.flatnonzero(used).tolist())

        interpolated: Floats = np.zeros(len(logp))
        if weights.any():
            shares = weights[weights > 0] / weights.sum()
            interpolated = self._interpolate(shares, columns(weights > 0))
        mixed = interpolated
        if recalled is not None and self.cache_weight and weights.any():
            mixed = self._with_cache(interpolated, *recalled.T)
        if exponents.any():
            apart = np.einsum("m,mn->n", exponents[exponents != 0], columns(exponents != 0))
            mixed = mixed + apart - exponents.sum() * interpolated
        return mixed

    def shared(
        self, logp: Floats, known: Bools, vocabulary_sizes: Sequence[int], models: Sequence[int]
    ) -> Floats:
        """Those columns as `[models, nodes]`. An unknown word has only its share of `<unk>`."""
        words, table = max(vocabulary_sizes) + self.unseen_words, np.empty((len(models), len(logp)))
        for row, model in zip(table, models, strict=True):
            share = 0.0 if self.raw_unk else math.log(words - vocabulary_sizes[model])
            np.subtract(logp[:, model], share * ~known[:, model], out=row)
        return table

    def _interpolate(self, weights: Floats, table: Floats) -> Floats:
        if self.log_linear or len(weights) == 1:
            mixed: Floats = np.einsum("m,mn->n", weights, table)
            return mixed
        top: Floats = table.max(0)
        above_top: Floats = np.log(np.einsum("m,mn->n", weights, np.exp(table - top)))
        return top + above_top

    def _with_cache(self, logp: Floats, odds: Floats, for_word: Floats) -> Floats:
        """The cache takes more of its weight the more it has that fits the context."""
        share = self.cache_weight / (1 + odds)
        mixed: Floats = logp + np.log1p(-share * odds)
        held = np.flatnonzero(for_word)
        mixed[held] = np.logaddexp(mixed[held], np.log(share[held] * for_word[held]))
        return mixed


@dataclass(frozen=True)
class MixtureStates:
    """Each model's states for the same histories."""

    members: tuple[States, ...]

    def __len__(self) -> int:
        return len(self.members[0])

    def take(self, rows: Ints) -> "MixtureStates":
        return MixtureStates(tuple(states.take(rows) for states in self.members))

    def join(self, others: Sequence["MixtureStates"]) -> "MixtureStates":
        by_member = zip(self.members, *(other.members for other in others), strict=True)
        return MixtureStates(tuple(first.join(rest) for first, *rest in by_member))

    def keys(self) -> Hashes:
        keys = [states.keys() for states in self.members]
        return keys[0] if len(keys) == 1 else combine_keys(keys)


class Mixture:
    """Several models as one. Its scores keep a column for each, to try other weights on."""

    def __init__(self, models: Sequence[LanguageModel[Any]], mixing: Mixing | None = None) -> None:
        self.models = models
        self.mixing = mixing or Mixing(default_weights(models))
        self.vocabulary_sizes = tuple(size for model in models for size in model.vocabulary_sizes)
        self._listing = [model for model in models if any(model.vocabulary_sizes)]
        self.rules_version = max(model.rules_version for model in models)
        self.spans_sentences = any(model.spans_sentences for model in models)

    def knows(self, word: str) -> bool:
        """Whether any model knows it. One that spells words counts only if none lists them."""
        return any(model.knows(word) for model in self._listing or self.models)

    def start(self) -> MixtureStates:
        return MixtureStates(tuple(model.start() for model in self.models))

    def score(
        self, starts: MixtureStates, forest: Forest, keep: Ints = NO_NODES
    ) -> Scores[MixtureStates]:
        pairs = zip(self.models, starts.members, strict=True)
        scores = [model.score(states, forest, keep) for model, states in pairs]
        return Scores(
            np.hstack([member.logp for member in scores]),
            np.hstack([member.known for member in scores]),
            MixtureStates(tuple(member.states for member in scores)),
            {at: member.traces[0] for at, member in enumerate(scores) if member.traces},
        )

    def mix(self, logp: Floats, known: Bools, recalled: Floats | None = None) -> Floats:
        """`Mixing.combine`, with this mixture's weights and vocabularies."""
        return self.mixing.combine(logp, known, self.vocabulary_sizes, recalled)

    def heads(self) -> dict[int, Head]:
        """The part of each left-to-right network that can adapt, by its column."""
        inner = (each.inner if isinstance(each, PieceModel) else each for each in self.models)
        return {at: model.head() for at, model in enumerate(inner) if hasattr(model, "head")}

    def part(self, columns: Sequence[int]) -> "Mixture":
        """Those models, interpolated in the proportions that they have here."""
        weights = np.array(self.mixing.weights)[list(columns)]
        weights = weights / weights.sum() if weights.any() else weights + 1 / len(columns)
        mixing = replace(
            self.mixing, weights=tuple(weights.tolist()), exponents=(), reversed_columns=()
        )
        return Mixture([self.models[column] for column in columns], mixing)

    def ngram_part(self) -> "Mixture | None":
        """The mixture without its networks, for the n-gram pass. None if nothing is left."""
        columns = [at for at, model in enumerate(self.models) if not model.spans_sentences]
        if len(columns) in (0, len(self.models)):
            return self if columns else None
        exponents = self.mixing.exponents
        return self.part([at for at in columns if not exponents or exponents[at] >= 0] or columns)

    def before_nbest_stage(self, columns: Collection[int]) -> "Mixture":
        """The mixture as it is until those models, and any right-to-left ones, have scored."""
        models = [NbestModel(x) if at in columns else x for at, x in enumerate(self.models)]
        has_scored = np.array([not isinstance(model, NbestModel) for model in models])
        if has_scored.all():
            return self
        weights = has_scored * np.array(self.mixing.weights)
        mixing = replace(
            self.mixing,
            weights=tuple((weights if weights.any() else 1.0 * has_scored).tolist()),
            exponents=tuple((has_scored * np.array(self.mixing.exponents or 0.0)).tolist()),
        )
        return Mixture(models, mixing)


def default_weights(models: Sequence[LanguageModel[Any]]) -> tuple[float, ...]:
    """A quarter for the n-gram models and the rest for the networks (Mikolov et al. 2010)."""
    networks = sum(model.spans_sentences for model in models)
    if networks in (0, len(models)):
        return (1 / len(models),) * len(models)
    network, ngram = (1 - _NGRAM_SHARE) / networks, _NGRAM_SHARE / (len(models) - networks)
    return tuple(network if model.spans_sentences else ngram for model in models)


def fit_weights(logp: Floats) -> Floats:
    """The likeliest interpolation weights for `[models, tokens]` log-probabilities, by EM."""
    likelihood = np.exp(logp - logp.max(0))
    weights: Floats = np.full(len(logp), 1 / len(logp))
    for _ in range(_MOST_ROUNDS):
        before, weights = weights, weights * (likelihood / (weights @ likelihood)).mean(1)
        if np.abs(weights - before).max() < _SETTLED:
            break
    return weights


class NbestModel:
    """Stands in for `inner` with a column of zeros, until the search has whole hypotheses."""

    spans_sentences = True

    def __init__(self, inner: LanguageModel[Any]) -> None:
        self.inner = inner
        self.vocabulary_sizes, self.rules_version = inner.vocabulary_sizes, inner.rules_version

    def knows(self, word: str) -> bool:
        return self.inner.knows(word)

    def start(self) -> RowStates:
        return RowStates(np.zeros((1, 1), np.int64))

    def score(self, starts: RowStates, forest: Forest, keep: Ints = NO_NODES) -> Scores[RowStates]:
        logp = np.zeros((len(forest), 1))
        return Scores(logp, logp == 0, self.start().take(np.zeros_like(keep)))


class Reversed(NbestModel):
    """A model that reads from right to left, and so can score only whole hypotheses."""
