"""Loading an ARPA file, beside `kenlm`. Each runs in a process of its own, imports and all."""

import resource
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


@click.command()
@click.argument("arpa", type=EXISTING)
@click.argument("text", type=EXISTING)
def main(arpa: Path, text: Path) -> None:
    """Each loads ARPA and scores TEXT."""
    small = Path(__file__).resolve().parents[1] / "tests/stored/ngram-1.arpa"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def measured(reader: str, program: str, model: Path) -> tuple[float, float, float]:
            (folder / "program.py").write_text(_AROUND.format(program))
            before = _children_seconds()
            cost = run(f"{sys.executable} program.py {quoted([model, text])} {reader}", folder)
            return cost.seconds, _children_seconds() - before, cost.gigabytes

        measured("ours", _OURS, small)  # so that the loops are compiled
        ours, peer = measured("ours", _OURS, arpa), measured("peer", _KENLM, arpa)
        print_header(["Reader", "Seconds", "CPU seconds", "GB"])
        print_row("rescore", *ours)
        print_row("kenlm", *peer)
        print_row("Ratio", *(mine / theirs for mine, theirs in zip(ours, peer, strict=True)))
        gaps = np.abs(np.load(folder / "ours.npy") - np.load(folder / "peer.npy"))
        print(f"The largest difference in {len(gaps):,} log10 scores is {gaps.max():.1e}.")


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    main()
