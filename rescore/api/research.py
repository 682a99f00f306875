"""The papers' other uses of a model: `sample`, `neighbours` and `classify`."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, groupby
from pathlib import Path

import numpy as np

from rescore.api.command import command
from rescore.api.options.text import ClassifyOptions, NeighboursOptions, SampleOptions
from rescore.api.setup import config_of
from rescore.batch.running_text import open_text
from rescore.config import Config
from rescore.formats.json_values import write_json_lines
from rescore.lm.loading import load_file
from rescore.lm.model_file import CONTROLLABLE, stored_kind
from rescore.lm.names import ModelName
from rescore.parallel.resources import limited_threads
from rescore.report.records import Classified, Neighbour, Neighbours
from rescore.research.classifying import Classifier, linear_part
from rescore.research.sampling import Chooser, Sampler
from rescore.text.characters import split_unspaced, without_needless_spaces
from rescore.utils import bundled
from rescore.utils.errors import InputError, UsageError, name_some
from rescore.utils.reading import check_lines, printable_path
from rescore.utils.writing import check_writable, write_text

logger = logging.getLogger(__name__)


@command(SampleOptions)
def sample(options: SampleOptions) -> list[str]:
    """Generates sentences from a model or a mixture.

    With `vary`, each is a value, a tab and a sentence, and each draw gives one for each value.
    """
    if options.output:
        check_writable(options.output)
    config, prompt = config_of(options), options.prompt.split()
    by_character = config.unit == "char"
    words = [word for token in prompt for word in split_unspaced(token)] if by_character else prompt
    with limited_threads(options.threads):
        if path := _controllable(config):
            values, sentences = _controlled(path, config, options, words)
        else:
            values, sentences = [], _free(config, options, words)
    lines = [" ".join(prompt + sentence) for sentence in sentences]
    if by_character:
        lines = list(map(without_needless_spaces, lines))
    if values:
        lines = [f"{value}\t{line}" for value, line in zip(cycle(values), lines)]
    if options.output:
        with write_text(options.output) as file:
            file.writelines(f"{line}\n" for line in lines)
    return lines


def _controllable(config: Config) -> Path | None:
    """In a mixture, it is refused as any other command refuses it."""
    match config.models:
        case (Path() as path,) if path.is_file() and stored_kind(path) == CONTROLLABLE:
            return path
    return None


def _free(config: Config, options: SampleOptions, prompt: list[str]) -> list[list[str]]:
    mixture, names = linear_part(config)
    if options.set or options.vary is not None:
        raise UsageError("--set and --vary need --lm with a model from `train controllable`.")
    sampler = Sampler(mixture, names, _chooser(options, options.temperature), prompt)
    _warn_of(sampler.unknown)
    return [sampler.sentence(options.max_words) for _ in range(options.count)]


def _controlled(
    path: Path, config: Config, options: SampleOptions, prompt: list[str]
) -> tuple[list[str], list[list[str]]]:
    """The values that are varied, if any, and the sentences."""
    from rescore.lm.neural.linear import find_device
    from rescore.research.controllable.model import ControlledSampler, load_controllable

    model = load_controllable(path)
    model.networks.to(find_device(config.device))
    # z is random already, and the likeliest words follow it and the codes best.
    is_greedy = not options.given & {"temperature", "top_k"}
    chooser = _chooser(options, 0 if is_greedy else options.temperature)
    sampler = ControlledSampler(model, chooser, prompt, options.set or {}, options.vary)
    _warn_of(sampler.unknown)
    return sampler.values, list(sampler.sentences(options.count, options.max_words))


def _chooser(options: SampleOptions, temperature: float) -> Chooser:
    return Chooser(np.random.default_rng(options.seed), temperature, options.top_k)


def _warn_of(unknown: list[str]) -> None:
    if unknown:
        logger.warning("no model knows %s, in the prompt", name_some(unknown))


@command(NeighboursOptions)
def neighbours(options: NeighboursOptions) -> Neighbours:
    """Lists the words whose vectors are closest to a word's."""
    from rescore.lm.neural.model import RnnModel
    from rescore.research.neighbours import closest_words, find_word

    path = options.lm or bundled.MODELS / "english.rnn"
    if not isinstance(path, Path):
        raise InputError(f"{path} has no vectors for words; give a network from `rescore train`")
    if not isinstance(model := load_file(path), RnnModel):
        raise InputError("an n-gram model has no word vectors; give a network", path)
    word = find_word(model, options.word, path)
    closest = closest_words(model, word, options.count)
    return Neighbours(word=word, neighbours=[Neighbour(word=x, cosine=y) for x, y in closest])


@command(ClassifyOptions)
def classify(options: ClassifyOptions) -> list[Classified]:
    """Gives each document the class whose model finds it likeliest.

    With `output`, the records go there, and are not returned.
    """
    classes, priors = options.class_, options.prior or {}
    if len(classes) < 2:
        raise UsageError("Give at least two classes.")
    if strangers := sorted(priors.keys() - classes.keys()):
        raise UsageError(f"--prior names {name_some(strangers)}, and no --class does.")
    if priors and (missing := [name for name in classes if name not in priors]):
        raise UsageError(f"There is no --prior for {name_some(missing)}.")
    if options.output:
        check_writable(options.output)
    for path in filter(Path.is_file, options.texts[1:]):  # each is checked before any is scored
        check_lines(path)
    configs = [_config(model, options) for model in classes.values()]
    unit, *other_units = {config.unit for config in configs}
    if other_units:
        raise UsageError("The classes differ in their unit; choose one with --unit.")
    with limited_threads(options.threads):
        classifier = Classifier([linear_part(config)[0] for config in configs], options.smoothing)
        records = (x for path in options.texts for x in _records(classifier, path, unit, options))
        if not options.output:
            return list(records)
        write_json_lines(records, options.output)
    return []


def _config(model: ModelName, options: ClassifyOptions) -> Config:
    is_config = isinstance(model, Path) and model.suffix.lower() == ".toml"
    return config_of(replace(options, **{"config": model} if is_config else {"lm": (model,)}))


def _records(
    classifier: Classifier, path: Path, unit: str, options: ClassifyOptions
) -> Iterator[Classified]:
    names, depth = list(options.class_), ("file", "document", "sentence").index(options.per)
    priors = np.array([(options.prior or {}).get(name, 1.0) for name in names])
    with open_text(path, classifier.mixture, options.normalize, unit) as text:
        groups = groupby(text.numbered(), lambda x: (x.document, x.number)[:depth])
        documents = ((key, (sentence.words for sentence in group)) for key, group in groups)
        for scores in classifier.weigh(documents, any_case=options.normalize is not False):
            posteriors = scores.posteriors(priors)
            yield Classified(
                {
                    "file": printable_path(path),
                    **dict(zip(("document", "sentence"), scores.key, strict=False)),
                    "class": names[posteriors.argmax()],
                    "posterior": round(float(posteriors.max()), 6),
                    "tokens": scores.tokens,
                    "oov": scores.oov,
                    "logp": dict(zip(names, scores.logp.round(4).tolist(), strict=True)),
                }
            )
