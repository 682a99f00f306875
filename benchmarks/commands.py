"""Whole commands, as users wait for them, beside the same commands of another checkout.

python -m benchmarks.commands DATA BASELINE [PART...] [--repeats N]

Each checkout is copied as pip would install it: with its modules compiled, but not its loops. The
two take turns, and the medians are shown. Nothing is read from the user's own cache, or left there.
"""

import compileall
import itertools
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import click
from xopen import xopen

from benchmarks.measure import EXISTING, Cost, print_header, print_row, run
from scripts.kaldi_tools import quoted, read_table, write_lines

_LEARNED_FROM = 60  # utterances


@dataclass(frozen=True)
class Installation:
    checkout: Path
    folder: Path  # in which its commands run

    def install(self) -> None:
        shutil.rmtree(site := self.folder / "site", ignore_errors=True)
        compiled = shutil.ignore_patterns("__pycache__")
        shutil.copytree(self.checkout / "rescore", site / "rescore", ignore=compiled)
        for name in ("models", "lattices"):
            (site / name).symlink_to(self.checkout / name)
        compileall.compile_dir(site / "rescore", quiet=1)
        self.empty_cache()

    def empty_cache(self) -> None:
        shutil.rmtree(self.folder / "cache", ignore_errors=True)

    def command(self, arguments: str) -> str:
        places = '-u NUMBA_CACHE_DIR PYTHONPATH="$PWD/site" RESCORE_CACHE="$PWD/cache"'
        return f"env {places} {shlex.quote(sys.executable)} -m rescore {arguments}"

    def cost(self, arguments: str) -> Cost:
        return run(f"{self.command(arguments)} > printed", self.folder)

    def read(self, name: str) -> str:
        return (self.folder / name).read_text()


@dataclass(frozen=True)
class Bench:
    data: Path
    ours: Installation
    baseline: Installation
    repeats: int

    @property
    def both(self) -> tuple[Installation, Installation]:
        return self.ours, self.baseline

    @property
    def tokens(self) -> str:
        return f"--tokens {quoted([self.data / 'ctc/vocab.json'])}"

    def warm_up(self, arguments: str) -> None:
        for each in self.both:
            each.cost(arguments)

    def compare(
        self,
        name: str,
        arguments: str,
        outcome: Callable[[Installation], object],
        before: Callable[[Installation], None] = lambda _: None,
    ) -> None:
        """`outcome` tells whether the two did the same work."""

        def cost(each: Installation) -> Cost:
            before(each)
            return each.cost(arguments)

        turns = [list(map(cost, self.both)) for _ in range(self.repeats)]
        _print_pair(name, *zip(*turns, strict=True), " / ".join(map(str, map(outcome, self.both))))


def _print_pair(name: str, ours: tuple[Cost, ...], theirs: tuple[Cost, ...], outcome: str) -> None:
    own, other = (Cost(*map(statistics.median, zip(*x, strict=True))) for x in (ours, theirs))
    seconds = own.seconds, other.seconds, other.seconds / own.seconds
    print_row(name, *seconds, own.gigabytes, other.gigabytes, outcome)


def _errors(installation: Installation) -> int:
    return json.loads(installation.read("printed"))["errors"]


def _demo_errors(installation: Installation) -> str:
    rows = map(str.split, installation.read("printed").splitlines())
    counted = (row for row in rows if row[:1] == ["rescored"] and "to" in row[3:4])
    return "+".join(row[5] for row in counted if row[5].isdigit())


