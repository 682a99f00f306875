"""Decoding CTC emissions: errors and speed beside pyctcdecode and flashlight, lists, and an hour.

DATA has `vocab.json`, and for each of `clean` and `babble` a `-dev` and a `-test` folder with its
`.ref.txt`. Weights are tuned on the dev sets. Times are CPU seconds on one thread.
"""

import json
import random
import resource
import statistics
import string
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
from rapidfuzz.distance import Levenshtein
from xopen import xopen

import rescore
from benchmarks.measure import EXISTING, print_header, print_row, run
from rescore.batch.blocks import spoken_order
from rescore.formats.collection import Collection
from rescore.formats.ctc.emissions import CtcUtterance
from rescore.formats.ctc.tokens import read_tokens
from rescore.pipeline.pipeline import Wanted

KINDS = ("clean", "babble")
# The best of a grid on each dev set; `ctc_peers.py` names the numbers.
PEERS = {
    "pyctcdecode": {"clean": "0.5,0.5,-2,100", "babble": "0.9,0.5,-10,100"},
    "flashlight": {"clean": "1,-3,15,20", "babble": "2,-2,10,20"},
}
COMMON_WORDS, DISTRACTORS = 5000, 1000
CYRILLIC = "АБВГДЕЖЗИЙКЛМНОПРСТУФХЦЧШЩ"


class Sets:
    def __init__(self, data: Path, folder: Path) -> None:
        self.data, self.folder, self.tokens = data, folder, data / "vocab.json"

    def references(self, name: str) -> dict[str, list[str]]:
        lines = (self.data / f"{name}.ref.txt").read_text().splitlines()
        return {key: words for key, *words in map(str.split, lines)}

    def errors(self, name: str, texts: dict[str, str]) -> int:
        said = self.references(name)
        return sum(Levenshtein.distance(said[key], texts[key].upper().split()) for key in said)

    def tuned(self, kind: str, **flags: object) -> Path:
        dev, config = self.data / f"{kind}-dev", self.folder / f"{kind}.toml"
        rescore.tune(dev, tokens=self.tokens, ref=f"{dev}.ref.txt", output=config, jobs=1, **flags)
        return config

    def texts(self, name: str, **flags: object) -> dict[str, str]:
        return rescore.run(self.data / name, tokens=self.tokens, jobs=1, **flags).transcripts

    def test_errors(self, kind: str, **flags: object) -> int:
        return self.errors(f"{kind}-test", self.texts(f"{kind}-test", **flags))


@click.group()
@click.argument("data", type=EXISTING)
@click.pass_context
def main(context: click.Context, data: Path) -> None:
    context.obj = Sets(data, Path(context.with_resource(tempfile.TemporaryDirectory())))


@main.command()
@click.argument("kn5", type=EXISTING)
@click.argument("python")
@click.option("--kind", "kinds", type=click.Choice(KINDS), multiple=True, default=KINDS)
@click.option("--repeats", default=3)
@click.pass_obj
def peers(sets: Sets, kn5: Path, python: str, kinds: tuple[str, ...], repeats: int) -> None:
    """KN5 is a `.bin`, and PYTHON is that of the peers' environment.

    The decoders take turns, and the medians are shown. In each turn one loads its model afresh,
    warms up on other speakers' clean speech, and then sees the test set once. Times run from
    matrices in memory to texts.
    """
    print_header(["Set", "Decoder", "Errors", "Seconds", "Times ours"])
    for kind in kinds:
        name, config = f"{kind}-test", sets.tuned(kind, lm=kn5)
        folders, turns = (sets.data / "clean-dev", sets.data / name), defaultdict(list)
        for _ in range(repeats):
            turns["rescore"].append(_decoded(sets, folders, config))
            for peer, weights in PEERS.items():
                script = python, Path(__file__).with_name("ctc_peers.py"), peer
                command = *script, kn5, sets.tokens, *folders, weights[kind]
                theirs = json.loads(subprocess.check_output(command))
                turns[peer].append((theirs["seconds"], theirs["texts"]))
        seconds = {x: statistics.median(each for each, _ in runs) for x, runs in turns.items()}
        for decoder, [(_, texts), *_] in turns.items():
            own = seconds[decoder]
            print_row(name, decoder, sets.errors(name, texts), own, own / seconds["rescore"])


