"""The NCE of word confidences, untuned and calibrated; and the weights that serve untuned.

Each set also stands in for the poorer kinds of input: its best paths as a list, with scores that
are summed, averaged or only ranks, and its best path alone. HyPoradise's sets help to choose the
features, but train no weight.
"""

import logging
import pickle
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import click
import numpy as np

import rescore
from benchmarks.measure import EXISTING, print_header, print_row
from rescore.api.command import built
from rescore.api.files import Input
from rescore.api.options.speech import RunOptions
from rescore.api.references import evaluation_of
from rescore.batch.blocks import Task, cut_into_blocks
from rescore.config import Config
from rescore.config.file import read_config
from rescore.lattice.lattice import FINAL, Lattice, Weights
from rescore.lattice.paths import best_paths
from rescore.lattice.utterance import Utterance
from rescore.metrics.calibration import FEATURES
from rescore.metrics.confidence import nce
from rescore.metrics.evaluation import Evaluation
from rescore.pipeline.confidence.features import features_of, kind_of
from rescore.pipeline.confidence.model import (
    Examples,
    examples_of,
    named,
    probabilities,
    regression,
    rounded,
)
from rescore.pipeline.jobs import Rescored
from rescore.pipeline.pipeline import Pipeline, Wanted
from rescore.pipeline.weighting import with_new_lm, with_profile
from rescore.utils import bundled
from rescore.utils.arrays import Floats, Ints

_PAIRS = {
    "pocketsphinx/dev": "pocketsphinx/test",
    "ctc/babble-dev": "ctc/babble-test",
    "nbest/dev_clean": "nbest/test_clean",
}
_DEVELOPMENT = (*_PAIRS, "ctc/clean-dev", "nbest/dev_other")
_MEASURED = [f"hyporadise/{name}.json.gz" for name in ("atis", "wsj", "swbd", "cv", "ls_clean")]
_POSTERIORS = ("bias", "posterior", "posterior_2", "posterior_4", "share", "entropy")
_AROUND = (*_POSTERIORS, "previous", "next", "nearby", "mean_posterior")
_CHOICES = {
    "posteriors": _POSTERIORS,
    "and neighbours": _AROUND,
    "and the LM": (*_AROUND, "lm", "root_lm", "next_lm", "mean_lm", "letters"),
}
_AS_LISTS, _NATS_A_SET = 150, 500  # utterances that stand in; what each set counts as

Sets = dict[str, dict[str, list[Examples]]]  # by kind, and then by set


def _described(data: Path, name: str) -> dict[str, Any]:
    ref = data / name if name in _MEASURED else data / f"{name}.ref.txt"
    tokens = data / "ctc/vocab.json" if name.startswith("ctc") else None
    return {"inputs": data / name, "ref": ref, "tokens": tokens}


@lru_cache
def _pipeline() -> Pipeline:
    return Pipeline.load(read_config(bundled.CONFIG), None, Wanted.LIKELY_PATHS)


def _rescored(data: Path, name: str) -> tuple[list[Rescored], Evaluation]:
    """Of a large set, some recordings."""
    most = 900 if "clean" in name else 300
    with built(RunOptions, keywords := _described(data, name)) as options:
        collection = Input(options.inputs, options).collect()
        blocks = cut_into_blocks(collection)[:: max(round(len(collection) / most), 1)]
        results = list(_pipeline().rescore(Task.of(blocks, collection).jobs(context=True)))
        return results, evaluation_of(options, keywords["ref"], collection, "word")


def _as_list(rescored: Rescored, paths: list[Ints], scores: Floats) -> tuple[Utterance, Lattice]:
    nbest = rescored.lattice.along(paths)
    zeros, first_pass = np.zeros((2, len(nbest)))
    first_pass[nbest.word == FINAL] = scores
    read = replace(nbest, first_pass=first_pass, lm=zeros, graph=zeros, weights=Weights())
    lattice = with_new_lm(Config(), with_profile(read := replace(read, times=None)), nbest.lm)
    return Utterance(rescored.utterance.id, read), lattice


def _stand_ins(rescored: Rescored) -> Iterator[tuple[Utterance, Lattice]]:
    kind = kind_of(rescored.utterance, rescored.lattice)
    ranked = rescored.scored.lattice if kind in ("list", "ranks") else rescored.lattice
    paths = best_paths(ranked, 10)
    lone, alone = _as_list(rescored, paths[:1], np.zeros(1))
    yield lone, alone
    if len(paths) > 1:  # as when a correction has added an alternative
        yield lone, replace(rescored.lattice.along(best_paths(rescored.lattice, 2)), times=None)
    if kind == "ranks" or len(paths) == 1:
        return
    scores = np.array([ranked.scores()[path].sum() for path in paths]) / ranked.weights.unit
    scores -= (scores[0] + 5) * (ranked is rescored.lattice)  # an end-to-end recogniser's size
    yield _as_list(rescored, paths[:5], -np.arange(len(paths[:5])) * 1.0)
    yield _as_list(rescored, paths[:5], scores[:5] / len(paths[0]))
    if ranked is rescored.lattice:
        yield _as_list(rescored, paths, scores)


