"""SubRip and WebVTT: a file for each recording."""

import html
import itertools
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

import srt

from rescore.formats.collection import timeline_of
from rescore.formats.cues import LINE_LENGTH, LONGEST, Cue, cues_of, needs_no_space, scheduled
from rescore.formats.fields import file_for
from rescore.formats.format import Format, Holds, ReadOptions, Sample, WriteOptions
from rescore.formats.transcription import Alternative, Segment, check_spans, utterances_of
from rescore.lattice.paths import best_path
from rescore.lattice.timing import spread, timed_parts
from rescore.lattice.utterance import Utterance, Word
from rescore.utils.errors import InputError, quote
from rescore.utils.reading import read_text
from rescore.utils.writing import adding_to, check_new_file, is_stream, write_text

logger = logging.getLogger(__name__)

_LATEST = 1e9  # seconds
_INSTANT = 0.05  # seconds
_SLOW_SPEECH = 12  # letters a second
_TIME = r"\d{1,9}(?::\d\d?){1,2}(?:[,.:]\d{1,3})?"
_TIMING = re.compile(rf"({_TIME})\s*-[ -]? ?>\s*({_TIME})(?:\s.*)?")
# Also with a slip in it, so that the slip is reported, and not read as speech.
_LIKE_TIMING = re.compile(
    r"-?\w+:\w+[:,.]\S*+\s*[-–—]+ ?>|-?\d+:\d+[:,.]\S*?[-–—]>|\S*+\s*--> *\d+:\d"
    r"|\d+:\d\d:\d\d[,.]\d{3}\W*(?:\d+:[\d:,.]*)?$"
)
_NO_CUE = re.compile(r"NOTE(?:\s|$)|(?:STYLE|REGION)$|WEBVTT(?:\s|$)")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*+)?\s([^<>]*+)>")
_WORD_TIME = re.compile(r"<((?:\d{1,9}:)?[0-5]\d:[0-5]\d\.\d{3})>")
# Only what players take for markup. Any other bracket is text, as in `x < 3` and `<unk>`.
_MARKUP = re.compile(
    r"<rt>[^<]*+|</?(?:[bcisuv]|em|strong|ruby|rt|font|span|lang)(?:\.[^\s<>]*+)?\s?/?>"
    rf"|<(?:v|font|span|lang)[\s.][^<>]*+>|{_WORD_TIME.pattern}"
    r"|\{\\[^{}]*+\}|\{/?[biu]\}|(?P<space><br ?/?>|(?<![\w:])\\h(?:\\h)*)",
    re.IGNORECASE,
)
# An invisible word joiner keeps text from being read as markup or times: SubRip has no escapes.
_JOINER = "\u2060"


class _Caption(NamedTuple):
    """A cue as its file has it, with markup."""

    start: float
    end: float
    lines: list[str]


class _Speech(NamedTuple):
    """An utterance's tokens, each as its timed parts."""

    tokens: list[list[Word]]
    has_word_times: bool


