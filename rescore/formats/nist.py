"""NIST's transcripts, `trn`, `stm` and `ctm`, as `sclite` reads them (SCTK, doc/infmts.htm)."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from rescore.formats.fields import parse_score
from rescore.lattice.utterance import Word
from rescore.text.reference import Choice, OptionalWord, Reference, Segment
from rescore.utils.errors import InputError, quote
from rescore.utils.reading import read_lines

Row = tuple[int, str, Reference]  # a line number, an id, and what was said

# PocketSphinx puts a score after the id.
TRN_ID = re.compile(r"\(\s*([^\s()]+)(?:\s+-?[0-9]+)?\s*\)$")
# Outside braces a slash is part of a word, and braces without one, as in {noise}, are too.
_OUTSIDE = re.compile(r"(?:[^\s{}]|\{[^\s{}/]+\})+|[{}]")
_INSIDE = re.compile(r"(?:[^\s{}/]|\{[^\s{}/]+\})+|[{}/]")
_OPTIONAL = re.compile(r"\([^()]+\)")
_TAGS = re.compile(r"(?<=[^\\]);.*\w")
_IGNORED = re.compile("IGNORE_?TIME_?SEGMENT_?IN_?SCORING", re.IGNORECASE)
_LABELS = re.compile(r"<\S*>(?:\s+|$)")
_NO_CONFIDENCE = ("NA", "<NA>", "NAN", "*", "-", ";;")
_MOST_READINGS = 1000  # of a choice with others inside it


def trn_rows(path: Path) -> Iterator[Row]:
    for number, line in _records(path):
        if not (key := TRN_ID.search(line)):
            raise InputError("a trn line must end with its id in parentheses", path, number)
        yield number, key[1], Reference(_parts(line[: key.start()], path, number))


def stm_rows(path: Path) -> Iterator[Row]:
    """A segment's id is its file, its channel, and its start and end in hundredths of a second."""
    seen = Counter[str]()
    for number, line in _records(path):
        if len(fields := line.split(maxsplit=5)) < 5:
            raise InputError("expected `file channel speaker start end words`", path, number)
        start, end = (parse_score(field, path, number) for field in fields[3:5])
        if end < start:
            raise InputError("the segment ends before it starts", path, number)
        text = "".join(fields[5:])
        text = text[labels.end() :] if (labels := _LABELS.match(text)) else text
        segment = Segment(fields[0], fields[1], start, end, bool(_IGNORED.search(text)), fields[2])
        key = f"{segment.file}-{segment.channel}-{100 * start:07.0f}-{100 * end:07.0f}"
        seen[key] += 1  # two people may speak at once
        key += f"-{seen[key]}" * (seen[key] > 1)
        parts = () if segment.is_ignored else _parts(text, path, number)
        yield number, key, Reference(parts, segment)


def ctm_rows(path: Path) -> Iterator[Row]:
    """Each channel of each file is one row, whose id names the channel if there are several."""
    channels = defaultdict[tuple[str, str], list[tuple[float, float, str | Choice]]](list)
    for source, readings in ctm_entries(path):
        if words := [word for word in itertools.chain(*readings) if word.word != "@"]:
            choice = tuple(tuple(_marked(word.word) for word in each) for each in readings)
            part = choice[0][0] if len(choice) == len(words) == 1 else choice
            middle = max(word.start + (word.end - word.start) / 2 for word in words)
            channels[source].append((min(word.start for word in words), middle, part))
    files = Counter(file for file, _ in channels)
    for (file, channel), timed in channels.items():
        _, midpoints, parts = zip(*sorted(timed, key=lambda each: each[0]), strict=True)
        key = file if files[file] == 1 else f"{file}-{channel}"
        yield 0, key, Reference(parts, Segment(file, channel, 0.0, math.inf), midpoints)


def ctm_entries(path: Path) -> Iterator[tuple[tuple[str, str], list[list[Word]]]]:
    """A file and channel, with the readings of each alternation, or of each word outside one."""
    readings: list[list[Word]] = []
    opened = 0  # the line of the <ALT_BEGIN>, until its <ALT_END>
    for number, line in _records(path):
        if len(fields := line.split()) < 5:
            message = "expected `file channel start duration word [confidence]`"
            raise InputError(message, path, number)
        source, tag = (fields[0], fields[1]), fields[4].upper()
        if tag == "<ALT_BEGIN>":
            if opened:
                break
            opened, readings = number, [[]]
        elif tag in ("<ALT>", "<ALT_END>") and not opened:
            raise InputError(f"this {tag} has no <ALT_BEGIN>", path, number)
        elif tag == "<ALT>":
            readings.append([])
        elif tag == "<ALT_END>":
            opened = 0
            yield source, readings
        elif tag == "@" and (opened or fields[2] == "*"):
            continue
        elif opened:
            readings[-1].append(_ctm_word(fields, path, number))
        else:
            yield source, [[_ctm_word(fields, path, number)]]
    if opened:
        raise InputError("this <ALT_BEGIN> has no <ALT_END>", path, opened)


def _ctm_word(fields: list[str], path: Path, line: int) -> Word:
    """Columns after the confidence are left out."""
    start, duration = (parse_score(field, path, line) for field in fields[2:4])
    is_given = len(fields) > 5 and fields[5].upper() not in _NO_CONFIDENCE
    confidence = parse_score(fields[5], path, line) if is_given else None
    return Word(fields[4], start, start + duration, confidence)


def _records(path: Path) -> Iterator[tuple[int, str]]:
    return ((n, line) for n, line in read_lines(path) if line and not line.startswith(";;"))


def _marked(token: str) -> str:
    """Without its tags: `word;tag`, where a semicolon of the word's own is written `\\;`."""
    if ";" in token:
        token = _TAGS.sub("", token).replace("\\;", ";")
    return OptionalWord(token) if _OPTIONAL.fullmatch(token) else token


def _parts(text: str, path: Path, line: int) -> tuple[str | Choice, ...]:
    """A stack holds each open choice's readings so far. The text itself is at the bottom."""
    stack: list[list[list[str | Choice]]] = [[[]]]
    place = 0
    while match := (_INSIDE if len(stack) > 1 else _OUTSIDE).search(text, place):
        token, place = match[0], match.end()
        if token == "{":
            stack.append([[]])
        elif token == "/" and len(stack) > 1:
            stack[-1].append([])
        elif token == "}" and len(stack) > 1:
            readings = (flat for each in stack.pop() for flat in _flattened(each))
            choice = tuple(itertools.islice(readings, _MOST_READINGS + 1))
            if len(choice) > _MOST_READINGS:
                raise InputError(f"a choice has over {_MOST_READINGS:,} readings", path, line)
            stack[-1][-1].append(choice)
        elif token == "}":
            break
        elif token != "@":
            stack[-1][-1].append(_marked(token))
    if match or len(stack) > 1:
        message = f"the braces of {quote(text)} do not pair, as those of {{ one / other }} do"
        raise InputError(message, path, line)
    return tuple(stack[0][0])


def _flattened(parts: list[str | Choice]) -> Iterator[tuple[str, ...]]:
    for readings in itertools.product(*Reference(tuple(parts)).choices()):
        yield tuple(itertools.chain.from_iterable(readings))
