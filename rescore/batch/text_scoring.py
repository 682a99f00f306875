"""A config's models on running text: their perplexity, and the weights that lower it."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from rescore.batch.running_text import (
    Passage,
    RunningText,
    ScoredSentence,
    Sentence,
    in_passages,
    open_text,
)
from rescore.config import Config
from rescore.lm.adaptive.session import AdaptiveSession
from rescore.lm.interface import CONTEXT_BLOCK, WordTable
from rescore.lm.mixture import Mixture, Reversed
from rescore.metrics.perplexity import (
    AdaptiveScorer,
    Perplexity,
    likeliest_weights,
    model_scores,
    token_scores,
)
from rescore.parallel.executor import WHOLE, Alone, Executor, Factory, Shards
from rescore.pipeline.adaptation import read_notes
from rescore.pipeline.pipeline import load_mixture
from rescore.utils.arrays import Bools, Floats
from rescore.utils.errors import InputError

logger = logging.getLogger(__name__)

_ADAPTED_SENTENCES = 20 * CONTEXT_BLOCK  # a longer document starts afresh, so workers can share it


class TextScorer:
    """Scores text with the part of a mixture that sums to one: its linear interpolation.

    With `as_kenlm`, a lone n-gram model gives unknown words all of <unk>'s probability.
    """

    def __init__(self, config: Config, as_kenlm: bool = False, shards: Shards = WHOLE) -> None:
        if config.log_linear and len(config.models) > 1:
            raise InputError(
                "a log-linear mixture does not sum to one, so it has no perplexity; add --linear"
            )
        self._config, self._block = config, CONTEXT_BLOCK if config.context else 1
        whole = load_mixture(config, shards)
        everyone = range(len(whole.models))
        self._columns = [at for at in everyone if at not in whole.mixing.reversed_columns]
        self.is_reversed = not self._columns
        if config.exponents or 0 < len(self._columns) < len(everyone):
            logger.info("perplexity leaves out exponents, and right-to-left models beside others")
        self._columns = self._columns or list(everyone)
        self._weights = list(whole.mixing.weights)
        part = whole.part(self._columns)
        models = [model.inner if isinstance(model, Reversed) else model for model in part.models]
        if as_kenlm and len(models) == 1 and not whole.spans_sentences:
            part.mixing = replace(part.mixing, raw_unk=True)
        self._mixture = Mixture(models, part.mixing)
        self._prepared = self._adaptive() if config.adapts else None

    @classmethod
    def factory(cls, config: Config, as_kenlm: bool, shards: Shards) -> Factory["TextScorer"]:
        """A picklable function that makes a scorer in the process that calls it."""
        return partial(cls, config, as_kenlm, shards)

    def opening(self, path: Path, normalize: bool | None) -> AbstractContextManager[RunningText]:
        """Opens a text as these models read it."""
        return open_text(path, self._mixture, normalize, self._config.unit)

    def passages(self, text: RunningText, workers: int, part: tuple[int, int]) -> Iterator[Passage]:
        """One part of a job array's text, as tasks, in the order that the models read."""
        stride = _ADAPTED_SENTENCES if self._config.dynamic else CONTEXT_BLOCK
        sentences: Iterable[Sentence] = text.numbered()
        if self.is_reversed:
            sentences = [each._replace(words=each.words[::-1]) for each in sentences][::-1]
        return in_passages(sentences, text.is_respelled, stride, workers, part)

    def score(self, passage: Passage) -> Iterator[tuple[int, Floats, Bools]]:
        """Yields the passage's number, and two arrays of shape `[tokens]`.

        They are each token's log-probability, and whether no model knows it.
        """
        table, is_dynamic = WordTable(any_case=passage.any_case), self._config.dynamic
        scorer = (
            AdaptiveScorer(self._prepared, keeps_learning=is_dynamic) if self._prepared else None
        )
        sentences = map(table.add, passage.words())
        parts = token_scores(self._mixture, sentences, table, self._block, scorer)
        logp, oov = zip((np.empty(0), np.empty(0, bool)), *parts, strict=True)
        yield passage.number, np.concatenate(logp), np.concatenate(oov)

    def fit(self, text: RunningText) -> tuple[Config, Perplexity]:
        """The likeliest weights, and their perplexity. A model that is left out keeps its own."""
        parts: list[tuple[Floats, Bools, Bools]] = []
        for passage in self.passages(text, 1, (1, 1)):
            table = WordTable(any_case=passage.any_case)
            parts += model_scores(
                self._mixture, map(table.add, passage.words()), table, self._block
            )
        fitted = likeliest_weights(self._mixture, parts)
        self._mixture.mixing = replace(self._mixture.mixing, weights=fitted)
        share = sum(self._weights[column] for column in self._columns) or 1.0
        for column, weight in zip(self._columns, fitted, strict=True):
            self._weights[column] = round(share * weight, 4)
        config = replace(self._config, weights=tuple(self._weights))
        if self._prepared:  # what it learns depends on the weights
            return config, text_perplexity(Alone(self), text)
        mixed = (Perplexity.of(self._mixture.mix(logp, known), oov) for logp, known, oov in parts)
        return config, sum(mixed, Perplexity())

    def _adaptive(self) -> AdaptiveSession:
        config = self._config
        adaptive = AdaptiveSession(self._mixture, config.rule)
        if config.adapt_text:
            if self.is_reversed:
                raise InputError("--adapt-text needs a left-to-right model")
            adaptive.study(*read_notes(config.adapt_text, self._mixture, config.unit))
        return adaptive


def text_perplexity(
    executor: Executor[TextScorer], text: RunningText, part: tuple[int, int] = (1, 1)
) -> Perplexity:
    """The perplexity of a text, or of one part of it in a job array."""
    parts = (Perplexity.of(logp, oov) for _, logp, oov in _scored(executor, text, part))
    return sum(parts, Perplexity())


class SentenceScores:
    """Each sentence's scores, in the text's order. After the last, `total` is complete."""

    def __init__(
        self, executor: Executor[TextScorer], text: RunningText, part: tuple[int, int]
    ) -> None:
        self._passages, self._is_reversed = (
            _scored(executor, text, part),
            executor.state.is_reversed,
        )
        self.total = Perplexity()

    def __iter__(self) -> Iterator[ScoredSentence]:
        if self._is_reversed:
            return map(_left_to_right, reversed(list(self._as_read())))
        return self._as_read()

    def _as_read(self) -> Iterator[ScoredSentence]:
        for passage, logp, oov in self._passages:
            self.total += Perplexity.of(logp, oov)
            yield from passage.by_sentence(logp, oov)


def _scored(
    executor: Executor[TextScorer], text: RunningText, part: tuple[int, int]
) -> Iterator[tuple[Passage, Floats, Bools]]:
    """In the order of reading, whichever worker finishes first."""
    sent, done = deque[Passage](), {}

    def tasks() -> Iterator[Passage]:
        for passage in executor.state.passages(text, executor.workers, part):
            sent.append(passage)
            yield passage

    for number, logp, oov in executor.share(TextScorer.score, tasks()):
        done[number] = logp, oov
        while sent and sent[0].number in done:
            passage = sent.popleft()
            yield passage, *done.pop(passage.number)


def _left_to_right(scored: ScoredSentence) -> ScoredSentence:
    """The boundary stays last, though to a right-to-left model it is the sentence's start."""
    sentence, order = scored.sentence, np.roll(np.arange(len(scored.logp))[::-1], -1)
    return ScoredSentence(
        sentence._replace(words=sentence.words[::-1]), scored.logp[order], scored.oov[order]
    )
