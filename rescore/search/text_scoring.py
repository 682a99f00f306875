"""A config's models on running text: their perplexity, and the weights that lower it."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path

from rescore.errors import InputError
from rescore.lm.adaptive.listener import Listener
from rescore.lm.deferred import Reversed
from rescore.lm.interface import CONTEXT_BLOCK
from rescore.lm.mixture import Mixture
from rescore.lm.placement import ON_CPU, Placement
from rescore.lm.table import WordTable
from rescore.metrics.perplexity import Perplexity, Reader, likeliest_weights, perplexity
from rescore.parallel.shards import Shards
from rescore.parallel.team import Recipe, Team
from rescore.reading import rereadable
from rescore.search.notes import read_notes
from rescore.search.passages import Passage, in_passages
from rescore.search.running_text import RunningText
from rescore.search.settings import Settings

logger = logging.getLogger(__name__)

_ADAPTED_SENTENCES = 20 * CONTEXT_BLOCK  # a longer document starts afresh, so workers can share it


class TextScorer:
    """It uses the part of the mixture that sums to one: the linear interpolation."""

    def __init__(
        self, settings: Settings, placement: Placement = ON_CPU, as_kenlm: bool = False
    ) -> None:
        if settings.log_linear and len(settings.models) > 1:
            raise InputError(
                "a log-linear mixture does not sum to one, so it has no perplexity; add --linear"
            )
        self._settings, self._block = settings, CONTEXT_BLOCK if settings.context else 1
        whole = settings.load_mixture(placement)
        everyone = range(len(whole.models))
        self._columns = [at for at in everyone if at not in whole.mixing.reversed_columns]
        self._is_reversed = not self._columns
        if settings.exponents or 0 < len(self._columns) < len(everyone):
            logger.info("perplexity leaves out exponents, and right-to-left models beside others")
        self._columns = self._columns or list(everyone)
        self._weights = list(whole.mixing.weights)
        part = whole.part(self._columns)
        models = [model.inner if isinstance(model, Reversed) else model for model in part.models]
        if as_kenlm and len(models) == 1 and not whole.spans_sentences:
            part.mixing = replace(part.mixing, raw_unk=True)
        self._mixture = Mixture(models, part.mixing)
        self._prepared = self._listener() if settings.adapts else None

    @classmethod
    def recipe(
        cls, settings: Settings, placement: Placement, as_kenlm: bool, shards: Shards
    ) -> Recipe["TextScorer"]:
        return partial(cls, settings, replace(placement, shards=shards), as_kenlm)

    @contextmanager
    def opening(self, path: Path, normalize: bool | None) -> Iterator[RunningText]:
        with rereadable(path) as copy:
            text = RunningText(copy, self._mixture, normalize)
            if not any(text):
                raise InputError("the file has no words", path)
            yield text

    def passages(self, text: RunningText, workers: int, part: tuple[int, int]) -> Iterator[Passage]:
        stride = _ADAPTED_SENTENCES if self._settings.dynamic else CONTEXT_BLOCK
        return in_passages(self._in_order(text), text.is_respelled, stride, workers, part)

    def score(self, passage: Passage) -> Iterator[Perplexity]:
        table, is_dynamic = WordTable(any_case=passage.any_case), self._settings.dynamic
        reader = Reader(self._prepared, keeps_learning=is_dynamic) if self._prepared else None
        sentences = map(table.add, passage.sentences)
        yield perplexity(self._mixture, sentences, table, self._block, reader)

    def fit(self, text: RunningText) -> Settings:
        """Takes up the likeliest weights. A model that is left out keeps its own."""
        table = WordTable(any_case=text.is_respelled)
        sentences = map(table.add, self._in_order(text))
        fitted = likeliest_weights(self._mixture, sentences, table, self._block)
        self._mixture.mixing = replace(self._mixture.mixing, weights=fitted)
        share = sum(self._weights[column] for column in self._columns) or 1.0
        for column, weight in zip(self._columns, fitted, strict=True):
            self._weights[column] = round(share * weight, 4)
        return replace(self._settings, weights=tuple(self._weights))

    def _in_order(self, text: RunningText) -> Iterable[list[str]]:
        return text.last_first() if self._is_reversed else text

    def _listener(self) -> Listener:
        settings = self._settings
        listener = Listener(self._mixture, settings.rule)
        if settings.adapt_text:
            if self._is_reversed:
                raise InputError("--adapt-text needs a left-to-right model")
            listener.study(*read_notes(settings.adapt_text, self._mixture))
        return listener


def text_perplexity(
    team: Team[TextScorer], text: RunningText, part: tuple[int, int] = (1, 1)
) -> Perplexity:
    passages = team.state.passages(text, team.workers, part)
    # Sorted, so that the sum does not depend on which worker finished first.
    return sum(sorted(team.share(TextScorer.score, passages), key=astuple), Perplexity())
