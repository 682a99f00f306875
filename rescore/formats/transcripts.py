"""Transcripts to compare: Kaldi's `text`, NIST's formats, or sentences without ids."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from rescore.formats import ids, nist
from rescore.formats.fields import keyed_lines, unique
from rescore.formats.format import (
    Format,
    Holds,
    ReadOptions,
    WriteOptions,
)
from rescore.formats.transcription import texts_by_tokens
from rescore.lattice.nbest import Hypothesis, from_nbest
from rescore.lattice.paths import best_words
from rescore.lattice.utterance import Utterance
from rescore.text.reference import Reference
from rescore.utils.errors import InputError, name_some
from rescore.utils.reading import read_lines, rereadable
from rescore.utils.writing import write_text

logger = logging.getLogger(__name__)

LINE = "line "  # starts the id of a sentence without one. No file's id has a space.
_Reader = Callable[[Path], Iterator[nist.Row]]


def read_transcripts(
    path: Path, format: str | None = None, names: Collection[str] | None = None
) -> dict[str, Reference]:
    """The transcripts of a file of lines, by id.

    `names` are the ids and recordings that they will be set against, if those are known. They
    settle a file whose lines start with words that might be ids.
    """
    with rereadable(path) as file:
        rows = (READERS[format] if format else _reader_for(file, names))(file)
        return {key: reference for key, (_, reference) in unique(rows, file).items()}


def _reader_for(path: Path, names: Collection[str] | None) -> _Reader:
    if format := nist.nist_format(path):
        return READERS[format]
    lines = ids.first_lines(path)
    advice = "; if it is not, give --from or --ref-from, with text or lines"
    if ids.is_dialogue(lines, names or ()):
        return _dialogue_rows
    if content := ids.other_suffix(path) or ids.other_layout(ids.with_plain_ids(lines, names)):
        raise InputError(f"expected a transcript, but this is like {content}{advice}", path)
    if names and ids.start_with(names, lines, path.name):
        return _text_rows
    if ids.lacks_ids(lines) or not (names is None or ids.surely_have_ids(lines)):
        return _line_rows
    check_ids(path, advice)
    return _text_rows


def check_ids(path: Path, advice: str = "") -> None:
    """Refuses a file that is likelier something else than `id words`, and warns if in doubt."""
    lines = ids.first_lines(path)
    if content := ids.other_suffix(path) or ids.other_content(lines):
        message = f"expected an id and words on each line, but this is like {content}{advice}"
        raise InputError(message, path)
    words = max(ids.first_words(lines), ids.marked_ids(lines), key=len)
    if 2 * len(words) > len(lines):
        logger.warning(
            "%s: the first word of each line is taken as its id: %s", path, name_some(words, 3)
        )


def _text_rows(path: Path) -> Iterator[nist.Row]:
    return ((n, key, Reference(tuple(text.split()))) for n, key, text in keyed_lines(path))


def _line_rows(path: Path) -> Iterator[nist.Row]:
    return ((n, f"{LINE}{n}", Reference(tuple(line.split()))) for n, line in read_lines(path))


def _dialogue_rows(path: Path) -> Iterator[nist.Row]:
    """Sentences, without the speakers' names that come before them."""
    speakers: dict[str, None] = {}
    for number, line in read_lines(path):
        if label := ids.SPEAKER.match(line):
            speakers[label[1]], line = None, line[label.end() :]
        yield number, f"{LINE}{number}", Reference(tuple(line.split()))
    logger.info("%s: leaving out the speakers' names: %s", path, name_some(list(speakers), 3))


READERS: dict[str, _Reader] = {
    "text": _text_rows,
    "lines": _line_rows,
    "trn": nist.trn_rows,
    "stm": nist.stm_rows,
    "ctm": nist.ctm_rows,
}


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """Reads Kaldi's `text`: an id and a transcript on each line."""
    if not options.format:
        check_ids(path, "; if it is not, give --from text")
    for line, key, text in keyed_lines(path):
        lattice = from_nbest([Hypothesis(text.split())])
        yield Utterance(key, lattice, path, line, texts=texts_by_tokens([text]))


def write(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Writes Kaldi's `text`: each utterance's id and best path."""
    with write_text(path) as file:
        for utterance in utterances:
            text = utterance.text_of(best_words(utterance.lattice))
            print(f"{utterance.id} {text}".rstrip(), file=file)


FORMAT = Format(Holds.PATH, read, write, lambda sample: not sample.is_json)
