"""Whether `tune` on 80 utterances holds on other speakers.

python -m benchmarks.tuning margins DEV
python -m benchmarks.tuning draws DEV CONFIGS [--also SMALL]... [--test TEST]

Each set is a folder of lattices named `speaker-chapter-number`, with `SET.ref.txt` beside it.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

import rescore
from benchmarks.measure import EXISTING, print_header, print_row
from rescore.api.files import Input
from rescore.api.options.common import ErrorOptions, InputOptions, ModelOptions
from rescore.api.references import evaluation_of
from rescore.api.setup import config_of
from rescore.batch.blocks import cut_into_blocks
from rescore.batch.run import Workload
from rescore.batch.spec import RunSpec
from rescore.parallel.executor import Layout
from rescore.parallel.resources import reuse_freed_memory
from rescore.tuning.optimise import Optimiser, folds_of, holds_up, is_better
from rescore.tuning.tuner import Tuner
from rescore.utils.arrays import Bools, Ints

UTTERANCES = 80
MARGINS = (0.0, 1.0, 2.0, 3.0)  # in standard errors


def references(speech: Path) -> Path:
    return speech.with_name(f"{speech.name}.ref.txt")


def speaker(name: str) -> str:
    return name.partition("-")[0]


def drawn(names: list[str], seed: int) -> Ints:
    """By turns: a stretch of one or two speakers, any utterances of three, and any of five."""
    generator, speakers = np.random.default_rng(seed), np.array(list(map(speaker, names)))
    if seed % 3 == 0:
        return generator.integers(len(names) - UTTERANCES) + np.arange(UTTERANCES)
    chosen = generator.choice(np.unique(speakers), 1 + 2 * (seed % 3), replace=False)
    return np.sort(generator.choice(np.flatnonzero(np.isin(speakers, chosen)), UTTERANCES, False))


class ScoredOnce(Tuner):
    def draws(self, count: int) -> Iterator[list[float]]:
        """For each draw and margin, the change in percent on the speakers that it leaves out."""
        config = self._pipeline.config
        start = self._try(config, gather=True)
        self._untuned_weights = [groups[0].weights for groups in self._groups.values()]
        self._try(replace(config, lm_scale=16.0, word_penalty=-6.0), gather=True)
        whole, groups = self._optimiser(start), self._groups
        indices = np.array(sorted(groups))
        names = [self._workload.collection.ids[index] for index in indices]
        speakers = np.array(list(map(speaker, names)))
        for places in (drawn(names, seed) for seed in range(count)):
            self._groups = {index: groups[index] for index in indices[places].tolist()}
            recordings = start.recordings_of(self._groups)
            others = ~np.isin(speakers, speakers[places])
            yield list(_changes(self._optimiser(start), recordings, whole, others))


def _changes(
    draw: Optimiser, recordings: list[str], whole: Optimiser, others: Bools
) -> Iterator[float]:
    """As `tune` decides, but with each margin, from one fit for each fold."""
    folds, every = folds_of(recordings), np.ones(len(recordings), bool)
    fits = [(folds != fold, draw.fitted(folds != fold)) for fold in np.unique(folds)]
    best = draw.fitted(every)
    for margin in MARGINS:
        held_out = draw.baseline.copy()
        for used, point in fits:
            errors = draw.errors(draw.shrunk(point, used, margin))
            if is_better(errors[used], draw.baseline[used]):
                held_out[~used] = errors[~used]
        point = draw.shrunk(best, every, margin)
        change = 100 * (whole.errors(point)[others].sum() / whole.baseline[others].sum() - 1)
        yield change if holds_up(draw.errors(point), held_out, draw.baseline, recordings) else 0.0


@click.group()
def main() -> None:
    reuse_freed_memory()


@main.command()
@click.argument("dev", type=EXISTING)
@click.option("--draws", default=30)
def margins(dev: Path, draws: int) -> None:
    """How far to shrink toward the untuned weights. All draws share one set of candidates."""
    source = Input([str(dev)], InputOptions())
    collection = source.collect()
    evaluation = evaluation_of(ErrorOptions(), references(dev), collection, "word")
    spec = RunSpec(config_of(ModelOptions()), source.symbols, False, evaluation)
    workload = Workload(spec, collection, cut_into_blocks(collection), Layout())
    with workload.workers() as executor:
        tuner = ScoredOnce(executor, executor.state.pipeline, workload)
        changes = np.array(list(tuner.draws(draws)))
    print_header(["Margin", "Draws that tune", "Mean change, %", "Worst, %"])
    for margin, column in zip(MARGINS, changes.T, strict=True):
        print_row(margin, np.count_nonzero(column), column.mean(), column.max())


@main.command()
@click.argument("dev", type=EXISTING)
@click.argument("configs", type=Path)
@click.option("--also", type=EXISTING, multiple=True, help="Another set to tune on, whole.")
@click.option("--test", type=EXISTING, help="Without it, the configs are only written.")
@click.option("--draws", default=5)
def draws(dev: Path, configs: Path, also: tuple[Path, ...], test: Path | None, draws: int) -> None:
    """The whole of `tune` on each draw. A config that is in the folder CONFIGS is used again."""
    files = sorted(dev.glob("*.slf*"))
    names = [path.name for path in files]
    sets = itertools.chain(
        ((f"draw-{x}", [files[at] for at in drawn(names, x)], dev) for x in range(draws)),
        ((f"{x.parent.name}-{x.name}", [x], x) for x in also),
    )
    configs.mkdir(exist_ok=True)
    print_header(["Tuned on", "Tuned weights", "Test errors", "Change, %"])
    if test:
        print_row("nothing", False, before := rescore.run(test, ref=references(test)).errors, 0.0)
    for name, inputs, source in sets:
        tuned, untuned = configs / f"{name}.toml", configs / f"{name}.untuned.toml"
        if not tuned.exists() and not untuned.exists():
            summary = rescore.tune(inputs, ref=references(source), only_present=True, output=tuned)
            tuned.rename(tuned if summary.is_tuned else untuned)
        if not test:
            print_row(name, tuned.exists(), "", "")
            continue
        after = before
        if tuned.exists():
            after = rescore.run(test, ref=references(test), config=tuned).errors
        print_row(name, tuned.exists(), after, 100 * (after / before - 1))


if __name__ == "__main__":
    main()
