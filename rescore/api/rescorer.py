"""Loaded models that rescore on demand, and their results."""

import itertools
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsFloat, TypeAlias

import numpy as np

from rescore.api.command import built
from rescore.api.in_memory import hypotheses_of, items_of
from rescore.api.options.common import AnyConfig
from rescore.api.options.speech import RescorerOptions
from rescore.api.setup import config_of, with_domain
from rescore.batch.blocks import spoken_order
from rescore.config import Config
from rescore.decode.ctc import Stream
from rescore.decode.steering import Steering, is_bundled
from rescore.formats.collection import Collection
from rescore.formats.ctc.emissions import CtcUtterance, Emissions, Frames
from rescore.formats.format import ReadOptions
from rescore.formats.inputs import read_inputs
from rescore.formats.json_values import Json
from rescore.formats.kaldi.symbols import Symbols
from rescore.formats.lists import jsonl
from rescore.formats.registry import format_name
from rescore.lattice.lattice import Lattice
from rescore.lattice.paths import best_paths
from rescore.lattice.timing import timed_words
from rescore.lattice.utterance import Utterance, Word
from rescore.lm.interface import LanguageModel
from rescore.lm.loading import load_model
from rescore.lm.names import ModelName, Placement
from rescore.pipeline.confidence.features import features_of
from rescore.pipeline.confidence.model import Confidences
from rescore.pipeline.correction.stage import LearnedTables
from rescore.pipeline.jobs import Job, Rescored, Session, alone
from rescore.pipeline.ngram_stage import OldLm
from rescore.pipeline.pipeline import Pipeline, mixture_of
from rescore.utils.arrays import Ints
from rescore.utils.errors import InputError, quote, reporting_file_faults
from rescore.utils.options import AnyPath, plain

if TYPE_CHECKING:
    from rescore.decode.logits_processor import LogitsProcessor

Hypotheses: TypeAlias = (
    Iterable[str | tuple[str, SupportsFloat] | Mapping[str, Any]] | PathLike[str] | Emissions
)


class _OnDemand:
    """The field `words`. It may be given a function, which it calls when it is first read."""

    def __get__(self, result: object, _: type) -> Any:
        if result is None:
            return list  # the field's default
        if callable(words := vars(result)["words"]):
            vars(result)["words"] = words = words()
        return words

    def __set__(self, result: object, words: object) -> None:
        vars(result)["words"] = words


_ON_DEMAND: Any = _OnDemand()


@dataclass(frozen=True, kw_only=True)
class Result:
    """One hypothesis. Scores are natural logs, and higher is better."""

    text: str
    score: float
    """The total, by which results are ranked."""
    confidence: float
    """Its posterior probability among the utterance's results."""
    first_pass_score: float
    lm_score: float
    """The log-probability under the mixture of the models."""
    model_scores: dict[str, float]
    """The log-probability under each model, by its name."""
    index: int | None
    """Its place in the list that was given. A path of a lattice has none, nor has a correction."""
    words: list[Word] = _ON_DEMAND
    """Each word, with its confidence and any times."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"words": self.words}


class _NotLoaded:
    """Keeps a model's place in a mixture that scores nothing yet. It knows no word."""

    vocabulary_sizes, rules_version, spans_sentences = (0,), 0, False

    def knows(self, word: str) -> bool:
        return False


_NOT_LOADED: Any = _NotLoaded()