def first_demo(bench: Bench) -> None:
    bench.compare("`demo`, after installing", "demo", _demo_errors, Installation.install)
    waits = []
    for each in bench.both:
        each.install()
        began, pipes = time.perf_counter(), {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(each.command("demo"), shell=True, cwd=each.folder, **pipes) as demo:
            os.read(demo.stdout.fileno(), 1)
            waits.append(time.perf_counter() - began)
            demo.communicate()
    print_row("Its first sign of life", *waits, waits[1] / waits[0], "", "", "")


def demo(bench: Bench) -> None:
    bench.warm_up("demo")
    bench.compare("`demo`, again", "demo", _demo_errors)


def emissions(bench: Bench) -> None:
    speech = bench.data / "ctc/clean-dev"
    arguments = f"run {quoted([speech])} {bench.tokens} -o out"

    def errors(each: Installation) -> int:
        each.cost(f"wer {quoted([speech.with_suffix('.ref.txt')])} out --json")
        return _errors(each)

    bench.warm_up(arguments)
    bench.compare("`run` on clean-dev's emissions", arguments, errors)


def learn(bench: Bench, name: str = "clean-dev") -> None:
    ctc, folder = bench.data / "ctc", bench.ours.folder.with_name(name)
    references = [*read_table(ctc / f"{name}.ref.txt").items()][:_LEARNED_FROM]
    write_lines(folder / "ref", map(" ".join, references))
    (speech := folder / "speech").mkdir()
    for key, _ in references:
        shutil.copy(ctc / name / f"{key}.npy", speech)
    given = f"{quoted([speech])} {bench.tokens} --ref {quoted([folder / 'ref'])} --json"

    def forget(each: Installation) -> None:
        shutil.rmtree(each.folder / "learned", ignore_errors=True)
        (each.folder / "learned").mkdir()

    arguments = f"learn {given} -o learned/mine.toml"
    for each in bench.both:
        forget(each)
    bench.warm_up(arguments)
    bench.compare(f"`learn` on {_LEARNED_FROM} of {name}", arguments, _errors, forget)


def learn_in_babble(bench: Bench) -> None:
    learn(bench, "babble-dev")


def convert(bench: Bench) -> None:
    """Each converts its own `.bin`. A second row sets ours against our own training."""
    books = quoted(sorted((bench.data / "books").glob("part[123]-*")))
    arguments, ours = "convert-lm kn5.bin -o converted.arpa", bench.ours
    bench.warm_up(f"train ngram {quoted([bench.data / 'books/valid.txt.gz'])} -o kn5.arpa")
    bench.warm_up(f"train ngram {books} -o kn5.bin")
    bench.warm_up(arguments)

    def lines(each: Installation, name: str = "converted.arpa") -> int:
        with (each.folder / name).open("rb") as file:
            return sum(1 for _ in file)

    bench.compare("`convert-lm`, `.bin` to ARPA", arguments, lines)
    commands = arguments, f"train ngram {books} -o kn5.arpa"
    turns = [list(map(ours.cost, commands)) for _ in range(bench.repeats)]
    outcome = f"{lines(ours)} / {lines(ours, 'kn5.arpa')}"
    _print_pair("The same, against `train ngram`", *zip(*turns, strict=True), outcome)


def text(bench: Bench) -> None:
    """Of a few lists, so that the time is the text's."""
    folder = bench.ours.folder.parent
    with xopen(bench.data / "modern/wikipedia.txt.xz") as file:
        lines = file.read().splitlines()
    with xopen(bench.data / "hyporadise/wsj.json.gz") as file:
        (folder / "lists.json").write_text(json.dumps(json.load(file)[:50]))
    lists = quoted([folder / "lists.json"])
    given = f"run {lists} --ref {lists} --json -o out"
    for name, share in (("a hundredth", 100), ("a tenth", 10), ("all", 1)):
        write_lines(folder / "text", itertools.islice(lines, len(lines) // share))
        arguments = f"{given} --text {quoted([folder / 'text'])}"
        if share == 100:
            bench.warm_up(arguments)
        else:
            title = f"`--text`, {name} of 16M words"
            bench.compare(title, arguments, _errors, Installation.empty_cache)
    again = tuple(bench.ours.cost(arguments) for _ in range(bench.repeats))
    errors = _errors(bench.ours)
    without = tuple(bench.ours.cost(given) for _ in range(bench.repeats))
    _print_pair("Again, against no `--text`", again, without, f"{errors} / {_errors(bench.ours)}")


PARTS = {
    part.__name__.replace("_", "-"): part
    for part in (first_demo, demo, emissions, learn, learn_in_babble, convert, text)
}


@click.command(help=__doc__)
@click.argument("data", type=EXISTING)
@click.argument("baseline", type=EXISTING)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--repeats", default=3)
def main(data: Path, baseline: Path, parts: tuple[str, ...], repeats: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        ours = Installation(Path(__file__).resolve().parents[1], Path(name, "ours"))
        bench = Bench(data, ours, Installation(baseline, Path(name, "baseline")), repeats)
        for each in bench.both:
            each.install()
        names = "Seconds", "Baseline's", "Times as fast", "GB", "Baseline's", "Errors or lines"
        print_header(["Work", *names])
        for part in parts or PARTS:
            PARTS[part](bench)


if __name__ == "__main__":
    main()
