"""Recognisers combined, against the best of them and SCTK's `rover`, which must be on the PATH.

WORK keeps each recogniser's rescored utterances, so that several combinations can share them.
"""

import gzip
import itertools
import json
import logging
import pickle
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import click
import numpy as np

import rescore
from benchmarks.measure import EXISTING, print_header, print_row
from rescore.api.command import built
from rescore.api.files import Input
from rescore.api.options.speech import RunOptions
from rescore.batch.blocks import spoken_order
from rescore.config.file import read_config
from rescore.formats.collection import Collection
from rescore.formats.output import Output
from rescore.lattice.nbest import from_nbest
from rescore.lattice.paths import best_words
from rescore.lattice.utterance import Utterance
from rescore.pipeline.combination.combiner import Combiner, entries_of, matched
from rescore.pipeline.combination.network import Network, network_of
from rescore.pipeline.combination.voting import CONSTANTS, Constants
from rescore.pipeline.pipeline import Pipeline, Wanted
from rescore.utils import bundled
from rescore.utils.spool import Spool

_COMBINATIONS = (
    ("PocketSphinx", "ESPnet", "wav2vec2"),
    ("PocketSphinx", "ESPnet", "babble"),
    ("HyPoradise", "ESPnet", "wav2vec2"),
    ("ESPnet", "wav2vec2"),
    ("PocketSphinx", "babble"),
)
_ROVERS = [
    ("meth1", 1.0, 0.0),
    *itertools.product(("avgconf", "maxconf"), (0.0, 0.3, 0.6), (0.5, 0.7, 0.9)),
]
_SECONDS = 10.0  # ESPnet has no word times, and `rover` aligns by the words alone

Texts = dict[str, str]


def _texts(path: Path) -> Texts:
    return dict(line.split(" ", 1) for line in path.read_text().splitlines())


@cache
def _pipeline() -> Pipeline:
    return Pipeline.load(read_config(bundled.CONFIG), None, Wanted.LIKELY_PATHS)


class _Speech:
    """The utterances that wav2vec2 decoded, of the development or the test speakers."""

    def __init__(self, data: Path, work: Path, split: str) -> None:
        self.data, self.work, self.split = data, work, split
        self.said = _texts(data / f"ctc/clean-{split}.ref.txt")
        large = data / f"pocketsphinx-large/{split}.ref.txt"
        self.lattices = f"pocketsphinx{'-large' * large.exists()}/{split}"

    def _read(self, system: str) -> list[Utterance]:
        data, source = self.data, list[object]()
        if system == "HyPoradise":  # its lists have no ids, but they do have the references
            ids = {text.lower(): key for key, text in self.said.items()}
            lists = json.loads(gzip.decompress((data / "hyporadise/ls_clean.json.gz").read_bytes()))
            found = {ids.get(each["output"]): each["input"] for each in lists}
            source += ({"id": key, "hypotheses": x} for key, x in found.items() if key)
        elif system == "PocketSphinx":
            source += (x for key in self.said for x in (data / self.lattices).glob(f"{key}.*"))
        else:
            names = {"ESPnet": "nbest/test_clean", "babble": f"ctc/babble-{self.split}"}
            source.append(data / names.get(system, f"ctc/clean-{self.split}"))
        with built(RunOptions, {"inputs": source, "tokens": data / "ctc/vocab.json"}) as options:
            return [x for x in Input(options.inputs, options).collect() if x.id in self.said]

    def networks(self, system: str) -> dict[str, Network]:
        name = self.lattices if system == "PocketSphinx" else f"{system}/{self.split}"
        if not (path := self.work / name.replace("/", "-")).exists():
            jobs, pipeline = spoken_order(Collection(self._read(system)), context=True), _pipeline()
            found = {x.utterance.id: network_of(x, pipeline.config) for x in pipeline.rescore(jobs)}
            path.write_bytes(pickle.dumps(found))
        networks: dict[str, Network] = pickle.loads(path.read_bytes())
        return networks

    def combiner(self, systems: Sequence[str], constants: Constants = CONSTANTS) -> Combiner:
        """As `rescore combine --only-present` makes it."""
        found, spools = list(map(self.networks, systems)), []
        ids = [key for key in self.said if all(key in each for each in found)]
        for networks in found:
            spools.append(spool := Spool[Network | None]())
            for at, key in enumerate(ids):
                spool[at] = [replace(slot, index=at) for slot in networks[key]]
        inputs = [Collection(Utterance(key, from_nbest([])) for key in ids)] * len(systems)
        return Combiner(inputs, spools, matched(list(map(entries_of, inputs))), constants)

    def errors(self, texts: Texts) -> int:
        return rescore.wer(self.said, texts, only_present=True).errors

    def rescored(self, utterances: Iterable[Utterance]) -> Texts:
        Output(str(path := self.work / "combined.slf"), "slf").write(utterances)
        return rescore.run(path).transcripts

    def rover(self, systems: Sequence[str], ids: list[str], *method: object) -> Texts:
        """It gets the rescored transcripts and their confidences, the best recogniser's first."""
        command = ["rover", "-o", "rover.ctm", "-f", "0"]
        command += (str(x) for pair in zip(("-m", "-a", "-c"), method, strict=True) for x in pair)
        for number, networks in enumerate(map(self.networks, systems)):
            lines = [
                f"{key} 1 {at * step:.3f} {step:.3f} {slot.best} {1 - slot.doubt:.3f}\n"
                for key in sorted(ids)
                if (words := [slot for slot in networks[key] if slot.best])
                and (step := _SECONDS / len(words))
                for at, slot in enumerate(words)
            ]
            (self.work / f"{number}.ctm").write_text("".join(lines))
            command += "-h", f"{number}.ctm", "ctm"
        subprocess.run(command, cwd=self.work, check=True, capture_output=True)
        voted = defaultdict[str, list[str]](list)
        for line in (self.work / "rover.ctm").read_text().splitlines():
            voted[line.split()[0]].append(line.split()[4])
        return {key: " ".join(voted[key]) for key in ids}