class Rescorer:
    """Loaded models and their weights, from `Rescorer.load`. Threads may share one.

    A bad argument or file raises `InputError`.
    """

    _loaded: Pipeline  # in which `_NOT_LOADED` may stand for the bundled models
    _tables: LearnedTables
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
        """Loads the models of `config`, or those in `lm`, or else the bundled English ones.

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
        rescorer._turn, rescorer._tables = threading.Lock(), LearnedTables.read(config)
        waiting = _may_wait(config)
        models = [_NOT_LOADED if x in waiting else _model(x, config) for x in config.models]
        old_lm = OldLm(config.old_lm, symbols) if config.old_lm else None
        mixture = mixture_of(config, models)
        rescorer._loaded = Pipeline(config, mixture, old_lm, tables=rescorer._tables)
        rescorer._options = ReadOptions(symbols=symbols, needs_words=True)
        return rescorer

    @property
    def _pipeline(self) -> Pipeline:
        """With all its models. The user's files may be gone by now, so none is read again."""
        old, config = self._loaded, self._loaded.config
        if any(model is _NOT_LOADED for model in old.mixture.models):
            pairs = zip(config.models, old.mixture.models, strict=True)
            models = [_model(name, config) if x is _NOT_LOADED else x for name, x in pairs]
            mixture, listed = (
                mixture_of(config, models),
                old.booster.listed if old.booster else None,
            )
            self._loaded = Pipeline(config, mixture, old.old_lm, tables=self._tables, listed=listed)
        return self._loaded

    def rescore(self, hypotheses: Hypotheses) -> list[Result]:
        """Rescores one utterance without context, and returns its results, best first.

        Each hypothesis is a `(text, score)`, a bare text, or a dict with the keys of the `jsonl`
        format. A `pathlib.Path` names a file with one lattice or list. `Emissions` are searched.
        """
        return self._results([alone(_utterance_of(hypotheses, self._options))])[0]

    def rescore_batch(self, batch: Iterable[Hypotheses]) -> list[list[Result]]:
        """What `rescore` gives for each utterance, but faster."""
        jobs = [
            alone(_utterance_of(each, self._options, f"batch[{at}]"), at)
            for at, each in enumerate(items_of(batch, "batch"))
        ]
        results = self._results(jobs)
        return [results[job.index] for job in jobs]

    @reporting_file_faults()
    def rescore_file(self, path: AnyPath, format: str | None = None) -> dict[str, list[Result]]:
        """Rescores a file or folder, with context as in `rescore run`. Results are by id."""
        options = replace(self._options, format=None if format is None else format_name(format))
        collection = Collection(_utterances_in(_path_of(path, "path"), options))
        results = self._results(spoken_order(collection, context=self._loaded.config.context))
        return {key: results[index] for index, key in enumerate(collection.ids)}

    def recording(self) -> "Recording":
        """Starts a recording, which carries context and adaptation from call to call."""
        return Recording(self)

    def logits_processor(self, tokenizer: Any) -> "LogitsProcessor":
        """Steers `generate` and the speech `pipeline` of `transformers` by `boost` and `text`.

        Models of your own steer too, and the bundled ones do not. `tokenizer` is the recogniser's.
        """
        from rescore.decode.logits_processor import LogitsProcessor  # it imports torch

        with self._turn:
            config, booster = self._loaded.config, self._loaded.booster
            steering = Steering(self._loaded.mixture, config.models)
        bonuses = booster.bonuses if booster else {}
        return LogitsProcessor(tokenizer, steering, bonuses, config.language)

    def steer(self, model: Any) -> None:
        """Does the same for `model.transcribe` and `model.decode` of `openai-whisper`, from now on.

        A later call takes the place of this one, and `del model.decode` undoes it.
        """
        from rescore.decode.logits_processor import steer_whisper

        steer_whisper(model, self.logits_processor)

    def _results(
        self, jobs: Iterable[Job[Lattice]], session: Session | None = None
    ) -> dict[int, list[Result]]:
        """Rescores the jobs, and returns the results by each job's index."""
        with self._turn:
            pipeline = self._pipeline
            pipeline.forget_spellings()
            if session:
                session.make_room()
            results = {x.index: _results_of(x, pipeline) for x in pipeline.rescore(jobs, session)}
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
        return self._rescore(_utterance_of(hypotheses, self._rescorer._options))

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
        job = replace(alone(utterance), follows=self._rescorer._loaded.config.context)
        return self._rescorer._results([job], self._session)[0]


def _may_wait(config: Config) -> list[ModelName]:
    """The bundled models, if the caller may want only to steer a search, in which they have no say.

    They are then loaded by the first call that needs them. Notes are read with their words.
    """
    names = list(filter(is_bundled, config.models))
    may_steer = config.boost or len(names) < len(config.models)
    return names if may_steer and config.device == "cpu" and not config.adapt_text else []


def _model(name: ModelName, config: Config) -> LanguageModel[Any]:
    return load_model(name, Placement(config.device, config.precision))


