"""The JSON of Whisper, WhisperX, whisper.cpp, and the pipeline of `transformers`."""

import itertools
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from rescore.formats.detect import Sample
from rescore.formats.json_values import Json, json_document
from rescore.formats.options import ReadOptions
from rescore.formats.registry import Format, Holds
from rescore.formats.transcription import Alternative, Segment, sentences, utterances_of
from rescore.lattice.nbest import Span
from rescore.lattice.utterance import Utterance, Word


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    document = json_document(path)
    segments: Iterable[Segment]
    if "transcription" in document:
        segments = map(_of_whisper_cpp, document["transcription"].items())
    elif "chunks" in document:
        segments = _of_pipeline(document["chunks"].items())
    else:
        entries = document["segments"].items() if "segments" in document else [document]
        # OpenAI's API lists the words apart from the segments.
        apart = _words(document) if "segments" in document else []
        segments = map(partial(_segment, apart), entries)
    return utterances_of(segments, path)


def _segment(apart: list[Word], entry: Json) -> Segment:
    span = (entry["start"].number(), entry["end"].number()) if "start" in entry else None
    low, high = (bisect_left(apart, time, key=lambda word: word.start) for time in span or (0, 0))
    alternative = Alternative(entry["text"].text(), _words(entry) or apart[low:high])
    return Segment([alternative], span, entry.optional_label("speaker"))


def _words(entry: Json) -> list[Word]:
    """WhisperX gives no times to a word that it cannot align, such as a number."""
    return [
        Word(
            word.optional_text("word", "text") or "",
            word["start"].number(),
            word["end"].number(),
            word.optional_number("probability", "score", "confidence"),
            word.optional_label("speaker"),
        )
        for word in entry.each("words")
        if "start" in word and "end" in word
    ]


def _of_whisper_cpp(entry: Json) -> Segment:
    """Its full output times each token. A space opens a word, and [_BEG_] and such are none."""
    words: list[Word] = []
    for token in entry.each("tokens"):
        if "offsets" in token and not (text := token["text"].text()).startswith("[_"):
            start, end = _offsets(token)
            if words and not text.startswith(" "):
                text, start = words[-1].word + text, words.pop().start
            words.append(Word(text, start, end))
    alternative = Alternative(entry["text"].text(), words)
    return Segment([alternative], _offsets(entry), entry.optional_label("speaker"))


def _offsets(entry: Json) -> Span:
    return entry["offsets"]["from"].number() / 1000, entry["offsets"]["to"].number() / 1000


def _of_pipeline(entries: list[Json]) -> Iterable[Segment]:
    """`return_timestamps` makes each chunk a segment, a word or a letter."""
    chunks = [_of_chunk(entry) for entry in entries]
    words = [Word(x.alternatives[0].text, *x.span) for x in chunks if x.span]
    if len(words) < len(chunks) or any(len(x.word.split()) > 1 for x in words):
        return chunks
    if any(x.word == " " for x in words) and all(len(x.word) == 1 for x in words):
        runs = (list(run) for _, run in itertools.groupby(words, lambda x: x.word == " "))
        words = [Word("".join(x.word for x in run), run[0].start, run[-1].end) for run in runs]
    return sentences((x._replace(word=x.word.strip()) for x in words if x.word.strip()), 1)


def _of_chunk(entry: Json) -> Segment:
    """Where the audio stops in mid-speech, the last chunk has no end."""
    times = [time.number() for time in entry["timestamp"].items() if time.value is not None]
    return Segment([Alternative(entry["text"].text())], (times[0], times[-1]) if times else None)


def recognises(sample: Sample) -> bool:
    """The whole text comes first, and that of an hour's speech fills the sample."""
    is_all_text = re.fullmatch(
        r'\s*\{\s*"text"\s*:\s*"(?:[^"\\]|\\.)*+\\?(?:"[^:{}]*)?', sample.text
    )
    # OpenAI's client library moves `task` to the end, or drops it.
    is_from_api = sample.has_key("duration") and (
        sample.has_key("task") or re.match(r'\s*\{\s*"duration"[^{}]*"language"', sample.text)
    )
    has_parts = re.search(r'"(?:segments|transcription|chunks)"\s*:\s*\[', sample.text)
    return bool(is_all_text or is_from_api or (has_parts and sample.is_json))


FORMAT = Format(Holds.LIST, read, recognises=recognises)
