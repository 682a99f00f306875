"""NIST's transcripts, `trn`, `stm` and `ctm`, as `sclite` reads them (SCTK, doc/infmts.htm)."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from rescore.formats.collection import timeline_of
from rescore.formats.fields import parse_score
from rescore.formats.format import NUMBER, Format, Holds, ReadOptions, Sample, WriteOptions
from rescore.formats.ids import RTTM, first_lines
from rescore.formats.transcription import (
    PLAIN_SPACES,
    check_spans,
    check_times,
    span_of,
    texts_by_tokens,
)
from rescore.lattice.nbest import Hypothesis, from_nbest, with_confidence
from rescore.lattice.paths import best_path, best_words
from rescore.lattice.timing import spread, timed_parts
from rescore.lattice.utterance import Utterance, Word
from rescore.text.reference import Choice, OptionalWord, Reference, Segment
from rescore.utils.errors import InputError, quote
from rescore.utils.reading import read_lines
from rescore.utils.writing import write_text

Row = tuple[int, str, Reference]  # a line number, an id, and its transcript

# PocketSphinx puts a score after the id.
_TRN_ID = re.compile(r"\(\s*([^\s()]+)(?:\s+-?[0-9]+)?\s*\)$")
# Outside braces a slash is part of a word, and braces without one, as in {noise}, are too.
_OUTSIDE = re.compile(r"(?:[^\s{}]|\{[^\s{}/]+\})+|[{}]")
_INSIDE = re.compile(r"(?:[^\s{}/]|\{[^\s{}/]+\})+|[{}/]")
_OPTIONAL = re.compile(r"\([^()]+\)")
_TAGS = re.compile(r"(?<=[^\\]);.*\w")
_IGNORED = re.compile("IGNORE_?TIME_?SEGMENT_?IN_?SCORING", re.IGNORECASE)
_LABELS = re.compile(r"<\S*>(?:\s+|$)")
_NO_CONFIDENCE = ("NA", "<NA>", "NAN", "*", "-", ";;")
_MOST_READINGS = 1000  # of a choice with others inside it
# A time must show a point, because spoken digits are numbers too.
_TIMES = rf"(?=(?:\S+\s+)?\S*\.){NUMBER}\s+{NUMBER}"
_CTM_LINE = rf"\S+\s+\S+\s+{_TIMES}\s+\S+(?:\s+(?:{NUMBER}|na)(?:\s.*)?)?"


def trn_rows(path: Path) -> Iterator[Row]:
    """The transcripts of a `trn` file, whose lines are `words (id)`."""
    return ((n, key, Reference(_parts(text, path, n))) for n, key, text in _trn_lines(path))


def _trn_lines(path: Path) -> Iterator[tuple[int, str, str]]:
    for number, line in _records(path):
        if not (key := _TRN_ID.search(line)):
            raise InputError("a trn line must end with its id in parentheses", path, number)
        yield number, key[1], line[: key.start()]


def stm_rows(path: Path) -> Iterator[Row]:
    """The segments of an `stm` file. One that is ignored in scoring has no words."""
    for number, key, text, segment in _stm_lines(path):
        parts = () if segment.is_ignored else _parts(text, path, number)
        yield number, key, Reference(parts, segment)


def _stm_lines(path: Path) -> Iterator[tuple[int, str, str, Segment]]:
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
        yield number, key, text, segment


def ctm_rows(path: Path) -> Iterator[Row]:
    """Each channel of each file is one row, whose id names the channel if there are several."""
    channels = defaultdict[tuple[str, str], list[tuple[float, float, str | Choice]]](list)
    for source, readings in _ctm_entries(path):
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


def _ctm_entries(path: Path) -> Iterator[tuple[tuple[str, str], list[list[Word]]]]:
    """A file and channel, with the readings of each alternation, or of each word outside one."""
    readings: list[list[Word]] = []
    opened = 0  # the line of the <ALT_BEGIN>, until its <ALT_END>
    for number, line in _records(path):
        if len(fields := PLAIN_SPACES.split(line)) < 5:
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
            readings[-1] += _ctm_words(fields, path, number)
        else:
            yield source, [_ctm_words(fields, path, number)]
    if opened:
        raise InputError("this <ALT_BEGIN> has no <ALT_END>", path, opened)


def _ctm_words(fields: list[str], path: Path, line: int) -> list[Word]:
    """One, unless it holds a no-break space. Columns after the confidence are left out."""
    start, duration = (parse_score(field, path, line) for field in fields[2:4])
    is_given = len(fields) > 5 and fields[5].upper() not in _NO_CONFIDENCE
    confidence = parse_score(fields[5], path, line) if is_given else None
    if len(tokens := fields[4].split()) == 1:
        return [Word(tokens[0], start, start + duration, confidence)]
    return [x._replace(confidence=confidence) for x in spread(tokens, start, start + duration)]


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


def _read_trn(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    for line, key, text in _trn_lines(path):
        yield _utterance(key, text, path, line)


def _read_stm(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """Each segment that is not ignored is an utterance."""
    for line, key, text, (file, channel, start, end, is_ignored, speaker) in _stm_lines(path):
        if not is_ignored:
            bare = _utterance(key, text, path, line)
            yield replace(
                bare, recording=file, start=start, end=end, channel=channel, speaker=speaker
            )


def _utterance(key: str, text: str, path: Path, line: int) -> Utterance:
    lattice = from_nbest([Hypothesis(Reference(_parts(text, path, line)).tokens())])
    return Utterance(key, lattice, path, line, texts=texts_by_tokens([text]))


def _read_ctm(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """Each channel of each file is one utterance. Of alternatives, the first is taken."""
    files = defaultdict[str, dict[str, list[Word]]](dict)
    for (name, channel), readings in _ctm_entries(path):
        files[name].setdefault(channel, []).extend(readings[0])
    for name, channels in files.items():
        for channel, words in channels.items():
            words.sort(key=lambda word: word.start)
            hypothesis = Hypothesis([x.word for x in words], times=[x[1:3] for x in words])
            lattice = with_confidence(from_nbest([hypothesis]), words)
            key = name if len(channels) == 1 else f"{name}-{channel}"
            yield Utterance(key, lattice, path, recording=name, start=0.0, channel=channel)


def _check_trn(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    for utterance in utterances:
        if {"(", ")"} & set(utterance.id):
            raise utterance.error("trn cannot hold an id with parentheses")


def _write_trn(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    with write_text(path) as file:
        for utterance in utterances:
            text = utterance.text_of(best_words(utterance.lattice))
            print(f"{text} ({utterance.id})".lstrip(), file=file)


def _write_stm(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Where the speaker is not known, the utterance's id stands in."""
    rows = []
    for utterance in utterances:
        if span := span_of(utterance):
            text = utterance.text_of(best_words(utterance.lattice))
            text = f"<o> {text}" if text.startswith("<") else text  # or <unk> would be a label
            speaker = "_".join((utterance.speaker or "").split()) or utterance.id
            rows.append((timeline_of(utterance), utterance.channel, *span, speaker, text))
    with write_text(path) as out:
        for file, channel, start, end, speaker, text in sorted(rows, key=lambda row: row[:3]):
            print(file, channel, speaker, f"{start:.3f} {end:.3f}", text, file=out)