def _results_of(rescored: Rescored, pipeline: Pipeline) -> list[Result]:
    """A `Result` for each path of a rescored utterance, best first."""
    scored, lattice, mixture = rescored.scored, rescored.lattice, pipeline.mixture
    names = _distinct_names(pipeline.config.models)
    paths = best_paths(lattice)
    by_model = scored.by_model(mixture)
    by_arc = np.vstack([lattice.scores(), scored.lattice.first_pass, lattice.lm, by_model])
    sums = np.stack([by_arc[:, path].sum(1) for path in paths])
    odds = np.exp((sums[:, 0] - sums[:, 0].max()) / lattice.weights.unit)
    places: Sequence[int | None] = [None] * len(paths)
    if not rescored.utterance.to_decode:
        places = _places(rescored.utterance.lattice, scored.lattice, paths)
    utterance = replace(rescored.utterance, lattice=lattice)
    read, calibration = rescored.utterance, pipeline.config.calibration
    confidences = cache(lambda: Confidences(features_of(read, lattice), calibration))

    def words(path: Ints) -> Any:
        """They take far longer than a search of emissions, whose lattice is small to keep."""
        if read.to_decode == "emissions":
            return lambda: _words(utterance, path, confidences())
        return _words(utterance, path, confidences())

    return [
        Result(
            text=utterance.text_of(lattice.spell(path)),
            score=total,
            confidence=confidence,
            first_pass_score=first_pass,
            lm_score=lm,
            model_scores=dict(zip(names, of_models, strict=True)),
            index=place,
            words=words(path),
        )
        for path, (total, first_pass, lm, *of_models), confidence, place in zip(
            paths, sums.tolist(), (odds / odds.sum()).tolist(), places, strict=True
        )
    ]


def _words(utterance: Utterance, path: Ints, confidences: Confidences) -> list[Word]:
    tokens = utterance.lattice.spell(path)
    values = confidences.of(tokens).tolist()
    if timed := timed_words(utterance, path):
        return [x._replace(confidence=value) for x, value in zip(timed, values, strict=True)]
    return [Word(token, None, None, value) for token, value in zip(tokens, values, strict=True)]


def _distinct_names(models: Sequence[ModelName]) -> list[str]:
    names = [model.name if isinstance(model, Path) else str(model) for model in models]
    return [x if names.count(x) == 1 else f"{x}#{at}" for at, x in enumerate(names, 1)]


def _places(given: Lattice, scored: Lattice, paths: list[Ints]) -> list[int | None]:
    """The search may renumber a list's arcs, and add to them, so its hypotheses are matched by
    their words, and repeats by their scores."""
    places: list[int | None] = [None] * len(paths)
    if not given.is_tree:
        return places

    def by_words(lattice: Lattice, among: list[Ints]) -> dict[tuple[str, ...], list[int]]:
        found = defaultdict(list)
        for at in sorted(range(len(among)), key=lambda x: -lattice.first_pass[among[x]].sum()):
            found[tuple(lattice.spell(among[at]))].append(at)
        return found

    listed = by_words(given, sorted(best_paths(given), key=lambda path: path[-1]))
    for words, ranks in by_words(scored, paths).items():
        for rank, place in zip(ranks, listed[words], strict=False):
            places[rank] = place
    return places


def _utterance_of(value: Any, options: ReadOptions, name: str = "hypotheses") -> Utterance:
    """One utterance from a list of hypotheses, emissions, or the path of a file."""
    if isinstance(value, Emissions):
        return CtcUtterance.of(name, value.frames)
    if isinstance(value, PathLike):
        return _only_utterance(_path_of(value, name), options)
    if isinstance(value, str):
        raise InputError(f"{name} must be a list, or a pathlib.Path, not the string {quote(value)}")
    entries = hypotheses_of(value, name)
    try:
        record = Json({"id": name, "hypotheses": entries}, Path(), None)
        return replace(jsonl.utterance_of(record), path=None)
    except InputError as error:
        raise InputError(name + error.message.removeprefix("hypotheses")) from None


def _utterances_in(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """Reads the utterances of a file or folder."""
    # An absolute path is never taken for standard input, or for a Kaldi specifier with a command.
    return read_inputs([str(path.absolute())], options)


def _path_of(value: Any, name: str) -> Path:
    """A string or path-like value as a `Path`. An error calls it `name`."""
    if not isinstance(text := plain(value), str) or "\0" in text:
        raise InputError(f"{name} must be a path, not {quote(value)}")
    return Path(text)


@reporting_file_faults()
def _only_utterance(path: Path, options: ReadOptions) -> Utterance:
    utterance, *others = itertools.islice(_utterances_in(path, options), 2)
    if others:
        raise InputError("there are several utterances in here; use rescore_file", path)
    if utterance.damage:
        raise utterance.error(utterance.damage.reason)
    return utterance
