"""KN5 rescoring of a set from `scripts/kaldi_sets.py`, against Kaldi's own, on one core.

Both read gzipped lattices, take G.fst out, put the 5-gram in, and write gzipped binary lattices.
"""

import statistics
from pathlib import Path

import click

from benchmarks.measure import EXISTING, print_header, print_row, run
from scripts.kaldi_sets import make_const_arpa
from scripts.kaldi_tools import G_FST, RESCORE, best_paths, quoted, shell

TURNS = 3
KALDI = f"""lattice-lmrescore --lm-scale=-1 'ark:gunzip -c decode/lat.*.gz|' {G_FST} ark:- |
    lattice-lmrescore-const-arpa ark:- kn5.carpa 'ark:|gzip -1 > theirs.gz'"""
OURS = f"""{RESCORE} run decode --words lang/words.txt --old-lm lang/G.fst --lm kn5.bin --raw-unk \\
    --to kaldi -o ours.gz"""


@click.command()
@click.argument("work", type=EXISTING)
@click.argument("texts", nargs=-1, required=True, type=EXISTING)
def main(work: Path, texts: tuple[Path, ...]) -> None:
    if not (work / "kn5.carpa").exists():
        for name in ("kn5.bin", "kn5.arpa"):
            shell(f"{RESCORE} train ngram {quoted(texts)} -o {name}", work)
        make_const_arpa(work, "kn5.arpa", "kn5.carpa")
    run(OURS, work)  # which compiles its loops
    turns = [[run(x, work, one_core=True) for x in (KALDI, OURS)] for _ in range(TURNS)]
    kaldi, rescore = (statistics.median_low(costs) for costs in zip(*turns, strict=True))
    theirs, ours = (best_paths(f"'ark:gunzip -c {name}.gz|'", work) for name in ("theirs", "ours"))
    same = sum(ours[key].words == path.words for key, path in theirs.items())
    difference = max(abs(ours[key].cost - path.cost) for key, path in theirs.items())
    print_header(
        [
            "Same transcripts",
            "Largest cost difference",
            "rescore, s",
            "GB",
            "Kaldi, s",
            "GB",
            "Times as fast",
        ]
    )
    print_row(
        f"{same} of {len(theirs)}",
        f"{difference:.4f}",
        *rescore,
        *kaldi,
        kaldi.seconds / rescore.seconds,
    )


if __name__ == "__main__":
    main()
