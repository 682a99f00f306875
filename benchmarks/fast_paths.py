"""What each second implementation and private interface saves, in whole commands.

Each command runs as it is, and with one of them replaced by the plain or public way.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from benchmarks.measure import EXISTING, print_header, print_row
from rescore.utils import bundled

# Python that runs before the command.
_WITHOUT = {
    "light": "import rescore.batch.blocks as m; m._LARGEST_SMALL_JOB = -1",
    "packed": """
import numpy as np, rescore.lm.neural.kernels as m
class Blas:
    def __init__(self, weight, bias=0):
        self.weight, self.bias = np.ascontiguousarray(weight.T, np.float32), bias
    def padded(self, inputs):
        outputs = inputs @ self.weight
        outputs += self.bias
        return outputs
    __call__ = padded
m.Packed = Blas
""",
    "cache": "import rescore.utils.compiled as m; del m._QuickCache.load_overload",
    "references": """
import numba
njit = numba.njit
numba.njit = lambda *a, _nrt=True, **options: njit(*a, **options)
""",
    "onednn": "import rescore.lm.neural.linear as m; m.has_onednn = lambda: False",
    "head": "import sys; sys.argv += '--dynamic-scope', 'all'",
}


def cpu_seconds(preamble: str, arguments: list[object], environment: dict[str, str]) -> float:
    code = f"{preamble}\nimport runpy; runpy.run_module('rescore', run_name='__main__')"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise click.ClickException(done.stderr[-2000:])
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def cases(data: Path) -> list[tuple[str, str, list[object]]]:
    """What is left out, what the command does, and its arguments."""
    alone = ["--jobs", 1, "--threads", 1]
    samples = sorted(bundled.SAMPLES.glob("*.jsonl"))
    ngram = ["--lm", bundled.MODELS / "english.bin", *alone]
    lists = ["run", data / "nbest/test_clean", "--shard", "1/8", *alone]
    emissions = ["run", data / "ctc/babble-dev", "--tokens", data / "ctc/vocab.json", *ngram]
    return [
        ("light", "One file of lists", ["run", samples[0], *alone]),
        ("packed", "One file of lists", ["run", samples[0], *alone]),
        ("packed", "The demo", ["demo", "--threads", 1]),
        ("cache", "One file of lists, with an n-gram model", ["run", samples[0], *ngram]),
        ("references", "Emissions in noise, with an n-gram model", emissions),
        ("onednn", "An eighth of test-clean", lists),
        ("head", "An eighth of test-clean, with --dynamic", [*lists, "--dynamic"]),
    ]


@click.command(help=__doc__)
@click.argument("data", type=EXISTING)
@click.option("--only", multiple=True, type=click.Choice(list(_WITHOUT)))
@click.option("--runs", default=3, show_default=True, help="After one that compiles the loops.")
def main(data: Path, only: tuple[str, ...], runs: int) -> None:
    print_header(["Without", "Command", "CPU s with it", "Without it", "Ratio"])
    with tempfile.TemporaryDirectory() as folder:
        usual = {x: y for x, y in os.environ.items() if x != "PYTHONDONTWRITEBYTECODE"}
        for name, job, arguments in cases(data):
            if only and name not in only:
                continue
            # In one cache, each side would take the other's loops, or compile its own again.
            is_apart = name in ("cache", "references")
            other = usual | {"NUMBA_CACHE_DIR": f"{folder}/{name}"} if is_apart else usual
            _, *pairs = (
                (cpu_seconds("", arguments, usual), cpu_seconds(_WITHOUT[name], arguments, other))
                for _ in range(1 + runs)
            )
            with_it, without = map(statistics.median, zip(*pairs, strict=True))
            print_row(name, job, with_it, without, without / with_it)


if __name__ == "__main__":
    main()
