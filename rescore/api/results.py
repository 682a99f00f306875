"""Hypotheses with their new scores."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rescore.arrays import Ints
from rescore.confidence.features import features_of
from rescore.confidence.model import Confidences
from rescore.lattice.lattice import Lattice
from rescore.lattice.paths import best_paths
from rescore.lattice.timing import timed_words
from rescore.lattice.utterance import Utterance
from rescore.lm.names import ModelName
from rescore.search.pipeline import Pipeline
from rescore.search.rescored import Rescored


class Word(NamedTuple):
    """Its times are in seconds, and None if the input has no word times."""

    word: str
    start: float | None
    end: float | None
    confidence: float
    """The probability that it is right."""
    speaker: str | None = None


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
    words: list[Word] = field(default_factory=list)
    """Each word, with its confidence and any times."""


def results_of(rescored: Rescored, pipeline: Pipeline) -> list[Result]:
    """Best first."""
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
    confidences = Confidences(features_of(rescored.utterance, lattice), pipeline.config.calibration)
    return [
        Result(
            text=utterance.text_of(lattice.spell(path)),
            score=total,
            confidence=confidence,
            first_pass_score=first_pass,
            lm_score=lm,
            model_scores=dict(zip(names, of_models, strict=True)),
            index=place,
            words=_words(utterance, path, confidences),
        )
        for path, (total, first_pass, lm, *of_models), confidence, place in zip(
            paths, sums.tolist(), (odds / odds.sum()).tolist(), places, strict=True
        )
    ]


def _words(utterance: Utterance, path: Ints, confidences: Confidences) -> list[Word]:
    tokens = utterance.lattice.spell(path)
    values = confidences.of(tokens).tolist()
    if timed := timed_words(utterance, path):
        return [Word(*x[:3], value, x.speaker) for x, value in zip(timed, values, strict=True)]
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
