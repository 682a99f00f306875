"""Several models as one, interpolated word by word."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rescore.arrays import Bools, Floats, Hashes, Ints
from rescore.lm.interface import NO_NODES, Forest, LanguageModel, Scores, States, combine_keys

UNSEEN_WORDS = 100_000
_NGRAM_SHARE = 0.25


@dataclass(frozen=True)
class Mixing:
    """How the columns of `Scores` become one probability. The weights sum to one.

    To compare models, each is spread over the same number of words: the largest vocabulary, plus
    `unseen_words`. A model's `<unk>` is shared equally by those of them that it does not know.
    """

    weights: tuple[float, ...]
    log_linear: bool = False
    unseen_words: int = UNSEEN_WORDS
    raw_unk: bool = False

    def combine(self, logp: Floats, known: Bools, vocabulary_sizes: Sequence[int]) -> Floats:
        universe = max(vocabulary_sizes) + self.unseen_words
        columns, weights = [], []
        for model, (weight, size) in enumerate(zip(self.weights, vocabulary_sizes, strict=True)):
            if weight > 0:
                share = 0.0 if self.raw_unk else np.log(universe - size)
                columns.append(logp[:, model] - share * ~known[:, model])
                weights.append(weight)
        table = np.stack(columns)
        if self.log_linear or len(weights) == 1:
            mixed: Floats = np.einsum("m,mn->n", weights, table)
        else:
            top: Floats = table.max(0)
            mixed = top + np.log(np.einsum("m,mn->n", weights, np.exp(table - top)))
        return mixed


@dataclass(frozen=True)
class MixtureStates:
    members: tuple[States, ...]

    def __len__(self) -> int:
        return len(self.members[0])

    def take(self, rows: Ints) -> "MixtureStates":
        return MixtureStates(tuple(states.take(rows) for states in self.members))

    def join(self, others: Sequence["MixtureStates"]) -> "MixtureStates":
        by_member = zip(self.members, *(other.members for other in others), strict=True)
        return MixtureStates(tuple(first.join(rest) for first, *rest in by_member))

    def keys(self) -> Hashes:
        return combine_keys([states.keys() for states in self.members])


class Mixture:
    """Its scores keep a column for each model, so that other weights can be tried on them."""

    def __init__(self, models: Sequence[LanguageModel[Any]], mixing: Mixing | None = None) -> None:
        self.models = models
        self.mixing = mixing or Mixing(default_weights(models))
        self.vocabulary_sizes = tuple(size for model in models for size in model.vocabulary_sizes)
        self.rules_version = max(model.rules_version for model in models)
        self.spans_sentences = any(model.spans_sentences for model in models)

    def knows(self, word: str) -> bool:
        return any(model.knows(word) for model in self.models)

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
        )

    def ngram_part(self) -> "Mixture | None":
        """The mixture without its networks, to guide a search."""
        pairs = zip(self.models, self.mixing.weights, strict=True)
        kept = [(model, weight) for model, weight in pairs if not model.spans_sentences]
        if len(kept) in (0, len(self.models)):
            return self if kept else None
        total = sum(weight for _, weight in kept)
        weights = tuple(weight / total if total else 1 / len(kept) for _, weight in kept)
        return Mixture([model for model, _ in kept], replace(self.mixing, weights=weights))

    def mix(self, logp: Floats, known: Bools) -> Floats:
        return self.mixing.combine(logp, known, self.vocabulary_sizes)


def default_weights(models: Sequence[LanguageModel[Any]]) -> tuple[float, ...]:
    """A quarter for the n-gram models and the rest for the networks (Mikolov et al. 2010)."""
    networks = sum(model.spans_sentences for model in models)
    if networks in (0, len(models)):
        return (1 / len(models),) * len(models)
    network, ngram = (1 - _NGRAM_SHARE) / networks, _NGRAM_SHARE / (len(models) - networks)
    return tuple(network if model.spans_sentences else ngram for model in models)
