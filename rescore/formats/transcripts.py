"""Transcripts to compare: Kaldi's `text` or NIST's `trn`."""

import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rescore.errors import InputError, name_some
from rescore.formats.fields import keyed_lines, unique
from rescore.reading import content_suffix, read_lines, rereadable
from rescore.text.reference import Choice, Reference

logger = logging.getLogger(__name__)

# PocketSphinx puts a score after the id.
_TRN_ID = re.compile(r"\(\s*([^\s()]+)(?:\s+-?[0-9]+)?\s*\)$")
_CHOICE = re.compile(r"(\{[^{}/]*/[^{}]*\})")

_SAMPLE = 1000  # lines, to tell what a file holds
_OTHER_CONTENT = {
    r"(?:version|utterance|n|nodes)=\S": "an SLF lattice",
    r"<\?xml|<!doctype|<html|\{\\rtf": "markup",
    r"webvtt|(?:\d+\n)?[\d:.,]+ --> ": "subtitles",
    r"\\data\\": "an ARPA model",
    r"(?:\w*id|utt\w*|key|file\w*|\w*path)[\t ]+(?:\w+\t)*(?:text|transcript\w*|sentence)[\t\n]": (
        "a table; remove its header, and any column but the id and the words"
    ),
}
_CELL = re.compile(r"(?!\d+,\d{3}\b)[^\s,;|]*[,;|]")
_PLAIN_WORD = re.compile(r"\W*([^\W\d_]+)(?:['’][^\W\d_]+)?\W*")
_OPENING_WORD = re.compile(
    "an|and|are|as|at|but|can|did|do|for|he|hello|her|his|how|if|in|is|it|let|my|no|now|oh|ok|okay|"
    "on|our|please|she|so|thank|that|the|then|there|these|they|this|to|we|well|what|when|where|"
    "who|why|yeah|yes|you"
)


def read_transcripts(path: Path) -> dict[str, Reference]:
    with rereadable(path) as file:
        lines = [line for _, line in read_lines(file)]
        if lines and lines[0].startswith('{"'):
            raise InputError("expected text or trn; `rescore convert` makes either from JSON", file)
        rows: Iterable[tuple[int, str, Reference]]
        if content_suffix(path) == ".trn" or looks_like_trn(lines):
            rows = trn_lines(file)
        else:
            check_ids(file)
            rows = ((n, key, Reference(tuple(text.split()))) for n, key, text in keyed_lines(file))
        return {key: reference for key, (_, reference) in unique(rows, file).items()}


def check_ids(path: Path, advice: str = "") -> None:
    """Any text reads as `id words`, so this refuses a file that is likelier something else."""
    filled = (line for _, line in read_lines(path) if line)
    lines = list(itertools.islice(filled, _SAMPLE))
    if content := _other_content(lines):
        message = f"expected an id and words on each line, but this is like {content}{advice}"
        raise InputError(message, path)
    if len(words := _first_words(lines)) * 2 > len(lines):
        logger.warning(
            "%s: the first word of each line is taken as its id: %s", path, name_some(words, 3)
        )


def _other_content(lines: Sequence[str]) -> str | None:
    head = "".join(f"{line[:1000]}\n" for line in lines[:2])
    for pattern, content in _OTHER_CONTENT.items():
        if re.match(pattern, head, re.IGNORECASE):
            return content
    if lacks_ids(lines):
        return "sentences without ids"
    if 2 * sum(bool(_CELL.match(line)) for line in lines) > len(lines):
        return "CSV; save the id and the words with a tab or a space between, and no header"
    return None


def lacks_ids(lines: Sequence[str]) -> bool:
    """Whether most lines start with a plain word, and many of those are seen to be speech."""
    lines = [line for line in lines[:_SAMPLE] if line]
    firsts = _first_words(lines)
    if 2 * len(firsts) <= len(lines):
        return False
    later = {word for line in lines for word in line.casefold().split()[1:]}
    spoken = sum(word in later or bool(_OPENING_WORD.fullmatch(word)) for word in firsts)
    return 2 * spoken >= len(firsts)


def _first_words(lines: Iterable[str]) -> list[str]:
    """Those that could be speech. An id has a digit or a joining mark, or is a lone letter."""
    matches = (_PLAIN_WORD.fullmatch(line.split(maxsplit=1)[0]) for line in lines)
    words = [match[1].casefold() for match in matches if match]
    return words if any(len(word) > 1 for word in words) else []


def looks_like_trn(lines: Iterable[str]) -> bool:
    """Most lines decide, so that one bad line is reported and not read as another format."""
    votes = [bool(_TRN_ID.search(line)) for line in lines if line and not line.startswith(";;")]
    return 2 * sum(votes) > len(votes)


def trn_lines(path: Path) -> Iterator[tuple[int, str, Reference]]:
    for number, line in read_lines(path):
        if not line or line.startswith(";;"):
            continue
        if not (key := _TRN_ID.search(line)):
            raise InputError("a trn line must end with its id in parentheses", path, number)
        parts: list[str | Choice] = []
        for place, piece in enumerate(_CHOICE.split(line[: key.start()])):
            parts += [_choice(piece)] if place % 2 else piece.split()
        if "{" in parts or "}" in parts:
            raise InputError(
                "alternatives must be written { one / other }, and not nested", path, number
            )
        yield number, key[1], Reference(tuple(parts))


def _choice(text: str) -> Choice:
    readings = text[1:-1].split("/")
    return tuple(tuple(word for word in reading.split() if word != "@") for reading in readings)
