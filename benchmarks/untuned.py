"""Rescoring with no weights given, and whether `tune` holds on speech that it did not see.

python -m benchmarks.untuned PART DATA [--lm MODEL]... [--only SET]...

PART is sets, singly, models, cascade, constants, halves or domain.
"""

import itertools
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

import rescore
from benchmarks.measure import EXISTING, print_header, print_row
from rescore.api.command import built
from rescore.api.files import Input
from rescore.api.options.common import ErrorOptions, InputOptions, ModelOptions
from rescore.api.references import evaluation_of
from rescore.api.setup import config_of
from rescore.batch.blocks import spoken_order
from rescore.formats.collection import Collection
from rescore.formats.format import WriteOptions
from rescore.formats.output import Output
from rescore.lattice.nbest import totals
from rescore.lattice.paths import best_paths, best_words
from rescore.parallel.resources import reuse_freed_memory
from rescore.pipeline import untuned
from rescore.pipeline.pipeline import Pipeline, Wanted, mixture_of
from rescore.pipeline.weighting import with_new_lm

MODERN = ("atis", "wsj", "swbd", "cv", "ls_clean")
BOOKS = ("nbest/test_clean", "nbest/dev_other", "pocketsphinx/test")
DEV = ("nbest/dev_clean", "nbest/dev_other", "pocketsphinx/dev")
PROMPTS = ("tiny-en", "base-es", "base-it")
# For each end of the rule: the sets that choose its `Constants`, and the values to try for each.
GRIDS = {
    "STRONG_RECOGNISER": (MODERN, (0.08, 0.1, 0.125), (5.0, 6.0, 7.0), (1.0, 2.0, 3.0)),
    "WEAK_RECOGNISER": (
        ("nbest/dev_clean", "nbest/dev_other"),
        (0.4, 0.5, 0.6),
        (-1.5, -0.5),
        (0.0,),
    ),
}


def files_of(data: Path, name: str) -> tuple[Path, Path]:
    """A set's lists or lattices, and its references."""
    if name in (*MODERN, "atis-train"):
        return data / f"hyporadise/{name}.json.gz", data / f"hyporadise/{name}.json.gz"
    if name in PROMPTS:
        return data / f"speech/lists/{name}.jsonl", data / f"speech/lists/{name}.ref.txt"
    return data / name, data / f"{name}.ref.txt"


def read(path: Path) -> Collection:
    return Input([str(path)], InputOptions()).collect()


def sets(data: Path, names: tuple[str, ...], lm: tuple[str, ...]) -> None:
    print_header(["Set", "First pass", "Errors", "WER", "Change, %", "p", "Median scale"])
    for name in names or (*MODERN, "atis-train", *PROMPTS, *BOOKS):
        speech, ref = files_of(data, name)
        result = rescore.run(speech, ref=ref, lm=lm)
        before, scale = result.first_pass.errors, result.get("untuned", {}).get("lm_scale", "")
        change, chance = 100 * (result.errors / before - 1), f"{result.paired.p_value:.3f}"
        print_row(name, before, result.errors, result.wer, change, chance, str(scale))


def singly(data: Path, names: tuple[str, ...], lm: tuple[str, ...]) -> None:
    """One call for each list, which sees no other."""
    print_header(["Set", "Errors, one list at a time"])
    rescorer = rescore.Rescorer.load(lm=lm)
    for name in names or MODERN:
        utterances = list(read(files_of(data, name)[0]))
        best = [rescorer.rescore(list(totals(each.lattice)))[0].text for each in utterances]
        print_row(name, rescore.wer([each.reference for each in utterances], best).errors)


def models(data: Path, names: tuple[str, ...], lm: tuple[str, ...]) -> None:
    """Errors with each model left out of the mixture, and the CPU seconds that each one takes.

    All models score once, so the pruning is that of the whole mixture.
    """
    with built(ModelOptions, {"lm": lm}) as options:
        pipeline = Pipeline.load(config_of(options), wanted=Wanted.BEST_PATH_AND_SCORES)
    config, mixture, seconds = pipeline.config, pipeline.mixture, Counter[str]()
    labels = [Path(str(name)).name for name in config.models]
    for label, model in zip(labels, mixture.models, strict=True):
        _time_scoring(model, label, seconds)
    shares = np.array(mixture.mixing.weights)
    mixtures = [mixture] + [
        mixture_of(replace(config, weights=tuple(shares * others)), mixture.models)
        for others in 1 - np.eye(len(labels))
    ]
    print_header(["Set", "All", *(f"Without {x}" for x in labels), *(f"{x}, s" for x in labels)])
    for name in names or (*MODERN, "atis-train", *DEV):
        speech, ref = files_of(data, name)
        collection, errors = read(speech), np.zeros(len(mixtures), int)
        evaluation = evaluation_of(ErrorOptions(), ref, collection, "word")
        seconds.clear()
        for each in pipeline.rescore(spoken_order(collection, context=True)):
            texts = [tuple(best_words(each.scored.rescored(x, config))) for x in mixtures]
            errors += list(evaluation.count_each(each.utterance.id, texts))
        print_row(name, *errors, *(seconds[label] for label in labels))


def cascade(data: Path, names: tuple[str, ...], lm: tuple[str, ...]) -> None:
    """What skipping changes, and the models' CPU seconds with it and without."""
    with built(ModelOptions, {"lm": lm}) as options:
        loaded, seconds = Pipeline.load(config_of(options)), Counter[str]()
    for model in loaded.mixture.models:
        _time_scoring(model, "all", seconds)
    print_header(["Set", "Utterances", "Changed", "Models, s", "Without skipping", "Times as fast"])
    for name in names or (*MODERN, "atis-train", *DEV):
        collection, texts, times = read(files_of(data, name)[0]), [], []
        for wanted in Wanted.BEST_PATH, Wanted.BEST_PATH_AND_SCORES:
            jobs = spoken_order(collection, context=True)
            done = loaded.reweighted(loaded.config, wanted).rescore(jobs)
            texts.append([best_words(each.lattice) for each in done])
            times.append(seconds.pop("all"))
        changed = sum(ours != theirs for ours, theirs in zip(*texts, strict=True))
        print_row(name, len(collection), changed, *times, times[1] / times[0])


