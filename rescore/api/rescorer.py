"""Loaded models that rescore on demand."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, SupportsFloat, TypeAlias

from rescore.api.arguments import path_of, utterance_of, utterances_in
from rescore.api.command import built
from rescore.api.domain import with_domain
from rescore.api.in_memory import items_of
from rescore.api.models import config_of
from rescore.api.options.common import AnyConfig
from rescore.api.options.speech import RescorerOptions
from rescore.api.results import Result, results_of
from rescore.batch.blocks import spoken_order
from rescore.config import Config
from rescore.decode.ctc import Stream
from rescore.errors import InputError, quote, reporting_file_faults
from rescore.formats.collection import Collection
from rescore.formats.ctc.emissions import Emissions
from rescore.formats.ctc.frames import CtcUtterance, Frames
from rescore.formats.kaldi.symbols import Symbols
from rescore.formats.options import ReadOptions
from rescore.formats.registry import format_name
from rescore.lattice.lattice import Lattice
from rescore.lattice.utterance import Utterance
from rescore.option import AnyPath
from rescore.search.jobs import Job, alone
from rescore.search.pipeline import Pipeline
from rescore.search.session import Session

Hypotheses: TypeAlias = (
    Iterable[str | tuple[str, SupportsFloat] | Mapping[str, Any]] | PathLike[str] | Emissions
)


class Rescorer:
    """Loaded models and their weights, from `Rescorer.load`. Threads may share one.

    A bad argument or file raises `InputError`.
    """

    _pipeline: Pipeline
    _options: ReadOptions
    _turn: threading.Lock  # calls take turns, since models keep caches

    def __init__(self) -> None:
        raise InputError("a Rescorer comes from Rescorer.load()")

    @classmethod
    def load(
        cls,
        config: AnyConfig | None = None,
        *,
        lm: AnyPath | Sequence[AnyPath] = (),
        device: str = "cpu",
        words: AnyPath | Mapping[str, int] | None = None,
        old_lm: AnyPath | None = None,
        **settings: float | bool | AnyPath | Iterable[Any] | None,
    ) -> "Rescorer":
        """The models of `config`, or those in `lm`, or else the bundled English ones.

        The arguments mean what the flags of `rescore run` do. `settings` override the config's,
        under the same names: `lm_scale=0.3`, `dynamic=True`.
        """
        named = {"config": config, "lm": lm, "device": device, "words": words, "old_lm": old_lm}
        with built(RescorerOptions, named | settings) as options:
            symbols = Symbols(options.words) if options.words else None
            with with_domain(config_of(options, refuses_idle=False), options) as chosen:
                return cls._of(chosen, symbols)

    @classmethod
    def _of(cls, config: Config, symbols: Symbols | None = None) -> "Rescorer":
        rescorer = cls.__new__(cls)
        rescorer._pipeline, rescorer._turn = Pipeline.load(config, symbols), threading.Lock()
        rescorer._options = ReadOptions(symbols=symbols, needs_words=True)
        return rescorer

    def rescore(self, hypotheses: Hypotheses) -> list[Result]:
        """One utterance by itself, best first.

        Each hypothesis is a `(text, score)`, a bare text, or a dict with the keys of the `jsonl`
        format. A `pathlib.Path` names a file with one lattice or list. `Emissions` are searched.
        """
        return self._results([alone(utterance_of(hypotheses, self._options))])[0]

    def rescore_batch(self, batch: Iterable[Hypotheses]) -> list[list[Result]]:
        """What `rescore` gives for each utterance, but faster."""
        jobs = [
            alone(utterance_of(each, self._options, f"batch[{at}]"), at)
            for at, each in enumerate(items_of(batch, "batch"))
        ]
        results = self._results(jobs)
        return [results[job.index] for job in jobs]

    @reporting_file_faults()
    def rescore_file(self, path: AnyPath, format: str | None = None) -> dict[str, list[Result]]:
        """Each utterance of a file or folder by its id, with context as in `rescore run`."""
        options = replace(self._options, format=None if format is None else format_name(format))
        collection = Collection(utterances_in(path_of(path, "path"), options))
        results = self._results(spoken_order(collection, context=self._pipeline.config.context))
        return {key: results[index] for index, key in enumerate(collection.ids)}

    def recording(self) -> "Recording":
        """A new recording, in which nothing has been heard."""
        return Recording(self)

    def _results(
        self, jobs: Iterable[Job[Lattice]], session: Session | None = None
    ) -> dict[int, list[Result]]:
        """By each job's index."""
        with self._turn:
            pipeline = self._pipeline
            pipeline.forget_spellings()
            if session:
                session.make_room()
            results = {x.index: results_of(x, pipeline) for x in pipeline.rescore(jobs, session)}
            if session:
                session.utterances += 1
            return results


class Recording:
    """The utterances of one recording, in the order spoken. It comes from `Rescorer.recording`."""

    def __init__(self, rescorer: Rescorer) -> None:
        self._rescorer, self._session = rescorer, Session()
        self._stream = Stream()

    def rescore(self, hypotheses: Hypotheses) -> list[Result]:
        """As `Rescorer.rescore`, with the context and the adaptation of the calls before."""
        return self._rescore(utterance_of(hypotheses, self._rescorer._options))

    def feed(self, chunk: Emissions) -> list[Result]:
        """Takes the next frames, wherever they were cut off.

        Returns the best result for each stretch of speech that a pause has now ended.
        """
        if not isinstance(chunk, Emissions):
            raise InputError(f"chunk must be Emissions(matrix, tokens), not {quote(chunk)}")
        return self._best_of_each(self._stream.add(chunk.frames))

    def finish(self) -> list[Result]:
        """As `feed`, for the speech that no pause has ended yet. More may be fed afterwards."""
        return self._best_of_each(self._stream.flush())

    def _best_of_each(self, segments: list[Frames]) -> list[Result]:
        results = [self._rescore(CtcUtterance.of("chunk", frames))[0] for frames in segments]
        return [result for result in results if result.text]

    def _rescore(self, utterance: Utterance) -> list[Result]:
        job = replace(alone(utterance), follows=self._rescorer._pipeline.config.context)
        return self._rescorer._results([job], self._session)[0]