def _examples(data: Path, name: str, cache: Path) -> list[Examples]:
    """Of the set itself, and of its stand-ins."""
    if not (path := cache / name.replace("/", "-")).exists():
        path.write_bytes(pickle.dumps(_rescored(data, name)))
    results, evaluation = pickle.loads(path.read_bytes())

    def of(read: Utterance, lattice: Lattice) -> Examples:
        return examples_of(features_of(read, lattice), replace(read, lattice=lattice), evaluation)

    some = results[:: max(len(results) // _AS_LISTS, 1)]
    own = [of(each.utterance, each.lattice) for each in results]
    return own + [of(*pair) for each in some for pair in _stand_ins(each)]


def _words(examples: list[Examples]) -> tuple[Any, Any]:
    values = np.concatenate([each.values[each.token] for each in examples])
    return values, np.concatenate([each.is_correct for each in examples])


def _nce(examples: list[Examples], weights: Floats) -> float:
    values, is_correct = _words(examples)
    return nce(rounded(probabilities(values, weights)), is_correct) or 0.0


def _default(sets: list[list[Examples]], features: tuple[str, ...]) -> Floats:
    """For the best mean NCE, in which an accurate recogniser's words count for more."""
    values, marks = zip(*map(_words, sets), strict=True)
    entropies = [-np.log(np.where(x, x.mean(), 1 - x.mean())).sum() for x in marks]
    counts = np.repeat(_NATS_A_SET / np.array(entropies), list(map(len, marks)))
    chosen = np.concatenate(values) * np.isin(FEATURES, features)
    return regression(chosen, np.concatenate(marks), np.zeros(len(FEATURES)), counts)


def _choose_defaults(kinds: Sets) -> None:
    """Each kind gets the fewest features that are within a standard error of the best."""
    print_header(["Input", "Features", "Each set left out", "HyPoradise"])
    chosen = {}
    for kind in sorted(kinds):
        sets = {name: x for name, x in kinds[kind].items() if sum(len(y.token) for y in x) > 1000}
        own, fits, scores = [sets[name] for name in _DEVELOPMENT if name in sets], [], []
        for label, features in _CHOICES.items():
            fits.append(_default(own, features))
            held = [_nce(x, _default([y for y in own if y is not x], features)) for x in own]
            others = [_nce(sets[name], fits[-1]) for name in _MEASURED if name in sets]
            print_row(kind, label, *(" ".join(f"{x:.2f}" for x in y) for y in (held, others)))
            scores.append(held + others)
        behind = np.array(max(scores, key=sum)) - scores
        is_close = behind.mean(1) <= behind.std(1, ddof=1) / behind.shape[1] ** 0.5
        chosen[kind] = named(fits[is_close.argmax()].round(2))
    print(f"\n{chosen}")


@click.group(help=__doc__)
def main() -> None:
    logging.disable(logging.WARNING)


@main.command()
@click.argument("data", type=EXISTING)
@click.argument("cache", type=EXISTING)
def defaults(data: Path, cache: Path) -> None:
    """Fits the untuned weights to development sets. The folder CACHE keeps their results."""
    kinds: Sets = defaultdict(lambda: defaultdict(list))
    for name in (*_DEVELOPMENT, *_MEASURED):
        for each in _examples(data, name, cache):
            kinds["lattice" if each.kind == "emissions" else each.kind][name].append(each)
    _choose_defaults(kinds)


@main.command()
@click.argument("data", type=EXISTING)
@click.argument("work", type=EXISTING)
@click.argument("names", nargs=-1, type=click.Choice(list(_PAIRS)))
def sets(data: Path, work: Path, names: tuple[str, ...]) -> None:
    """Tunes on each development set, and gives the NCE on its test set, untuned and tuned."""
    print_header(["Test set", "Untuned", "Tuned", "Mean confidence", "Right"])
    for name in names or _PAIRS:
        config, test = work / f"{Path(name).name}.toml", _described(data, _PAIRS[name])
        rescore.tune(**_described(data, name), output=config)
        untuned, tuned = (rescore.run(**test, to="jsonl", config=x) for x in (None, config))
        bins = np.array([list(each.values()) for each in tuned.reliability])
        means = np.average(bins[:, 1:], 0, bins[:, 0])
        print_row(f"`{_PAIRS[name]}`", *(f"{x:.3f}" for x in (untuned.nce, tuned.nce, *means)))


if __name__ == "__main__":
    main()
