"""The public classes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from os import PathLike
from typing import Any, SupportsFloat, TypeAlias

from rescore.api.arguments import (
    items_of,
    path_of,
    plain,
    reporting_file_faults,
    utterance_of,
    utterances_in,
)
from rescore.api.engine import Engine
from rescore.api.results import Result
from rescore.batch.blocks import spoken_order
from rescore.batch.plan import Plan
from rescore.config import Config
from rescore.config_file import chosen_settings, overridden
from rescore.errors import InputError, quote
from rescore.formats.collection import Collection
from rescore.formats.kaldi.symbols import Symbols
from rescore.formats.options import ReadOptions
from rescore.formats.registry import format_name
from rescore.lm.names import Pretrained, is_device, model_name
from rescore.lm.placement import Placement
from rescore.search.jobs import Job
from rescore.search.session import Session

AnyPath: TypeAlias = str | PathLike[str]
Hypotheses: TypeAlias = (
    Iterable[str | tuple[str, SupportsFloat] | Mapping[str, Any]] | PathLike[str]
)


class Rescorer:
    """Loaded models and their weights, from `Rescorer.load`. Threads may share one.

    A bad argument or file raises `InputError`.
    """

    _engine: Engine
    _options: ReadOptions

    def __init__(self) -> None:
        raise InputError("a Rescorer comes from Rescorer.load()")

    @classmethod
    @reporting_file_faults()
    def load(
        cls,
        config: AnyPath | None = None,
        *,
        lm: AnyPath | Sequence[AnyPath] = (),
        device: str = "cpu",
        words: AnyPath | None = None,
        old_lm: AnyPath | None = None,
        **settings: float | bool | AnyPath | None,
    ) -> "Rescorer":
        """The models of `config`, or those in `lm`, or else the bundled English pair.

        The arguments mean what the flags of `rescore run` do. `settings` override the config's,
        under the same names: `lm_scale=0.3`, `dynamic=True`.
        """
        if not is_device(str(device).lower()):
            raise InputError(f"device must be cpu, cuda or cuda:N, not {quote(device)}")
        names = [lm] if isinstance(lm, str | PathLike) else items_of(lm, "lm")
        for name in names:
            path_of(name, "lm")
        models = tuple(model_name(plain(name)) for name in names)
        chosen = chosen_settings(None if config is None else path_of(config, "config"), models)
        plan = Plan(
            overridden(chosen, {name: plain(x) for name, x in settings.items() if x is not None}),
            Placement(str(device).lower()),
            None if old_lm is None else path_of(old_lm, "old_lm"),
            None if words is None else Symbols(path_of(words, "words")),
        )
        rescorer = cls.__new__(cls)
        rescorer._options = ReadOptions(symbols=plan.symbols, needs_words=True)
        with _without_progress_bars(plan.settings):
            rescorer._engine = Engine(plan)
        return rescorer

    def rescore(self, hypotheses: Hypotheses) -> list[Result]:
        """One utterance by itself, best first.

        Each hypothesis is a `(text, score)`, a bare text, or a dict with the keys of the `jsonl`
        format. A `pathlib.Path` names a file with one lattice or list.
        """
        job = Job(0, utterance_of(hypotheses, self._options), "", 0, follows=False)
        return self._engine.results([job])[0]

    def rescore_batch(self, batch: Iterable[Hypotheses]) -> list[list[Result]]:
        """What `rescore` gives for each utterance, but faster."""
        jobs = [
            Job(at, utterance_of(each, self._options, f"batch[{at}]"), "", at, follows=False)
            for at, each in enumerate(items_of(batch, "batch"))
        ]
        results = self._engine.results(jobs)
        return [results[job.index] for job in jobs]

    @reporting_file_faults()
    def rescore_file(self, path: AnyPath, format: str | None = None) -> dict[str, list[Result]]:
        """Each utterance of a file or folder by its id, with context as in `rescore run`."""
        options = replace(self._options, format=None if format is None else format_name(format))
        collection = Collection(utterances_in(path_of(path, "path"), options))
        jobs = spoken_order(collection, context=self._engine.settings.context)
        results = self._engine.results(jobs)
        return {key: results[index] for index, key in enumerate(collection.ids)}

    def recording(self) -> "Recording":
        """A new recording, in which nothing has been heard."""
        return Recording(self)


class Recording:
    """The utterances of one recording, in the order spoken. It comes from `Rescorer.recording`."""

    def __init__(self, rescorer: Rescorer) -> None:
        self._engine, self._options, self._memory = rescorer._engine, rescorer._options, Session()

    def rescore(self, hypotheses: Hypotheses) -> list[Result]:
        """As `Rescorer.rescore`, with the context and the adaptation of the calls before."""
        return self._engine.results_after(self._memory, utterance_of(hypotheses, self._options))


@contextmanager
def _without_progress_bars(settings: Config) -> Iterator[None]:
    """`transformers` draws one as it loads."""
    if not any(isinstance(x, Pretrained) for x in settings.models) or not find_spec("transformers"):
        yield
        return
    from transformers.utils import logging

    bars: Any = logging
    were_shown = bars.is_progress_bar_enabled()
    bars.disable_progress_bar()
    try:
        yield
    finally:
        if were_shown:
            bars.enable_progress_bar()
