"""One very long lattice, and one ten times as long; and parsing against decompression."""

import itertools
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

from benchmarks.measure import EXISTING, print_header, print_row, run, timed
from rescore.formats.format import ReadOptions, WriteOptions
from rescore.formats.inputs import read_inputs
from rescore.formats.kaldi.symbols import Symbols
from rescore.formats.output import Output
from rescore.lattice.lattice import FINAL, NO_WORD, RESERVED_WORDS, Lattice
from rescore.lattice.utterance import Utterance
from scripts.kaldi_tools import RESCORE, quoted


def end_to_end(lattices: Iterable[Lattice], arcs: int) -> Lattice:
    """Real lattices joined into one, as if their utterances were spoken without a pause."""
    words = {word: number for number, word in enumerate(RESERVED_WORDS)}
    parts, nodes = [], 0
    for lattice in itertools.cycle(lattices):
        numbers = np.array([words.setdefault(word, len(words)) for word in lattice.words])
        word = np.where(lattice.word == FINAL, NO_WORD, numbers[lattice.word])
        parts.append(
            (
                lattice.source + nodes,
                lattice.target + nodes,
                word,
                lattice.first_pass,
                lattice.lm,
                lattice.graph,
            )
        )
        nodes += lattice.nodes - 1
        if sum(len(part[0]) for part in parts) >= arcs:
            break
    parts.append(([nodes], [nodes + 1], [FINAL], [0.0], [0.0], [0.0]))
    return Lattice(
        list(words), *map(np.concatenate, zip(*parts, strict=True)), weights=lattice.weights
    )


def save(utterances: list[Utterance], path: Path, form: str) -> None:
    options = WriteOptions(Symbols(), write_words=path.with_name("words.txt"))
    Output(str(path), form, options).write(utterances)


@click.command()
@click.argument("lattices", type=EXISTING)
@click.argument("config", type=EXISTING)
def main(lattices: Path, config: Path) -> None:
    utterances = list(read_inputs([str(lattices)], ReadOptions()))
    with tempfile.TemporaryDirectory() as name:
        folder, costs = Path(name), []
        print_header(["Arcs", "Seconds", "Ratio", "GB", "Ratio"])
        for arcs in (200_000, 2_000_000):
            lattice = end_to_end((each.lattice for each in utterances), arcs)
            save([replace(utterances[0], lattice=lattice)], folder / "long.slf", "slf")
            costs.append(cost := run(f"{RESCORE} run long.slf --config {quoted([config])}", folder))
            print_row(
                f"{len(lattice):,}",
                cost.seconds,
                cost.seconds / costs[0].seconds,
                cost.gigabytes,
                cost.gigabytes / costs[0].gigabytes,
            )

        print()
        print_header(["Gzipped format", "Reading, s", "gunzip, s", "Times as long"])
        for form in ("slf", "kaldi-text", "kaldi"):
            save(utterances, path := folder / "all.lat.gz", form)
            seconds = min(
                timed(lambda path=path: sum(1 for _ in read_inputs([str(path)], ReadOptions())))[0]
                for _ in range(3)
            )
            gunzip = min(run("gunzip -c all.lat.gz > /dev/null", folder).seconds for _ in range(3))
            print_row(form, seconds, gunzip, seconds / gunzip)


if __name__ == "__main__":
    main()