def _decoded(sets: Sets, folders: Sequence[Path], config: Path) -> tuple[float, dict[str, str]]:
    """What `run` does between reading and writing, on each folder. Only the last one counts."""
    loaded, tokens = rescore.Rescorer.load(config)._pipeline, read_tokens(sets.tokens)
    pipeline = loaded.reweighted(loaded.config, Wanted.BEST_PATH)
    for folder in folders:
        some = [(x.stem, np.load(x).astype(np.float32)) for x in folder.glob("*.npy")]
        began = time.process_time()
        read = (CtcUtterance.of(key, rescore.Emissions(x, tokens).frames) for key, x in some)
        results = pipeline.rescore(spoken_order(Collection(read), context=True))
        texts = {x.utterance.id: " ".join(x.lattice.spell(x.best_path)) for x in results}
    return time.process_time() - began, texts


@main.command()
@click.option("--kind", type=click.Choice(KINDS), default="babble")
@click.argument("models", nargs=-1, type=EXISTING)
@click.pass_obj
def tuned(sets: Sets, kind: str, models: tuple[Path, ...]) -> None:
    """Errors with these models, or else the bundled ones."""
    print_header(["Set", "Tuned", "With --mbr", "With --mbr --dynamic"])
    config = sets.tuned(kind, lm=models)
    more = ({}, {"mbr": True}, {"mbr": True, "dynamic": True})
    print_row(f"{kind}-test", *(sets.test_errors(kind, config=config, **x) for x in more))


@main.command()
@click.pass_obj
def untuned(sets: Sets) -> None:
    """Errors with the bundled models, and no flags."""
    print_header(["Set", "Greedy", "Untuned"])
    for name in (f"{kind}-{part}" for kind in KINDS for part in ("dev", "test")):
        greedy = rescore.convert(sets.data / name, tokens=sets.tokens).transcripts
        print_row(name, sets.errors(name, greedy), sets.errors(name, sets.texts(name)))


@main.command()
@click.argument("text", type=EXISTING)
@click.argument("models", nargs=-1, type=EXISTING)
@click.pass_obj
def boost(sets: Sets, text: Path, models: tuple[Path, ...]) -> None:
    """Errors with lists of rare words, untuned, with these models or else the bundled ones.

    A word is rare if it is not among the 5,000 commonest in TEXT. Distractors are rare too.
    """
    ranked = _commonest_first(text)
    print_header(["Set", "List", "Errors on listed words", "Other errors", "Recall", "False"])
    for name in (f"{kind}-test" for kind in KINDS):
        said = sets.references(name)
        rare, others = _rare_words(said, ranked)
        lists = {"none": set[str](), "unrelated": set(others[-DISTRACTORS:])}
        lists |= {f"{x:,} distractors": rare | set(others[:x]) for x in (DISTRACTORS, 10_000)}
        for label, listed in lists.items():
            texts = sets.texts(name, lm=models, boost=sorted(listed) or None)
            print_row(name, label, *_by_list(said, texts, listed | rare))


@main.command()
@click.argument("text", type=EXISTING)
@click.argument("models", nargs=-1, type=EXISTING)
@click.pass_obj
def long_list(sets: Sets, text: Path, models: tuple[Path, ...]) -> None:
    """The time of the whole command with 20,000 phrases of one to three rare words of TEXT."""
    rare, others = _rare_words(sets.references("clean-test"), _commonest_first(text))
    chance = random.Random(0)
    while len(rare) < 20_000:
        rare.add(" ".join(chance.sample(others, chance.randint(1, 3))))
    (sets.folder / "list.txt").write_text("\n".join(sorted(rare)))
    command = f"{sys.executable} -m rescore run --jobs 1 --tokens {sets.tokens} -o out.txt"
    command += "".join(f" --lm {x}" for x in models)
    print_header(["Set", "Seconds with no list", "With the list", "Ratio"])
    for name in (f"{kind}-test" for kind in KINDS):
        times = [_seconds_of_children()]
        for flags in ("", "--boost list.txt"):
            run(f"{command} {sets.data / name} {flags}", sets.folder, one_core=True)
            times.append(_seconds_of_children())
        without, listed = np.diff(times).tolist()
        print_row(name, without, listed, listed / without)


