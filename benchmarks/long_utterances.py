"""The oracle and word confidences of one long utterance, as its length doubles."""

import time
from collections.abc import Callable
from functools import partial

import click
import numpy as np

from benchmarks.measure import print_header, print_row
from rescore.lattice.lattice import FINAL, RESERVED_WORDS, Lattice
from rescore.lattice.mbr import mbr_decode
from rescore.lattice.nbest import Hypothesis, from_nbest
from rescore.metrics.wer import oracle_errors
from rescore.text.comparison import Comparison
from rescore.text.reference import Reference

_WORDS = [*RESERVED_WORDS, *(f"w{number}" for number in range(5000))]


def _jobs(size: int) -> dict[str, Callable[[], object]]:
    chance = np.random.default_rng(0)
    slots = chance.integers(len(RESERVED_WORDS), len(_WORDS), (size, 5))
    said = Reference(tuple(_WORDS[word] for word in slots[:, 0]))
    heard = np.where(chance.random((10, size)) < 0.07, slots[:, 1], slots[:, 0])
    ten_best = from_nbest([Hypothesis([_WORDS[x] for x in row], -n) for n, row in enumerate(heard)])
    source, zeros = np.arange(5 * size + 1) // 5, np.zeros(5 * size + 1)
    scores = np.append(-chance.random((size, 5)) * [2, 9, 9, 9, 9] - [0, 1, 1, 1, 1], 0)
    thin = Lattice(_WORDS, source, source + 1, np.append(slots, FINAL), scores, zeros, zeros)
    return {
        "Oracle, 10-best": partial(oracle_errors, said, ten_best, Comparison()),
        "Oracle, lattice": partial(oracle_errors, said, thin, Comparison()),
        "MBR, 10-best": partial(mbr_decode, ten_best, minimise_risk=True),
        "MBR, lattice": partial(mbr_decode, thin, minimise_risk=True),
    }


def _seconds(job: Callable[[], object]) -> float:
    began = time.process_time()
    job()
    return time.process_time() - began


@click.command(help=__doc__)
def main() -> None:
    for job in (compiling := _jobs(2500)).values():
        job()
    print_header(["Words", *(f"{name}, CPU s" for name in compiling)])
    for size in (5000, 10_000, 20_000, 40_000):
        print_row(f"{size:,}", *map(_seconds, _jobs(size).values()))


if __name__ == "__main__":
    main()