def _best(utterances: Iterable[Utterance]) -> Texts:
    return {each.id: " ".join(best_words(each.lattice)) for each in utterances}


def _each(combiner: Combiner) -> list[Texts]:
    ids = list(_best(combiner.utterances()))
    return [
        {key: " ".join(x.tokens(number)) for key, x in zip(ids, combiner, strict=True)}
        for number in range(len(combiner.vote().rates))
    ]


@click.group(help=__doc__)
def main() -> None:
    logging.disable(logging.WARNING)


@main.command()
@click.argument("data", type=EXISTING)
@click.argument("work", type=EXISTING)
def sets(data: Path, work: Path) -> None:
    """Errors on the test speakers. `rover`'s method and order are tuned on the others."""
    dev, test = _Speech(data, work, "dev"), _Speech(data, work, "test")
    columns = "Words", "Each, rescored", "`rover`, by votes", "`rover`, tuned", "Combined"
    print_header(["Recognisers", *columns, "And rescored", "p, to the best", "p, to `rover`"])
    for systems in _COMBINATIONS:
        known, combiner = _each(dev.combiner(systems)), test.combiner(systems)
        ranked = [x for _, x in sorted(zip(map(dev.errors, known), systems, strict=True))]
        method = min(_ROVERS, key=lambda x: dev.errors(dev.rover(ranked, list(known[0]), *x)))
        each = _each(combiner)
        rovers = [test.rover(ranked, list(each[0]), *x) for x in (_ROVERS[0], method)]
        ours = _best(combiner.utterances()), test.rescored(combiner.utterances())
        tests = [
            rescore.wer(test.said, ours[1], against=min(x, key=test.errors), only_present=True)
            for x in (each, rovers)
        ]
        print_row(
            ", ".join(systems),
            f"{tests[0].words:,}",
            ", ".join(f"{test.errors(texts):,}" for texts in each),
            *map(test.errors, (*rovers, *ours)),
            *(f"{x.paired.p_value:.3f}" for x in tests),
        )


@main.command()
@click.argument("data", type=EXISTING)
@click.argument("work", type=EXISTING)
@click.argument("names", nargs=-1, type=click.Choice(Constants._fields))
def constants(data: Path, work: Path, names: tuple[str, ...]) -> None:
    """Errors on the development speakers, with each constant of the vote halved and doubled."""
    dev = _Speech(data, work, "dev")
    changes = [{x: getattr(CONSTANTS, x) * y} for x in names or Constants._fields for y in (0.5, 2)]
    print_header(["Change", *map(", ".join, _COMBINATIONS), "Geometric mean"])
    for change in ({}, *changes):
        tried = CONSTANTS._replace(**change)
        errors = [dev.errors(_best(dev.combiner(x, tried).utterances())) for x in _COMBINATIONS]
        print_row(change or "none", *errors, float(np.exp(np.log(errors).mean())))


if __name__ == "__main__":
    main()
