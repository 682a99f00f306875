"""Perplexity of running text."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rescore.lm.adaptive.session import AdaptiveSession, TracedWords
from rescore.lm.chains import score_text
from rescore.lm.interface import CONTEXT_BLOCK, END, UNKNOWN, Forest, Scores, WordTable
from rescore.lm.mixture import Mixture, fit_weights
from rescore.utils.arrays import Bools, Floats, Ints

_MOST_WORDS_BETWEEN_STEPS = 64
_LARGEST_LOG = 700.0


@dataclass(frozen=True)
class Perplexity:
    """Sums over a text, from which its perplexity follows. They can be added.

    Tokens count each sentence's end. A token is out of vocabulary if no model knows it.
    """

    tokens: int = 0
    oov: int = 0
    logp: float = 0.0
    oov_logp: float = 0.0

    @classmethod
    def of(cls, logp: Floats, oov: Bools) -> "Perplexity":
        """From two `[tokens]`: the natural log-probabilities, and which are out of vocabulary."""
        return cls(len(logp), int(oov.sum()), float(logp.sum()), float(logp[oov].sum()))

    @property
    def with_oov(self) -> float:
        """The perplexity of all the tokens."""
        return _per_token(self.logp, self.tokens)

    @property
    def without_oov(self) -> float:
        """The perplexity of the tokens that some model knows."""
        return _per_token(self.logp - self.oov_logp, self.tokens - self.oov)

    def __add__(self, other: "Perplexity") -> "Perplexity":
        return Perplexity(
            self.tokens + other.tokens,
            self.oov + other.oov,
            self.logp + other.logp,
            self.oov_logp + other.oov_logp,
        )


class AdaptiveScorer:
    """Scores text while adapting to each document. A sentence is scored, then learned from."""

    def __init__(self, prepared: AdaptiveSession, *, keeps_learning: bool) -> None:
        self._prepared = self._adaptive = prepared
        self._keeps_learning = keeps_learning

    def score(
        self, forest: Forest, static: Scores[Any], openings: list[int]
    ) -> tuple[Floats, Floats]:
        """The adapted `[tokens, models]` of log-probabilities, and what the cache recalls.

        `static` has the scores without adaptation, and `openings` the tokens that begin a document.
        """
        parts, opens = [], set(openings)
        traced = TracedWords(forest.table, forest.word, static.traces)
        for first, last in _steps(traced):
            if first in opens:
                self._adaptive = self._prepared.fresh()
            if forest.parent[first] == ~0:
                self._adaptive.forget_context()
            step = traced.take(np.arange(first, last))
            columns, from_cache = self._adaptive.score(step, static.logp[first:last])
            weights = np.ones(last - first) if self._keeps_learning else None
            for column, before_learning in self._adaptive.observe(step, weights).items():
                columns[:, column] = before_learning
            parts.append((columns, from_cache))
        logp, recalled = zip(*parts, strict=True)
        return np.concatenate(logp), np.concatenate(recalled)


def perplexity(
    mixture: Mixture,
    sentences: Iterable[list[int]],
    table: WordTable,
    context_block: int = CONTEXT_BLOCK,
    scorer: AdaptiveScorer | None = None,
) -> Perplexity:
    """The perplexity of `sentences`, lists of `table`'s entries. An empty one ends a document."""
    parts = token_scores(mixture, sentences, table, context_block, scorer)
    return sum(itertools.starmap(Perplexity.of, parts), Perplexity())


def token_scores(
    mixture: Mixture,
    sentences: Iterable[list[int]],
    table: WordTable,
    context_block: int,
    scorer: AdaptiveScorer | None,
) -> Iterator[tuple[Floats, Bools]]:
    """For each batch, two `[tokens]`: log-probabilities, and which are out of vocabulary."""
    for forest, scores, openings in score_text(mixture, sentences, table, context_block):
        columns, recalled = scores.logp, None
        if scorer:
            columns, recalled = scorer.score(forest, scores, openings)
        logp = mixture.mix(columns, pays_no_share(scores.known, forest.word), recalled)
        yield logp, np.asarray(~scores.known.any(1))


def model_scores(
    mixture: Mixture, sentences: Iterable[list[int]], table: WordTable, context_block: int
) -> Iterator[tuple[Floats, Bools, Bools]]:
    """As `token_scores`, but unmixed: first come `logp` and `known`, each `[tokens, models]`."""
    for forest, scores, _ in score_text(mixture, sentences, table, context_block):
        yield (
            scores.logp,
            pays_no_share(scores.known, forest.word),
            np.asarray(~scores.known.any(1)),
        )


def likeliest_weights(
    mixture: Mixture, parts: Iterable[tuple[Floats, Bools, Bools]]
) -> tuple[float, ...]:
    """The weights that give `model_scores` their lowest perplexity. There must be a word."""
    models, sizes = range(len(mixture.models)), mixture.vocabulary_sizes
    shared = [mixture.mixing.shared(logp, known, sizes, models) for logp, known, _ in parts]
    return tuple(fit_weights(np.hstack(shared)).round(4).tolist())


def pays_no_share(known: Bools, words: Ints) -> Bools:
    """`[tokens, models]`: where a token has a model's whole probability, not a share of <unk>.

    That is where the model knows it, or it is a literal <unk>, as in the Penn Treebank.
    """
    whole: Bools = known | (words == UNKNOWN)[:, None]
    return whole


def _per_token(logp: float, tokens: int) -> float:
    """In a script without spaces, one "word" can be too unlikely for a float."""
    return math.exp(min(-logp / max(tokens, 1), _LARGEST_LOG))


def _steps(traced: TracedWords) -> Iterator[tuple[int, int]]:
    bounds = np.union1d(np.flatnonzero(traced.words == END) + 1, [0, len(traced.words)])
    for start, end in itertools.pairwise(bounds.tolist()):
        yield from itertools.pairwise([*range(start, end, _MOST_WORDS_BETWEEN_STEPS), end])
