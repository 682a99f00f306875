"""Kaldi's `text`: an id and its words on each line."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from rescore.formats.fields import keyed_lines
from rescore.formats.options import ReadOptions, WriteOptions
from rescore.formats.registry import Format, Holds
from rescore.formats.transcripts import check_ids
from rescore.lattice.nbest import Hypothesis, from_nbest
from rescore.lattice.paths import best_words
from rescore.lattice.utterance import Utterance
from rescore.writing import write_text


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    if not options.format:
        check_ids(path, "; if it is not, give --from text")
    for line, key, text in keyed_lines(path):
        yield Utterance(key, from_nbest([Hypothesis(text.split())]), path, line)


def write(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    with write_text(path) as file:
        for utterance in utterances:
            text = utterance.text_of(best_words(utterance.lattice))
            print(f"{utterance.id} {text}".rstrip(), file=file)


FORMAT = Format(Holds.PATH, read, write, lambda sample: not sample.is_json)
