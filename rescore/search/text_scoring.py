"""A config's models on running text: their perplexity, and the weights that lower it."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from rescore.errors import InputError
from rescore.lm.adaptive.listener import Listener
from rescore.lm.deferred import Reversed
from rescore.lm.interface import CONTEXT_BLOCK
from rescore.lm.mixture import Mixture
from rescore.metrics.perplexity import Perplexity, Reader, likeliest_weights, perplexity
from rescore.reading import rereadable
from rescore.search.notes import read_notes
from rescore.search.running_text import RunningText
from rescore.search.settings import Settings

logger = logging.getLogger(__name__)


class TextScorer:
    """It uses the part of the mixture that sums to one: the linear interpolation."""

    def __init__(self, settings: Settings, device: str = "cpu", *, as_kenlm: bool = False) -> None:
        if settings.log_linear and len(settings.models) > 1:
            raise InputError(
                "a log-linear mixture does not sum to one, so it has no perplexity; add --linear"
            )
        self._settings, self._block = settings, CONTEXT_BLOCK if settings.context else 1
        whole = settings.load_mixture(device)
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

    @contextmanager
    def opening(self, path: Path, normalize: bool | None) -> Iterator[RunningText]:
        with rereadable(path) as copy:
            text = RunningText(copy, self._mixture, normalize)
            if not any(text):
                raise InputError("the file has no words", path)
            yield text

    def perplexity(self, text: RunningText) -> Perplexity:
        reader = self._reader() if self._settings.adapts else None
        return perplexity(self._mixture, self._in_order(text), text.table, self._block, reader)

    def fit(self, text: RunningText) -> Settings:
        """Takes up the likeliest weights. A model that is left out keeps its own."""
        fitted = likeliest_weights(self._mixture, self._in_order(text), text.table, self._block)
        self._mixture.mixing = replace(self._mixture.mixing, weights=fitted)
        share = sum(self._weights[column] for column in self._columns) or 1.0
        for column, weight in zip(self._columns, fitted, strict=True):
            self._weights[column] = round(share * weight, 4)
        return replace(self._settings, weights=tuple(self._weights))

    def _in_order(self, text: RunningText) -> Iterable[list[int]]:
        return text.last_first() if self._is_reversed else text

    def _reader(self) -> Reader:
        settings = self._settings
        listener = Listener(self._mixture, settings.rule)
        if settings.adapt_text:
            if self._is_reversed:
                raise InputError("--adapt-text needs a left-to-right model")
            listener.study(*read_notes(settings.adapt_text, self._mixture))
        return Reader(listener, keeps_learning=settings.dynamic)
