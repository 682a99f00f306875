"""Transcripts to compare: Kaldi's `text`, NIST's formats, or sentences without ids."""

import itertools
import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from rescore.formats import ids, nist
from rescore.formats.fields import keyed_lines, unique
from rescore.formats.format import (
    NUMBER,
    Format,
    Holds,
    ReadOptions,
    Sample,
    WriteOptions,
    read_head,
)
from rescore.lattice.nbest import Hypothesis, from_nbest
from rescore.lattice.paths import best_words
from rescore.lattice.utterance import Utterance
from rescore.text.reference import Reference
from rescore.utils.errors import InputError, name_some
from rescore.utils.reading import read_lines, rereadable
from rescore.utils.writing import write_text

logger = logging.getLogger(__name__)

LINE = "line "  # starts the id of a sentence without one. No file's id has a space.
# A time must show a point, because spoken digits are numbers too.
_TIMES = rf"(?=(?:\S+\s+)?\S*\.){NUMBER}\s+{NUMBER}"
_CTM = rf"\S+\s+\S+\s+{_TIMES}\s+\S+(?:\s+(?:{NUMBER}|na)(?:\s.*)?)?"


def read_transcripts(
    path: Path, format: str | None = None, names: Collection[str] | None = None
) -> dict[str, Reference]:
    """The transcripts of a file of lines, by id.

    `names` are the ids and recordings that they will be set against, if those are known. They
    settle a file whose lines start with words that might be ids.
    """
    with rereadable(path) as file:
        rows = READERS[format or _detect(file, names)](file)
        return {key: reference for key, (_, reference) in unique(rows, file).items()}


def nist_format(path: Path) -> str | None:
    """`trn`, `stm` or `ctm`, if the file is one of those."""
    sample = Sample(path, read_head(path))
    if sample.suffix in (".trn", ".stm", ".ctm"):
        return sample.suffix[1:]
    if looks_like_ctm(sample):
        return "ctm"
    if looks_like_stm(sample):
        return "stm"
    return "trn" if looks_like_trn(first_lines(path)) else None


def _detect(path: Path, names: Collection[str] | None) -> str:
    if format := nist_format(path):
        return format
    lines, advice = (
        first_lines(path),
        "; if it is not, give --from or --ref-from, with text or lines",
    )
    if content := ids.other_layout(lines):
        raise InputError(f"expected a transcript, but this is like {content}{advice}", path)
    if names and ids.start_with(names, lines, path.name):
        return "text"
    if ids.lacks_ids(lines) or not (names is None or ids.surely_have_ids(lines)):
        return "lines"
    check_ids(path, advice)
    return "text"


def check_ids(path: Path, advice: str = "") -> None:
    """Refuses a file that is likelier something else than `id words`, and warns if in doubt."""
    lines = first_lines(path)
    if content := ids.other_content(lines):
        message = f"expected an id and words on each line, but this is like {content}{advice}"
        raise InputError(message, path)
    words = max(ids.first_words(lines), ids.marked_ids(lines), key=len)
    if 2 * len(words) > len(lines):
        logger.warning(
            "%s: the first word of each line is taken as its id: %s", path, name_some(words, 3)
        )


def looks_like_ctm(sample: Sample) -> bool:
    return sample.mostly(_CTM) and not sample.mostly(ids.RTTM)


def looks_like_stm(sample: Sample) -> bool:
    """Two numbers may be spoken, so a file must also recur, or a channel be a usual one."""
    files = {line.split(maxsplit=1)[0] for line in sample.lines}
    is_timed = sample.mostly(rf"\S+\s+\S+\s+\S+\s+{_TIMES}(?:\s.*)?")
    is_timed = is_timed and not sample.mostly(ids.RTTM)
    return is_timed and (len(files) < len(sample.lines) or sample.mostly(r"\S+\s+[ab\d]\s.*"))


def looks_like_trn(lines: Iterable[str]) -> bool:
    """Most lines decide, so that one bad line is reported and not read as another format."""
    lines = [line for line in lines if line and not line.startswith(";;")]
    ends = [match[1] for line in lines if (match := nist.TRN_ID.search(line))]
    if 2 * len(ends) <= len(lines):
        return False
    # `id words (laughs)` has its ids at the start.
    starts = {line.split(maxsplit=1)[0] for line in lines}
    has_first_ids = len(starts) == len(lines) and all(re.search(r"[\d_]", x) for x in starts)
    has_last_ids = len(set(ends)) == len(lines) and not any(map(str.isalpha, ends))
    return has_last_ids or not has_first_ids


def first_lines(path: Path) -> list[str]:
    """Enough lines that are not blank to tell what a file holds."""
    return list(itertools.islice((line for _, line in read_lines(path) if line), ids.SAMPLE))


def _text_rows(path: Path) -> Iterator[nist.Row]:
    return ((n, key, Reference(tuple(text.split()))) for n, key, text in keyed_lines(path))


def _line_rows(path: Path) -> Iterator[nist.Row]:
    return ((n, f"{LINE}{n}", Reference(tuple(line.split()))) for n, line in read_lines(path))


READERS: dict[str, Callable[[Path], Iterator[nist.Row]]] = {
    "text": _text_rows,
    "lines": _line_rows,
    "trn": nist.trn_rows,
    "stm": nist.stm_rows,
    "ctm": nist.ctm_rows,
}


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
