"""What `learn` gains on speech that it did not see, against the first pass and against `tune`.

python -m benchmarks.learning PART DATA [--only NAME]...

PART is atis, halves, few or books.
"""

import gzip
import json
import tempfile
from pathlib import Path
from typing import Any

import click
from rapidfuzz.distance import Levenshtein

import rescore
from benchmarks.measure import EXISTING, print_header, print_row, run
from benchmarks.untuned import files_of
from rescore.parallel.resources import reuse_freed_memory
from rescore.pipeline.correction.matching import letters_of
from rescore.pipeline.correction.rules import plain
from scripts.kaldi_tools import RESCORE, quoted

HALVED = ("wsj", "swbd", "cv")
Records = list[dict[str, Any]]


def _records(data: Path, name: str) -> Records:
    return json.loads(gzip.decompress(files_of(data, name)[0].read_bytes()))


def _saved(records: Records, path: Path) -> Path:
    path.write_text(json.dumps(records))
    return path


def _first_only(records: Records) -> Records:
    return [{"input": each["input"][:1], "output": each["output"]} for each in records]


def _misheard(said: str, heard: str) -> int:
    """The errors that are left if spaces, hyphens and other signs do not count."""
    reference, words = plain(said.split()), plain(heard.split())
    steps = Levenshtein.opcodes(reference, words).as_matching_blocks()
    starts = [(0, 0), *((a + size, b + size) for a, b, size in steps)]
    runs = ((reference[a:c], words[b:d]) for (a, b), (c, d, _) in zip(starts, steps, strict=False))
    return sum(max(len(x), len(y)) for x, y in runs if letters_of(x) != letters_of(y))


def _new_config(folder: Path) -> Path:
    """`learn` would add to an old one."""
    return Path(tempfile.mkdtemp(dir=folder), "learn.toml")


def _change(after: float, before: float) -> float:
    return 100 * (after / before - 1)


def atis(data: Path, names: tuple[str, ...], folder: Path) -> None:
    """The times are of whole commands, on every core."""
    train, test = _records(data, "atis-train"), _records(data, "atis")
    said = [each["output"] for each in test]
    ways = {
        "all": (train, test),
        "400": (train[:400], test),
        "first": (_first_only(train), _first_only(test)),
    }
    before = sum(map(_misheard, said, (each["input"][0] for each in test)))
    print(f"The first pass has {before} errors that are not of spacing or signs.\n")
    print_header(["From", "Errors", "WER", "Change, %", "Not spacing", "learn, s", "tune, s"])
    for name in names or ways:
        dev, lists = (_saved(x, folder / y) for x, y in zip(ways[name], "ab", strict=True))
        config, flags = _new_config(folder), f"{quoted([dev])} --ref {quoted([dev])}"
        learning, tuning = (
            run(f"{RESCORE} {x} {flags} -o {x}.toml", config.parent).seconds
            for x in ("learn", "tune")
        )
        result = rescore.run(lists, ref=lists, config=config)
        misheard = sum(map(_misheard, said, result.transcripts.values()))
        change = _change(result.errors, result.first_pass.errors)
        print_row(name, result.errors, result.wer, change, misheard, learning, tuning)


def _learned_from(dev: Records, test: Records, folder: Path) -> tuple[str, int, int]:
    lists, others = _saved(dev, folder / "a"), _saved(test, folder / "b")
    parts = rescore.learn(lists, ref=lists, output=(config := _new_config(folder))).parts
    result = rescore.run(others, ref=others, config=config)
    kept = ", ".join(name for name, part in parts.items() if part["is_kept"])
    return kept or "none", result.first_pass.errors, result.errors


def halves(data: Path, names: tuple[str, ...], folder: Path) -> None:
    print_header(["Set", "From half", "Parts kept", "First pass", "Errors", "Change, %"])
    for name in names or HALVED:
        records = _records(data, name)
        parts = records[: len(records) // 2], records[len(records) // 2 :]
        for half in (0, 1):
            kept, before, after = _learned_from(parts[half], parts[1 - half], folder)
            print_row(name, half + 1, kept, before, after, _change(after, before))


def few(data: Path, names: tuple[str, ...], folder: Path) -> None:
    """From a set's first utterances, for the last 400 of every set. Each cell has the errors."""
    tests = {x: _saved(_records(data, x)[-400:], folder / x) for x in ("atis", *HALVED)}

    def errors(config: Path | None) -> list[int]:
        return [rescore.run(x, ref=x, config=config).errors for x in tests.values()]

    print_header(["Learned from", "Utterances", *tests])
    print_row("Nothing", 0, *errors(None))
    for name in names or tests:
        for count in (5, 49):
            lists = _saved(_records(data, name)[:count], folder / "first")
            rescore.learn(lists, ref=lists, output=(config := _new_config(folder)))
            print_row(name, count, *errors(config))


def books(data: Path, _: tuple[str, ...], folder: Path) -> None:
    (dev, said), (test, truth) = (files_of(data, f"nbest/{x}_clean") for x in ("dev", "test"))
    results = {}
    for name, command in {"tune": rescore.tune, "learn": rescore.learn}.items():
        command(dev, ref=said, output=folder / f"{name}.toml")
        results[name] = rescore.run(test, ref=truth, config=folder / f"{name}.toml")
    print_header(["Command", "Errors", "WER", "p, against tune"])
    for name, result in results.items():
        paired = rescore.wer(truth, result.transcripts, against=results["tune"].transcripts).paired
        print_row(name, result.errors, result.wer, f"{paired.p_value:.3f}")


_PARTS = {each.__name__: each for each in (atis, halves, few, books)}


@click.command()
@click.argument("part", type=click.Choice(list(_PARTS)))
@click.argument("data", type=EXISTING)
@click.option("--only", multiple=True)
def main(part: str, data: Path, only: tuple[str, ...]) -> None:
    reuse_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        _PARTS[part](data, only, Path(folder))


if __name__ == "__main__":
    main()
