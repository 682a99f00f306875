"""The three output layers, each trained for one pass over the same text."""

import json
import tempfile
from pathlib import Path

import click

from benchmarks.measure import EXISTING, print_header, print_row, run
from scripts.kaldi_tools import RESCORE, quoted, shell


@click.command()
@click.argument("texts", nargs=-1, required=True, type=EXISTING)
@click.option("--valid", required=True, type=EXISTING)
def main(texts: tuple[Path, ...], valid: Path) -> None:
    small = "--hidden 256 --embedding 128 --epochs 1 --dropout 0"
    command = f"{RESCORE} train rnn {quoted(texts)} --valid {quoted([valid])} {small} -o lm.rnn"
    print_header(["Output layer", "Training, s", "Times as fast as flat", "Perplexity"])
    with tempfile.TemporaryDirectory() as name:
        seconds = {}
        for softmax in ("flat", "classes", "adaptive"):
            seconds[softmax] = run(f"{command} --softmax {softmax}", Path(name)).seconds
            result = json.loads(
                shell(f"{RESCORE} ppl {quoted([valid])} --lm lm.rnn --json", Path(name))
            )
            print_row(
                softmax,
                seconds[softmax],
                seconds["flat"] / seconds[softmax],
                result["perplexity_without_oov"],
            )


if __name__ == "__main__":
    main()
