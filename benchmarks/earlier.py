"""This checkout against an earlier one: whether the results are the same bytes, and the CPU time.

Both use `english.toml`, with a scale for lists. Keys that a later version may add, and the rate of
unknown words, are left out of the summaries.
"""

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from benchmarks.measure import EXISTING, print_header, print_row
from benchmarks.untuned import MODERN, files_of

HERE = Path(__file__).parents[1]
LISTS = ("nbest/dev_clean", "nbest/test_clean", "nbest/dev_other", *MODERN)
LATTICES = ("pocketsphinx/dev", "pocketsphinx/test", "htk-ami")


def rescore(checkout: Path, *arguments: object) -> tuple[str, float]:
    command = [sys.executable, "-m", "rescore", *map(str, arguments)]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=True)
    return done.stdout, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


@click.command()
@click.argument("earlier", type=EXISTING)
@click.argument("data", type=EXISTING)
@click.option("--shard", default="1/1", help="A part of each set.")
@click.option("--only", multiple=True)
def main(earlier: Path, data: Path, shard: str, only: tuple[str, ...]) -> None:
    print_header(["Set", "Mode", "Same output", "Same summary", "CPU time against earlier"])
    with tempfile.TemporaryDirectory() as folder:
        lists, output = Path(folder, "lists.jsonl"), Path(folder, "output")
        for name in only or LISTS + LATTICES:
            speech, ref = files_of(data, name)
            if name in MODERN:  # earlier versions misread this format
                rescore(HERE, "convert", speech, "--to", "jsonl", "-o", speech := lists)
            flags = ["--config", HERE / "models/english.toml", "--shard", shard, "--jobs", 1]
            flags += ["--lm-scale", 0.5, "--word-penalty", -0.5] * (name in LISTS)
            flags += ["--ref", ref] * ref.exists()
            for mode in ("--static", "--dynamic"):
                runs = []
                for checkout in (earlier, HERE):
                    printed, seconds = rescore(
                        checkout, "run", speech, *flags, mode, "--json", "-o", output
                    )
                    runs.append((output.read_bytes(), json.loads(printed), seconds))
                (old, then, before), (new, now, after) = runs
                is_same = all(
                    now[key] == x for key, x in then.items() if key != "unknown_word_rate"
                )
                print_row(name, mode, old == new, is_same, after / before)


if __name__ == "__main__":
    main()