@main.command()
@click.pass_obj
def foreign(sets: Sets) -> None:
    """Errors with no flags, where the tokens and the references have other letters."""
    latin, names = string.ascii_uppercase, read_tokens(sets.tokens).names
    shuffled = "".join(random.Random(0).sample(latin, len(latin)))
    rescorer = rescore.Rescorer.load()
    print_header(["Set", "Letters", "Greedy", "Untuned"])
    for name in (f"{kind}-test" for kind in KINDS):
        matrices = {x.stem: np.load(x) for x in (sets.data / name).glob("*.npy")}
        greedy = rescore.convert(sets.data / name, tokens=sets.tokens).transcripts
        for label, letters in (("Cyrillic", CYRILLIC), ("shuffled", shuffled)):
            there, back = str.maketrans(latin, letters), str.maketrans(letters, latin)
            tokens = [x.translate(there) if len(x) == 1 else x for x in names]
            batch = rescorer.rescore_batch(rescore.Emissions(x, tokens) for x in matrices.values())
            texts = {key: x[0].text.translate(back) for key, x in zip(matrices, batch, strict=True)}
            print_row(name, label, sets.errors(name, greedy), sets.errors(name, texts))


def _commonest_first(text: Path) -> list[str]:
    with xopen(text) as file:
        return [word for word, _ in Counter(file.read().split()).most_common()]


def _rare_words(said: dict[str, list[str]], ranked: list[str]) -> tuple[set[str], list[str]]:
    """Those of the references, and the others in a random order."""
    rare = {word for words in said.values() for word in words} - set(ranked[:COMMON_WORDS])
    others = [word for word in ranked[COMMON_WORDS:] if word not in rare]
    random.Random(0).shuffle(others)
    return rare, others


def _by_list(said: dict[str, list[str]], texts: dict[str, str], listed: set[str]) -> list[object]:
    """Errors on listed words and on others, as by Le et al. (2021); recall; and false alarms."""
    counts = Counter[str]()
    for key, words in said.items():
        heard = texts[key].split()
        counts["said"] += sum(word in listed for word in words)
        for edit, ours, theirs in Levenshtein.editops(words, heard):
            is_missed = edit != "insert" and words[ours] in listed
            is_false = edit != "delete" and heard[theirs] in listed
            counts["listed" if is_missed or (is_false and edit == "insert") else "other"] += 1
            counts.update(missed=is_missed, false=is_false)
    recall = f"{1 - counts['missed'] / counts['said']:.1%}"
    return [counts["listed"], counts["other"], recall, counts["false"]]


@main.command()
@click.option("--kind", type=click.Choice(KINDS), default="babble")
@click.option("--lattices", "as_lattices", is_flag=True, help="Those of the first model.")
@click.argument("models", nargs=-1, type=EXISTING)
@click.pass_obj
def hour(sets: Sets, kind: str, as_lattices: bool, models: tuple[Path, ...]) -> None:
    """A test set three times over, as utterances and as one."""
    said, folder = sets.references(f"{kind}-test"), sets.folder
    pieces = {f"hour-{at}": key for at, key in enumerate(3 * sorted(said))}
    matrices = {new: np.load(sets.data / f"{kind}-test/{key}.npy") for new, key in pieces.items()}
    np.savez(folder / "pieces.npz", **matrices)
    np.save(folder / "hour.npy", np.vstack(list(matrices.values())))
    reference = [word for key in pieces.values() for word in said[key]]
    command = f"{sys.executable} -m rescore run --jobs 1" + "".join(f" --lm {x}" for x in models)
    print_header(["Input", "Errors", "Seconds", "GB"])
    for name in ("pieces.slf", "hour.slf") if as_lattices else ("pieces.npz", "hour.npy"):
        flags = f"--tokens {sets.tokens}"
        if as_lattices:
            [source], flags = folder.glob(name.replace(".slf", ".np?")), ""
            lattices = {"tokens": sets.tokens, "lm": models[:1], "to": "slf", "jobs": 1}
            rescore.run(source, output=folder / name, **lattices)
        began = _seconds_of_children()
        cost = run(f"{command} {name} {flags} -o out.txt", folder, one_core=True)
        lines = (folder / "out.txt").read_text().splitlines()
        errors = Levenshtein.distance(reference, [x for line in lines for x in line.split()[1:]])
        print_row(name, errors, _seconds_of_children() - began, cost.gigabytes)


def _seconds_of_children() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


if __name__ == "__main__":
    main()
