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
from rescore.batch.blocks import spoken_order
from rescore.cli.error_flags import ErrorFlags
from rescore.cli.input_flags import InputFlags
from rescore.cli.model_flags import ModelFlags
from rescore.formats.collection import Collection
from rescore.lattice.lattice import Weights
from rescore.lattice.paths import best_path, best_paths
from rescore.metrics.wer import total
from rescore.search.jobs import Job
from rescore.search.pipeline import Pipeline
from rescore.search.push_forward import Guided
from rescore.search.scored import Scored

_LIST_BEAM = 14  # of the n-gram pass that lists are drawn from; a list ends where it does
Results = dict[str, tuple[list[str], float]]


def with_beam(search: Pipeline, beam: float) -> Pipeline:
    return search.with_settings(replace(search.settings, beam=beam))


def finish(search: Pipeline, jobs: Iterator[Job]) -> Results:
    results = {}
    for job in jobs:
        assert isinstance(job.work, Scored)
        lattice = job.work.rescored(search.mixture, search.settings)
        path = best_path(lattice)
        results[job.utterance.id] = lattice.spell(path), lattice.scores()[path].sum()
    return results


def by_lattice(search: Pipeline, collection: Collection, beam: float) -> Results:
    return finish(search, with_beam(search, beam).score(spoken_order(collection, context=True)))


def by_tokens(search: Pipeline, collection: Collection, beam: float) -> Results:
    jobs = list(with_beam(search, beam).guide(spoken_order(collection, context=True)))
    batch = [job.work for job in jobs if isinstance(job.work, Guided)]
    results = pass_tokens(search, batch, [job.follows for job in jobs], beam)
    return {job.utterance.id: result for job, result in zip(jobs, results, strict=True)}


def by_lists(search: Pipeline, collection: Collection, size: int) -> Results:
    def lists() -> Iterator[Job]:
        for job in spoken_order(collection, context=True):
            lattice = job.utterance.lattice
            job.utterance = replace(job.utterance, lattice=lattice.along(best_paths(lattice, size)))
            yield job

    def guided_lists() -> Iterator[Job]:
        for job in with_beam(search, _LIST_BEAM).guide(spoken_order(collection, context=True)):
            assert isinstance(job.work, Guided)
            zeros = np.zeros(len(job.work.guide))
            ranked = replace(
                job.work.lattice,
                first_pass=job.work.guide,
                lm=zeros,
                graph=zeros,
                weights=Weights(),
            )
            paths = best_paths(ranked, size)
            arcs = np.concatenate(paths)
            job.work = Guided(
                job.work.lattice.along(paths), job.work.labels[arcs], job.work.guide[arcs]
            )
            yield job

    jobs = guided_lists() if collection[0].lattice.lacks_lm else search.guide(lists())
    return finish(search, search.cover(jobs))


@click.command()
@click.argument("lattices")
@click.argument("references", type=EXISTING)
@ModelFlags.passed_as("models", "config", "old_lm")
@InputFlags.passed_as("source", "words")
def main(lattices: str, references: Path, models: ModelFlags, source: InputFlags) -> None:
    collection, search = source.collect(source.read([lattices])), models.plan(source).judge().search
    evaluation = ErrorFlags().evaluation(references, {"the lattices": collection.ids})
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
    unit = search.settings.unit_for(collection[0].lattice)
    print_header(["Pipeline", "Errors", "Search loss", "Seconds", "Time against 100-best"])
    for name, (seconds, results) in runs.items():
        errors = total(
            evaluation.errors({key: words for key, (words, _) in results.items()})
        ).errors
        loss = np.mean([best[key] - score for key, (_, score) in results.items()]) / unit
        print_row(name, errors, loss, seconds, seconds / runs["100-best"][0])


if __name__ == "__main__":
    main()
