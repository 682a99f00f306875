"""NIST's `trn`: words, then an id in parentheses."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from rescore.formats.format import Format, Holds, ReadOptions, Sample, WriteOptions
from rescore.formats.nist import trn_rows
from rescore.formats.transcripts import looks_like_trn
from rescore.lattice.nbest import Hypothesis, from_nbest
from rescore.lattice.paths import best_words
from rescore.lattice.utterance import Utterance
from rescore.utils.writing import write_text


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    for line, key, reference in trn_rows(path):
        yield Utterance(key, from_nbest([Hypothesis(reference.tokens())]), path, line)


def check(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    for utterance in utterances:
        if {"(", ")"} & set(utterance.id):
            raise utterance.error("trn cannot hold an id with parentheses")


def write(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    with write_text(path) as file:
        for utterance in utterances:
            text = utterance.text_of(best_words(utterance.lattice))
            print(f"{text} ({utterance.id})".lstrip(), file=file)


def recognises(sample: Sample) -> bool:
    return sample.is_named(".trn") or looks_like_trn(sample.lines)


FORMAT = Format(Holds.PATH, read, write, recognises, check=check)