def _time_scoring(model: Any, label: str, seconds: Any) -> None:
    score = model.score

    def timed(*arguments: Any) -> Any:
        began = time.process_time()
        scores = score(*arguments)
        seconds[label] += time.process_time() - began
        return scores

    model.score = timed


def constants(data: Path, names: tuple[str, ...], lm: tuple[str, ...]) -> None:
    """Each set gets the constants with the least mean change on the others, plus the worst."""
    with built(ModelOptions, {"lm": lm}) as options:
        pipeline = Pipeline.load(config_of(options))
    print_header(["Set left out", "Scale", "Word bonus", "Letter cost", "Change, %"])
    for end, (own, *axes) in GRIDS.items():
        grid = list(itertools.product(*axes))
        changes = np.array([list(_changes(data, x, pipeline, end, grid)) for x in own])
        for at, name in enumerate([*own, "none"]):
            others = np.delete(changes, at, 0) if name in own else changes
            best = (others.mean(0) + others.max(0)).argmin()
            print_row(
                name, *grid[best], changes[at, best] if name in own else others[:, best].mean()
            )


def _changes(
    data: Path, name: str, pipeline: Pipeline, end: str, grid: list[tuple[float, ...]]
) -> Iterator[float]:
    speech, ref = files_of(data, name)
    collection, lists, before = read(speech), [], 0
    evaluation = evaluation_of(ErrorOptions(), ref, collection, "word")
    for each in pipeline.rescore(spoken_order(collection, context=True)):
        nbest = each.scored.lattice
        texts = [tuple(nbest.spell(path)) for path in best_paths(nbest)]
        errors = dict(zip(texts, evaluation.count_each(each.utterance.id, texts), strict=True))
        before += (first := errors[tuple(best_words(nbest))])
        if len(set(errors.values())) > 1:
            lists.append((nbest, each.lattice.lm, {x: n - first for x, n in errors.items()}))
    usual = getattr(untuned, end)
    for values in grid:
        setattr(untuned, end, untuned.Constants(*values))
        added = (x[tuple(best_words(with_new_lm(pipeline.config, *given)))] for *given, x in lists)
        yield 100 * sum(added) / before
    setattr(untuned, end, usual)


def halves(data: Path, names: tuple[str, ...], lm: tuple[str, ...]) -> None:
    """Every other recording is in one half."""
    print_header(["Set", "Tuned on half", "Tuned weights", "Untuned", "Tuned", "Change, %"])
    for name in names or MODERN + BOOKS:
        speech, ref = files_of(data, name)
        with tempfile.TemporaryDirectory() as folder:
            parts, config = _split(speech, Path(folder)), Path(folder, "tuned.toml")
            counting = {"ref": ref, "only_present": True}
            for half in (0, 1):
                tuned = rescore.tune(parts[half], lm=lm, output=config, **counting)
                before = after = rescore.run(parts[1 - half], lm=lm, **counting).errors
                if tuned.is_tuned:
                    after = rescore.run(parts[1 - half], config=config, **counting).errors
                print_row(name, half + 1, tuned.is_tuned, before, after, 100 * (after / before - 1))


def _split(speech: Path, folder: Path) -> list[list[Path]]:
    collection = read(speech)
    members = [sorted(itertools.chain(*collection.recordings[half::2])) for half in (0, 1)]
    if not all(collection.is_list):
        return [[collection[at].path for at in half] for half in members]
    for name, half in zip("ab", members, strict=True):
        Output(str(folder / name), "jsonl", WriteOptions()).write(collection[at] for at in half)
    return [[folder / name] for name in "ab"]


def domain(data: Path, _: tuple[str, ...], lm: tuple[str, ...]) -> None:
    """The last quarter of atis-train tunes, and its references are then left out of the text."""
    train, test = (files_of(data, name)[0] for name in ("atis-train", "atis"))
    utterances = list(read(train))
    text, dev = utterances[: 3 * len(utterances) // 4], utterances[3 * len(utterances) // 4 :]
    with tempfile.TemporaryDirectory() as folder:
        lists, config = Path(folder, "dev"), Path(folder, "tuned.toml")
        Output(str(lists), "jsonl", WriteOptions()).write(dev)
        said = {each.id: each.reference for each in dev}
        rescore.tune(lists, ref=said, lm=lm, text=[[x.reference for x in text]], output=config)
        results = {
            "untuned": rescore.run(test, ref=test, lm=lm, text=train),
            "tuned": rescore.run(test, ref=test, config=config),
        }
    print_header(["With --text", "Errors", "WER", "Change, %"])
    for name, result in results.items():
        print_row(
            name, result.errors, result.wer, 100 * (result.errors / result.first_pass.errors - 1)
        )


_PARTS = {
    each.__name__: each for each in (sets, singly, models, cascade, constants, halves, domain)
}


@click.command()
@click.argument("part", type=click.Choice(list(_PARTS)))
@click.argument("data", type=EXISTING)
@click.option("--lm", multiple=True)
@click.option("--only", multiple=True)
def main(part: str, data: Path, lm: tuple[str, ...], only: tuple[str, ...]) -> None:
    reuse_freed_memory()
    _PARTS[part](data, only, lm)


if __name__ == "__main__":
    main()
