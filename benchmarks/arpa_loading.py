"""Loading an ARPA file, beside `kenlm`. Each runs in a process of its own, imports and all.

`kenlm` must be an optimised build, as `pip install kenlm` makes it.
"""

import resource
import statistics
import sys
import tempfile
from pathlib import Path

import click
import numpy as np

from benchmarks.measure import EXISTING, print_header, print_row, run
from scripts.kaldi_tools import quoted

_OURS = """
from pathlib import Path
from rescore.lm.interface import Forest
from rescore.lm.loading import load_model
from rescore.lm.interface import END, WordTable
model, table = load_model(Path(arpa)), WordTable()
word = np.array([n for line in lines for n in (*table.add(line.split()), END)])
forest = Forest(np.arange(len(word)) - 1, word, table)
log10 = model.score(model.start(), forest).logp.ravel() / np.log(10)
"""
_KENLM = """
import kenlm
model = kenlm.Model(arpa)
log10 = [score for line in lines for score, _, _ in model.full_scores(line)]
"""
_AROUND = """
import sys, numpy as np, xopen
arpa, text, scores = sys.argv[1:]
lines = [line for line in xopen.xopen(text) if line.strip()]
{}
np.save(scores, log10)
"""
# Each one's program, and whether it is held to one core. `kenlm` has one thread anyway.
_READERS = {"kenlm": (_KENLM, False), "rescore": (_OURS, False), "rescore, one core": (_OURS, True)}


@click.command()
@click.argument("arpa", type=EXISTING)
@click.argument("text", type=EXISTING)
@click.option("--repeats", default=3)
def main(arpa: Path, text: Path, repeats: int) -> None:
    """Each loads ARPA and scores TEXT. They take turns, and the medians are shown."""
    small = Path(__file__).resolve().parents[1] / "tests/stored/ngram-1.arpa"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def measured(program: str, model: Path, one_core: bool) -> tuple[float, float, float]:
            (folder / "program.py").write_text(_AROUND.format(program))
            scores, before = "ours" if program == _OURS else "peer", _children_seconds()
            command = f"{sys.executable} program.py {quoted([model, text])} {scores}"
            cost = run(command, folder, one_core=one_core)
            return cost.seconds, _children_seconds() - before, cost.gigabytes

        measured(_OURS, small, False)  # so that the loops are compiled
        with arpa.open("rb") as file:  # so that the first reader does not wait for the disk
            while file.read(1 << 24):
                pass
        turns = [[measured(x, arpa, y) for x, y in _READERS.values()] for _ in range(repeats)]
        costs = [
            list(map(statistics.median, zip(*x, strict=True))) for x in zip(*turns, strict=True)
        ]
        print_header(
            ["Reader", "Seconds", "CPU seconds", "GB", "Times as fast", "Times the memory"]
        )
        for reader, cost in zip(_READERS, costs, strict=True):
            print_row(reader, *cost, costs[0][0] / cost[0], cost[2] / costs[0][2])
        gaps = np.abs(np.load(folder / "ours.npy") - np.load(folder / "peer.npy"))
        print(f"The largest difference in {len(gaps):,} log10 scores is {gaps.max():.1e}.")


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    main()
