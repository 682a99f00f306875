"""The lattice search against n-best rescoring and token passing, with the same models and weights.

The lists are the best paths of the first pass or, where that has no LM scores, of the n-gram pass.
Times run from parsed lattices to best paths. The search loss is how far, in natural logs of the
LM, an utterance's result scores below the best that any method here found for it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import numpy as np

from benchmarks.measure import EXISTING, print_header, print_row, timed
from benchmarks.token_passing import pass_tokens
from rescore.api.files import Input
from rescore.api.options.common import ErrorOptions, InputOptions
from rescore.api.references import evaluation_of
from rescore.batch.blocks import spoken_order
from rescore.config.file import read_config
from rescore.formats.collection import Collection
from rescore.lattice.lattice import Weights
from rescore.lattice.paths import best_paths
from rescore.metrics.wer import total
from rescore.pipeline.jobs import Estimated, Rescored
from rescore.pipeline.pipeline import Pipeline
from rescore.pipeline.weighting import weights_for

_LIST_BEAM = 14  # of the n-gram pass that lists are drawn from; a list ends where it does
Results = dict[str, tuple[list[str], float]]


def with_beam(search: Pipeline, beam: float) -> Pipeline:
    return search.reweighted(replace(search.config, beam=beam))


def best_of(results: Iterator[Rescored]) -> Results:
    return {
        x.utterance.id: (x.lattice.spell(x.best_path), x.lattice.scores()[x.best_path].sum())
        for x in results
    }


def by_lattice(search: Pipeline, collection: Collection, beam: float) -> Results:
    return best_of(with_beam(search, beam).rescore(spoken_order(collection, context=True)))


def by_tokens(search: Pipeline, collection: Collection, beam: float) -> Results:
    jobs = list(with_beam(search, beam).estimate(spoken_order(collection, context=True), []))
    results = pass_tokens(search, [job.work for job in jobs], [job.follows for job in jobs], beam)
    return {job.utterance.id: result for job, result in zip(jobs, results, strict=True)}


def by_lists(search: Pipeline, collection: Collection, size: int) -> Results:
    def as_list(work: Estimated) -> Estimated:
        zeros = np.zeros(len(work))
        ranked = replace(
            work.lattice, first_pass=work.estimate, lm=zeros, graph=zeros, weights=Weights()
        )
        paths = best_paths(ranked, size)
        arcs = np.concatenate(paths)
        return Estimated(work.lattice.along(paths), work.labels[arcs], work.estimate[arcs])

    jobs = spoken_order(collection, context=True)
    if collection[0].lattice.lacks_lm:
        estimated = with_beam(search, _LIST_BEAM).estimate(jobs, [])
        lists = (job.holding(as_list(job.work)) for job in estimated)
    else:
        lists = search.estimate(
            (x.holding(x.work.along(best_paths(x.work, size))) for x in jobs), []
        )
    return best_of(search.finish(search.push_forward(lists), []))


@click.command()
@click.argument("lattices")
@click.argument("references", type=EXISTING)
@click.option("--config", type=EXISTING, required=True)
@click.option("--old-lm", type=EXISTING)
@click.option("--words", type=EXISTING)
def main(
    lattices: str, references: Path, config: Path, old_lm: Path | None, words: Path | None
) -> None:
    source = Input([lattices], InputOptions(words=words))
    collection = source.collect()
    search = Pipeline.load(replace(read_config(config), old_lm=old_lm), source.symbols)
    evaluation = evaluation_of(ErrorOptions(), references, collection, "word")
    by_lattice(search, Collection([collection[0]]), 1)  # loads the compiled loops
    methods: dict[str, Callable[[], Results]] = {
        **{f"{size}-best": partial(by_lists, search, collection, size) for size in (100, 1000)},
        **{
            f"lattice, beam {beam}": partial(by_lattice, search, collection, beam)
            for beam in (4, 6, 8, 10)
        },
        **{
            f"token passing, beam {beam}": partial(by_tokens, search, collection, beam)
            for beam in (6, 8)
        },
    }
    runs = {name: timed(method) for name, method in methods.items()}
    best = {key: max(results[key][1] for _, results in runs.values()) for key in collection.ids}
    unit = weights_for(search.config, collection[0].lattice).unit
    print_header(["Search", "Errors", "Search loss", "Seconds", "Time against 100-best"])
    for name, (seconds, results) in runs.items():
        errors = total(
            evaluation.errors({key: words for key, (words, _) in results.items()})
        ).errors
        loss = np.mean([best[key] - score for key, (_, score) in results.items()]) / unit
        print_row(name, errors, loss, seconds, seconds / runs["100-best"][0])


if __name__ == "__main__":
    main()