def _write_ctm(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Each lattice is one path. With a known start, times count from that of the recording.

    A confidence that is not known is left out.
    """
    rows = []
    for utterance in utterances:
        source = f"{timeline_of(utterance)} {utterance.channel}"
        parts = timed_parts(utterance, best_path(utterance.lattice))
        for word, start, end, confidence, _ in itertools.chain(*parts):
            last = "" if confidence is None else f" {confidence:.3f}"
            rows.append((source, start, f"{source} {start:.3f} {end - start:.3f} {word}{last}\n"))
    with write_text(path) as file:
        file.writelines(line for _, _, line in sorted(rows, key=lambda row: row[:2]))


def _is_ctm(sample: Sample) -> bool:
    return sample.is_named(".ctm") or (sample.mostly(_CTM_LINE) and not sample.mostly(RTTM))


def _is_stm(sample: Sample) -> bool:
    """Two numbers may be spoken, so a file must also recur, or a channel be a usual one."""
    if sample.is_named(".stm"):
        return True
    files = {line.split(maxsplit=1)[0] for line in sample.lines}
    is_timed = sample.mostly(rf"\S+\s+\S+\s+\S+\s+{_TIMES}(?:\s.*)?") and not sample.mostly(RTTM)
    return is_timed and (len(files) < len(sample.lines) or sample.mostly(r"\S+\s+[ab\d]\s.*"))


def _is_trn(sample: Sample) -> bool:
    return sample.is_named(".trn") or _are_trn(sample.lines)


def _are_trn(lines: list[str]) -> bool:
    """Most lines decide, so that one bad line is reported and not read as another format."""
    lines = [line for line in lines if not line.startswith(";;")]
    ends = [match[1] for line in lines if (match := _TRN_ID.search(line))]
    if 2 * len(ends) <= len(lines):
        return False
    # `id words (laughs)` has its ids at the start.
    starts = {line.split(maxsplit=1)[0] for line in lines}
    has_first_ids = len(starts) == len(lines) and all(re.search(r"[\d_]", x) for x in starts)
    has_last_ids = len(set(ends)) == len(lines) and not any(map(str.isalpha, ends))
    return has_last_ids or not has_first_ids


def nist_format(path: Path) -> str | None:
    """`trn`, `stm` or `ctm`, if the file is one of those."""
    sample = Sample.of(path)
    if sample.suffix in (".trn", ".stm", ".ctm"):
        return sample.suffix[1:]
    if _is_ctm(sample):
        return "ctm"
    if _is_stm(sample):
        return "stm"
    return "trn" if _are_trn(first_lines(path)) else None  # a line may outgrow the sample


TRN = Format(Holds.PATH, _read_trn, _write_trn, _is_trn, check=_check_trn)
STM = Format(Holds.TIMED_PATH, _read_stm, _write_stm, _is_stm, check=check_spans)
CTM = Format(
    Holds.TIMED_PATH, _read_ctm, _write_ctm, _is_ctm, check=check_times, holds_confidences=True
)