def read(kind: str, path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """Each cue is an utterance, or one for each of its voices."""
    captions = _unrolled(_without_highlights(_captions(kind, path)))
    return utterances_of((x for caption in captions for x in _segments(kind, caption)), path)


def _captions(kind: str, path: Path) -> Iterator[_Caption]:
    """All text up to the next times is the cue's, but for a cue's label and WebVTT's notes.

    The libraries' own parsers lose text after a blank line, or a last line that is a number.
    """
    lines = read_text(path).replace("\ufeff", "").split("\n")
    bare = [line.strip() for line in lines]
    heads = [at for at, line in enumerate(bare) if _LIKE_TIMING.match(line)]
    opening = [line for line in bare[: heads[0] if heads else None] if line]
    has_header = bool(opening) and opening[0].upper().startswith("WEBVTT")
    is_numbered = bool(opening) and opening[-1].isdecimal()
    if not heads and (opening[1:] if has_header else opening):
        if not has_header or any("-->" in line for line in opening):
            raise InputError(f"this is no {kind} file: no line has times with --> between", path)
    elif not has_header and opening[is_numbered:]:
        logger.warning("%s: not reading %s, before the first cue", path, quote(opening[0]))
    is_vtt = has_header or kind == "vtt"
    for head, following in itertools.pairwise([*heads, len(lines)]):
        rows = [at for at in range(head + 1, following) if bare[at]]
        if rows and following < len(lines):
            is_apart, is_above = not bare[rows[-1] - 1], rows[-1] == following - 1
            if is_numbered and bare[rows[-1]].isdecimal():
                is_label = is_apart or is_above
            else:
                is_label = is_apart and is_above and (is_vtt or bare[rows[-1]].isdecimal())
            rows = rows[: len(rows) - is_label]
        text, is_note = list[str](), False
        for at in rows:
            if not bare[at - 1]:
                is_note = is_vtt and bool(_NO_CUE.match(bare[at]))
                if is_numbered and text and bare[at].isdecimal():
                    raise InputError(f"the cue {quote(bare[at])} has no times", path, at + 1)
            if not is_note:
                text.append(lines[at].lstrip())
        yield _Caption(*_span(bare[head], path, head + 1), text)


def _span(line: str, path: Path, number: int) -> tuple[float, float]:
    if match := _TIMING.fullmatch(line):
        with suppress(srt.TimestampParseError, OverflowError):
            return _seconds(match[1]), _seconds(match[2])
    message = f"expected a cue's times, as in 00:01:02,500 --> 00:01:04,000, found {quote(line)}"
    raise InputError(message, path, number)


def _seconds(time: str) -> float:
    """WebVTT's times, found in SubRip files too, may lack hours and end in a decimal fraction."""
    if "." in time or time.count(":") < 2:
        clock, _, fraction = time.replace(",", ".").partition(".")
        time = f"{'0:' * (2 - clock.count(':'))}{clock},{fraction:0<3}"
    return float(srt.srt_timestamp_to_timedelta(time).total_seconds())


def _plain(line: str) -> str:
    return _MARKUP.sub(lambda match: " " if match["space"] else "", line)


def _shown(lines: Iterable[str]) -> list[str]:
    return [text for line in lines if (text := " ".join(_plain(line).split()))]


def _without_highlights(captions: Iterable[_Caption]) -> list[_Caption]:
    """Whisper's --highlight_words repeats a cue for each of its words, with that one marked."""
    merged: list[_Caption] = []
    seen: set[str] = set()  # the markings of the last cue so far
    for caption in captions:
        text = "\n".join(caption.lines).strip()
        is_marked = bool(re.search("<u>|<font", text)) and not (text[0] == "<" and text[-1] == ">")
        if (
            merged
            and (text not in seen if is_marked else seen)
            and abs(caption.start - merged[-1].end) <= _INSTANT
            and _shown(caption.lines) == _shown(merged[-1].lines)
        ):
            merged[-1] = merged[-1]._replace(end=caption.end)
        else:
            merged.append(caption)
            seen = set()
        seen |= {text} if is_marked else set()
    return merged


def _unrolled(captions: list[_Caption]) -> list[_Caption]:
    """Rolling captions show each line again above the next. It is kept where it first appears."""
    shown = [
        caption._replace(lines=[x for x in caption.lines if _shown([x])]) for caption in captions
    ]
    carried = [0, *itertools.starmap(_carried_lines, itertools.pairwise(shown))]
    # A cue that only repeats the last is no sign of rolling, unless it is too brief to be speech.
    signs = sum(
        bool(count) and (count < len(x.lines) or x.end - x.start <= _INSTANT)
        for x, count in zip(shown, carried, strict=False)
    )
    # Speech may repeat a line once. Only automatic captions have word times or such brief cues.
    is_automatic = any(
        x.end - x.start <= _INSTANT or _WORD_TIME.search("".join(x.lines)) for x in captions
    )
    if signs < 2 - is_automatic or 3 * signs < sum(bool(x.lines) for x in shown) - 1:
        return captions
    new = (x._replace(lines=x.lines[count:]) for x, count in zip(shown, carried, strict=True))
    return [caption for caption in new if caption.lines]


def _carried_lines(before: _Caption, caption: _Caption) -> int:
    """How many of a cue's first lines were the last of the one before. Four lines roll at most."""
    old, new = _shown(before.lines[-4:]), _shown(caption.lines[:4])
    # A line with word times is being spoken, as is a whole cue that comes after a gap.
    most = len(list(itertools.takewhile(lambda x: not _WORD_TIME.search(x), caption.lines[:4])))
    most = min(most, len(caption.lines) - (caption.start - before.end > _INSTANT))
    return next((count for count in range(most, 0, -1) if old[-count:] == new[:count]), 0)


def _segments(kind: str, caption: _Caption) -> Iterator[Segment]:
    """Voices share the cue's time by the length of their text."""
    first, *rest = _VOICE.split(_joined(kind, caption.lines))
    turns = zip([None, *map(html.unescape, rest[::2])], [first, *rest[1::2]], strict=True)
    spoken = [(voice, text) for voice, text in turns if _shown([text])] or [(None, "")]
    texts = [_text(kind, marked) for _, marked in spoken]
    shares = spread(texts, caption.start, caption.end)
    for (voice, marked), (text, start, end, *_) in zip(spoken, shares, strict=True):
        span = round(start, 3), round(end, 3)
        words = _timed_words(kind, marked, *span) if _WORD_TIME.search(marked) else []
        yield Segment([Alternative(text, words)], span, (voice or "").strip() or None)


def _joined(kind: str, lines: Sequence[str]) -> str:
    texts = (_text(kind, line) for line in lines)
    glued = itertools.starmap(needs_no_space, itertools.pairwise(texts))
    return "".join(
        x if is_glued else f"{x} " for x, is_glued in itertools.zip_longest(lines, glued)
    )


def _text(kind: str, marked: str) -> str:
    text = _plain(marked).replace(_JOINER, "")
    return (html.unescape(text) if kind == "vtt" else text).strip()


def _timed_words(kind: str, marked: str, start: float, end: float) -> list[Word]:
    """From the times between a cue's words."""
    parts = _WORD_TIME.split(marked)
    inner = (min(max(_seconds(time), start), end) for time in parts[1::2])
    spans = itertools.pairwise(itertools.accumulate([start, *inner, end], max))
    timed = zip(parts[::2], spans, strict=True)
    return [word for part, span in timed for word in spread(_text(kind, part).split(), *span)]


def is_folder(path: Path) -> bool:
    """Whether an output's name asks for a file for each recording."""
    return path.is_dir() or not (path.suffix or is_stream(path))


def check(kind: str, utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Refuses utterances without times, several recordings in one file, and a name in use."""
    first = None
    for utterance in utterances:
        check_spans([utterance], path, options)
        first = first or timeline_of(utterance)
        if is_folder(path):
            file_for(utterance, path, f".{kind}", name := timeline_of(utterance))
            if path.is_dir():
                check_new_file(path / f"{name}.{kind}")
        elif timeline_of(utterance) != first:
            raise utterance.error(
                f"its times do not count in the same audio as those of {quote(first)}; name a "
                "folder with -o, or place the utterances with --recordings segments"
            )


def write(kind: str, utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Writes each utterance's best path, cut into cues anew."""
    channels = defaultdict[tuple[str, str], list[_Speech]](list)
    for utterance in utterances:
        channels[timeline_of(utterance), utterance.channel].append(_speech(utterance))
    recordings = defaultdict[str, list[Cue]](list)
    for (name, _), spoken in channels.items():
        recordings[name] += cues_of(_in_order(spoken))
    if not is_folder(path):
        _write_file(kind, [cue for cues in recordings.values() for cue in cues], path)
        return
    with adding_to(path) as folder:
        for name, cues in recordings.items():
            _write_file(kind, cues, folder / f"{name}.{kind}")


def _speech(utterance: Utterance) -> _Speech:
    """Tokens that the input does not part by a plain space become one."""
    path = best_path(utterance.lattice)
    texts, timed = utterance.lattice.spell(path), timed_parts(utterance, path)
    has_word_times = bool(timed)
    if not timed and utterance.start is not None and utterance.end is not None:
        timed = [[word] for word in spread(texts, utterance.start, utterance.end)]
    tokens: list[list[Word]] = []
    whole, end = utterance.text_of(texts), 0
    for text, parts in zip(texts, timed, strict=False):
        start = whole.index(text, end)
        gap, end = whole[end:start], start + len(text)
        first, *rest = (x._replace(speaker=x.speaker or utterance.speaker) for x in parts)
        if tokens and " " not in gap:
            tokens[-1] += [first._replace(word=gap + first.word), *rest]
        else:
            tokens.append([first, *rest])
    return _Speech(tokens, has_word_times)


def _in_order(spoken: list[_Speech]) -> Iterator[list[list[Word]]]:
    """Words without times of their own are drawn together, if their segment outlasts them."""
    spoken = sorted((x for x in spoken if x.tokens), key=lambda x: x.tokens[0][0].start)
    for (tokens, has_word_times), following in itertools.zip_longest(spoken, spoken[1:]):
        start, end = tokens[0][0].start, tokens[-1][-1].end
        letters = sum(len(part.word) + 1 for parts in tokens for part in parts)
        most = LONGEST if letters <= LINE_LENGTH / 2 else end - start
        if following:
            most = min(most, max(following.tokens[0][0].start - start, letters / _SLOW_SPEECH))
        if not has_word_times and end - start > most:
            texts = ["".join(part.word for part in parts) for parts in tokens]
            tokens = [[x] for x in spread(texts, start, start + most, tokens[0][0].speaker)]
        yield tokens


def _write_file(kind: str, cues: list[Cue], path: Path) -> None:
    cues = scheduled(cue._replace(start=min(cue.start, _LATEST)) for cue in cues)
    captions = [_Caption(x.start, x.end, _escaped(kind, x.lines)) for x in cues]
    if _unrolled(captions) != captions:  # speech that repeats itself must not seem to roll
        for caption in captions[::2]:
            caption.lines[:] = (_JOINER + line for line in caption.lines)
    with write_text(path) as file:
        file.write(_as_srt(captions) if kind == "srt" else _as_vtt(captions, cues))


def _escaped(kind: str, lines: list[str]) -> list[str]:
    """A line keeps its last space only where a reader would not supply one."""
    if len(lines) > 1 and not needs_no_space(lines[0].rstrip(), lines[1]):
        lines = [lines[0].rstrip(), lines[1]]
    text = "\n".join(html.escape(line, quote=False) if kind == "vtt" else line for line in lines)
    text = _MARKUP.sub(lambda match: re.sub(r"([<{\\])", rf"\1{_JOINER}", match[0]), text)
    return [re.sub("(?=:)", _JOINER, x) if _LIKE_TIMING.match(x) else x for x in text.split("\n")]


def _as_srt(captions: list[_Caption]) -> str:
    subtitles = [
        srt.Subtitle(number, timedelta(seconds=start), timedelta(seconds=end), "\n".join(lines))
        for number, (start, end, lines) in enumerate(captions, 1)
    ]
    return str(srt.compose(subtitles, reindex=False))


def _as_vtt(captions: list[_Caption], cues: list[Cue]) -> str:
    blocks = ["WEBVTT"]
    for (start, end, lines), cue in zip(captions, cues, strict=True):
        voice = html.escape(" ".join((cue.speaker or "").split()), quote=False)
        times = (srt.timedelta_to_srt_timestamp(timedelta(seconds=x)) for x in (start, end))
        text = f"<v {voice}>" * bool(voice) + "\n".join(lines)
        blocks.append(f"{' --> '.join(times).replace(',', '.')}\n{text}")
    return "".join(f"{block}\n\n" for block in blocks)


def _is_srt(sample: Sample) -> bool:
    """A title and a cue's number may come before the first times."""
    return sample.is_named(".srt") or any(map(_TIMING.fullmatch, sample.lines[:4]))


def _is_vtt(sample: Sample) -> bool:
    return sample.is_named(".vtt") or sample.starts_with(r"webvtt\b")


SRT, VTT = (
    Format(
        Holds.PATH,
        partial(read, kind),
        partial(write, kind),
        recognises,
        writes_folder=is_folder,
        adds_to_folder=True,
        check=partial(check, kind),
        holds_spaced_ids=True,
    )
    for kind, recognises in (("srt", _is_srt), ("vtt", _is_vtt))
)
