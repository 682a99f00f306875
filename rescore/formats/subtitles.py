"""SubRip and WebVTT: a file for each recording."""

import html
import io
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import webvtt
from webvtt.errors import MalformedCaptionError, MalformedFileError
from webvtt.models import Timestamp

from rescore.errors import InputError, quote
from rescore.formats.ctm import check_spans
from rescore.formats.cues import Cue, cues_of, lingering
from rescore.formats.detect import Sample
from rescore.formats.fields import file_for
from rescore.formats.options import ReadOptions, WriteOptions
from rescore.formats.recordings import timeline_of
from rescore.formats.registry import Format, Holds
from rescore.formats.transcription import Alternative, Segment, utterances_of
from rescore.lattice.paths import best_path
from rescore.lattice.timing import spread, timed_words
from rescore.lattice.utterance import Utterance
from rescore.reading import read_lines
from rescore.writing import atomic_folder, is_stream, write_text

_LATEST = 1e9  # seconds


def read(kind: str, path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """Each cue is an utterance."""
    lines = list(itertools.dropwhile(lambda line: not line, (line for _, line in read_lines(path))))
    if not lines:
        return utterances_of([], path)
    try:
        captions = webvtt.from_buffer(lines, format=kind).captions
    except (MalformedFileError, MalformedCaptionError) as error:
        raise InputError(f"this is no valid {kind} file ({error!s:.100})", path) from error
    # The library passes over a cue that it cannot parse.
    cues = sum("-->" in line and bool(text) for line, text in itertools.pairwise(lines))
    if (lost := cues - len(captions)) > 0:
        raise InputError(f"{lost} of its cues lack valid times, as in 00:01:02,500", path)
    return utterances_of(map(_segment, captions), path)


def _segment(caption: webvtt.Caption) -> Segment:
    start, end = (time.in_milliseconds() / 1000 for time in (caption.start_time, caption.end_time))
    voice = caption.voice and html.unescape(caption.voice)
    return Segment([Alternative(html.unescape(caption.text))], (start, end), voice)


def is_folder(path: Path) -> bool:
    return path.is_dir() or not (path.suffix or is_stream(path))


def check(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    first = None
    for utterance in utterances:
        check_spans([utterance], path, options)
        first = first or timeline_of(utterance)
        if is_folder(path):
            file_for(utterance, path, ".srt", timeline_of(utterance))
        elif timeline_of(utterance) != first:
            raise utterance.error(
                f"its times do not count in the same audio as those of {quote(first)}; name a "
                "folder with -o, or place the utterances with --recordings segments"
            )


def write(kind: str, utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    recordings: dict[str, list[Cue]] = defaultdict(list)
    for utterance in utterances:
        recordings[timeline_of(utterance)] += _cues(utterance)
    if not is_folder(path):
        _write_file(kind, [cue for cues in recordings.values() for cue in cues], path)
        return
    with atomic_folder(path) as folder:
        for name, cues in recordings.items():
            _write_file(kind, cues, folder / f"{name}.{kind}")


def _cues(utterance: Utterance) -> Iterator[Cue]:
    words = timed_words(utterance, path := best_path(utterance.lattice))
    if not words and utterance.start is not None and utterance.end is not None:
        words = list(spread(utterance.lattice.spell(path), utterance.start, utterance.end))
    return cues_of([word._replace(speaker=word.speaker or utterance.speaker) for word in words])


def _write_file(kind: str, cues: list[Cue], path: Path) -> None:
    """SubRip has no voices and no escapes."""
    captions = []
    for start, end, lines, speaker in lingering(cues):
        times = [str(Timestamp.from_seconds(min(max(x, 0), _LATEST))) for x in (start, end)]
        voice = f"<v {html.escape(' '.join(speaker.split()), quote=False)}>" if speaker else ""
        first, *others = (html.escape(line, quote=False) for line in lines)
        captions.append(webvtt.Caption(times[0], times[1], [voice + first, *others]))
    webvtt.WebVTT(captions=captions).write(buffer := io.StringIO(), format=kind)
    text = buffer.getvalue().rstrip()
    with write_text(path) as file:
        file.write(f"{html.unescape(text) if kind == 'srt' else text}\n\n" if text else "")


def _is_srt(sample: Sample) -> bool:
    return sample.is_named(".srt") or (
        sample.starts_with(r"\d+$") and "-->" in "".join(sample.lines[1:2])
    )


def _is_vtt(sample: Sample) -> bool:
    return sample.is_named(".vtt") or sample.starts_with(r"webvtt\b")


SRT, VTT = (
    Format(
        Holds.PATH,
        partial(read, kind),
        partial(write, kind),
        recognises,
        writes_folder=is_folder,
        check=check,
        holds_spaced_ids=True,
    )
    for kind, recognises in (("srt", _is_srt), ("vtt", _is_vtt))
)
