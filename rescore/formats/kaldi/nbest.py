"""The folders of Kaldi's n-best scripts: a table for each field, keyed `utterance-rank`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from rescore.formats.fields import Table, keyed_lines, natural_order, parse_score, same_ids, unique
from rescore.formats.format import Format, Holds, ReadOptions, WriteOptions
from rescore.formats.kaldi import archive
from rescore.formats.kaldi.arcs import KALDI_WEIGHTS, UnusableError, spell
from rescore.formats.kaldi.symbols import Symbols
from rescore.lattice.lattice import FINAL, Alignment, Lattice
from rescore.lattice.nbest import Hypothesis, from_nbest
from rescore.lattice.paths import best_paths
from rescore.lattice.utterance import Utterance
from rescore.utils.arrays import Ints, ranges
from rescore.utils.errors import InputError, quote
from rescore.utils.writing import atomic_folder, write_text

_RANKED = re.compile(r"(.+)-([0-9]+)")
_TABLES = ("words_text", "words", "acwt", "lmwt.withlm", "lmwt.nolm", "lmwt.lmonly", "ali")


def job_folders(folder: Path) -> list[Path]:
    """The folders that hold the tables: this one, or each `archives.N` in it."""
    if (folder / "acwt").is_file():
        return [folder]
    return sorted(
        (each.parent for each in folder.glob("archives.*/acwt")),
        key=lambda job: natural_order(job.name),
    )


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """A list for each utterance, from the tables of every job."""
    if not (jobs := job_folders(path)):
        raise InputError("expected the file acwt, or folders archives.N, in here", path)
    for job in jobs:
        yield from _Job(job, options).utterances()


class _Job:
    def __init__(self, folder: Path, options: ReadOptions) -> None:
        self._folder, self._symbols = folder, options.symbols
        present = [name for name in _TABLES if (folder / name).exists()]
        self._tables: dict[str, Table[str]] = {
            name: unique(keyed_lines(folder / name), folder / name) for name in present
        }
        for name, table in self._tables.items():
            same_ids(self._tables["acwt"], folder / "acwt", table, folder / name)
        if "words_text" not in present and not ("words" in present and self._symbols):
            raise InputError(
                "expected words_text in here; or words, and --words to spell them", folder
            )
        self._is_apart = "lmwt.nolm" in present and (
            "lmwt.withlm" in present or "lmwt.lmonly" in present
        )
        if not self._is_apart and "lmwt.withlm" not in present:
            raise InputError("expected lmwt.withlm in here; or lmwt.nolm and lmwt.lmonly", folder)

    def utterances(self) -> Iterator[Utterance]:
        lists: dict[str, list[str]] = defaultdict(list)
        for key, (line, _) in self._tables["acwt"].items():
            if not (ranked := _RANKED.fullmatch(key)):
                raise InputError(
                    f"{quote(key)} does not end in a rank, such as -1", self._folder / "acwt", line
                )
            lists[ranked[1]].append(key)
        for name, keys in lists.items():
            keys.sort(key=natural_order)
            lattice = from_nbest([self._hypothesis(key) for key in keys], KALDI_WEIGHTS)
            if "ali" in self._tables:
                lattice = _with_alignments(lattice, [self._integers("ali", key) for key in keys])
            yield Utterance(name, lattice, self._folder, holds_old_lm=not self._is_apart)

    def _hypothesis(self, key: str) -> Hypothesis:
        words, acoustic = self._words(key), self._score("acwt", key)
        if not self._is_apart:
            return Hypothesis(words, acoustic, graph=self._score("lmwt.withlm", key))
        graph = self._score("lmwt.nolm", key)
        if "lmwt.lmonly" in self._tables:
            return Hypothesis(words, acoustic, self._score("lmwt.lmonly", key), graph)
        return Hypothesis(words, acoustic, self._score("lmwt.withlm", key) - graph, graph)

    def _words(self, key: str) -> list[str]:
        if "words_text" in self._tables:
            return self._tables["words_text"][key][1].split()
        try:
            return [
                word
                for label in self._integers("words", key)
                if (word := spell(label, self._symbols))
            ]
        except UnusableError as error:
            raise InputError(
                str(error), self._folder / "words", self._tables["words"][key][0]
            ) from error

    def _score(self, name: str, key: str) -> float:
        line, cost = self._tables[name][key]
        return -parse_score(cost, self._folder / name, line)

    def _integers(self, name: str, key: str) -> list[int]:
        line, text = self._tables[name][key]
        if not all(field.isdecimal() and len(field) < 10 for field in text.split()):
            raise InputError("expected a key and whole numbers", self._folder / name, line)
        return list(map(int, text.split()))


def _with_alignments(lattice: Lattice, alignments: list[list[int]]) -> Lattice:
    length = np.zeros(len(lattice), np.int64)
    length[lattice.word == FINAL] = [len(each) for each in alignments]
    ids = np.array([frame for each in alignments for frame in each], np.int32)
    return replace(lattice, alignment=Alignment(ids, np.cumsum(length) - length, length))


def check(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Raises what writing would for the words' ids, if there is a symbol table."""
    if options.symbols:
        archive.check(utterances, path, options)


def write(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Writes a folder with a table for each field that all the hypotheses have."""
    symbols = options.symbols or (Symbols() if options.write_words else None)
    tables: dict[str, list[str]] = defaultdict(list)
    for utterance in utterances:
        labels = (
            symbols.arc_labels(utterance, may_add=bool(options.write_words)) if symbols else None
        )
        for rank, arcs in enumerate(best_paths(utterance.lattice), 1):
            for name, values in _fields(utterance, arcs, labels).items():
                tables[name].append(" ".join([f"{utterance.id}-{rank}", *map(str, values)]) + "\n")
    with atomic_folder(path) as folder:
        for name, lines in tables.items():
            if len(lines) == len(tables["acwt"]):
                with write_text(folder / name) as file:
                    file.writelines(lines)
        if symbols and options.write_words:
            symbols.write(options.write_words)


def _fields(utterance: Utterance, arcs: Ints, labels: Ints | None) -> dict[str, Iterable[object]]:
    lattice = utterance.lattice
    acoustic, lm, graph = (
        0.0 - float(field[arcs].sum()) for field in (lattice.first_pass, lattice.lm, lattice.graph)
    )
    costs = {"acwt": acoustic, "lmwt.withlm": lm + graph}
    if not utterance.holds_old_lm:
        costs |= {"lmwt.nolm": graph, "lmwt.lmonly": lm}
    fields: dict[str, Iterable[object]] = {name: [round(cost, 6)] for name, cost in costs.items()}
    fields["words_text"] = lattice.spell(arcs)
    if labels is not None:
        fields["words"] = labels[arcs][labels[arcs] > 0].tolist()
    if alignment := lattice.alignment:
        fields["ali"] = alignment.ids[
            ranges(alignment.start[arcs], alignment.length[arcs])
        ].tolist()
    elif not fields["words_text"]:
        fields["ali"] = []  # an empty lattice among aligned ones
    return fields


FORMAT = Format(
    Holds.LIST,
    read,
    write,
    recognises_folder=job_folders,
    writes_folder=lambda _: True,
    check=check,
    assumed_weights=KALDI_WEIGHTS,
)
