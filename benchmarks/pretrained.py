"""A pretrained model with and without `--exact`, and in int8, on a part of test-clean.

Importing torch and transformers is timed apart, since it would be lost in the whole set's time.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.measure import EXISTING, print_header, print_row
from rescore.utils.bundled import MODELS

_TIMED_COMMAND = """
import atexit, runpy, sys, time
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel
imports = time.process_time()
atexit.register(lambda: print(imports, time.process_time() - imports, file=sys.stderr))
runpy.run_module("rescore", run_name="__main__")
"""
_OTHERS = "--lm", MODELS / "english.bin", "--lm", MODELS / "english.rnn"


class Outcome(NamedTuple):
    transcripts: list[str]
    words: int
    errors: int
    imports: float  # CPU seconds
    seconds: float  # after those


def outcome(*arguments: object) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        arguments += "--jobs", 1, "--threads", 1, "--json", "-o", (output := Path(folder, "out"))
        command = [sys.executable, "-c", _TIMED_COMMAND, "run", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise click.ClickException(done.stderr[-2000:])
        summary, times = json.loads(done.stdout), map(float, done.stderr.split()[-2:])
        return Outcome(output.read_text().splitlines(), summary["words"], summary["errors"], *times)


@click.command()
@click.argument("data", type=EXISTING)
@click.option("--model", default="HuggingFaceTB/SmolLM2-135M", show_default=True)
@click.option("--shard", default="1/1", help="A part of the set.")
@click.option("--beside", is_flag=True, help="Beside the bundled n-gram model and LSTM.")
def main(data: Path, model: str, shard: str, beside: bool) -> None:
    """Run it twice after installing: the first run compiles loops and downloads the model."""
    flags = [data / "nbest/test_clean", "--ref", data / "nbest/test_clean.ref.txt"]
    flags += [*_OTHERS, "--weights", "0.05,0.35,0.6"] * beside
    flags += ["--lm", f"hf:{model}", "--lm-scale", 0.5, "--word-penalty", -0.5, "--shard", shard]
    before = outcome(*flags, "--exact")
    print(f"{len(before.transcripts):,} utterances, {before.words:,} words\n")
    print_header(["Run", "Errors", "Other transcripts", "Imports, s", "Then, s", "Times as fast"])
    print_row("--exact", before.errors, 0, before.imports, before.seconds, 1.0)
    for precision in ("fp32", "int8"):
        after = outcome(*flags, "--precision", precision)
        other = sum(map(str.__ne__, before.transcripts, after.transcripts))
        ratio = before.seconds / after.seconds
        print_row(precision, after.errors, other, after.imports, after.seconds, ratio)


if __name__ == "__main__":
    main()
