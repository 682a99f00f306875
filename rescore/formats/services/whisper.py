"""The JSON of Whisper, faster-whisper, WhisperX, whisper.cpp and the pipeline of `transformers`."""

import codecs
import itertools
import logging
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from rescore.formats.format import Format, Holds, ReadOptions, Sample, read_head
from rescore.formats.json_values import Json, json_values, without_arrays
from rescore.formats.transcription import (
    Alternative,
    Segment,
    aligned,
    joined,
    sentences,
    utterances_of,
)
from rescore.lattice.nbest import Span
from rescore.lattice.timing import merged
from rescore.lattice.utterance import Utterance, Word
from rescore.text.characters import split_unspaced
from rescore.utils.errors import InputError
from rescore.utils.reading import read_text

logger = logging.getLogger(__name__)

_WINDOW = 30.0  # seconds of audio that Whisper takes at a time
_WORD_LENGTH = 5  # the most characters in a mean word of a script without spaces
_WORD_FIELDS = ("start", "end", "word", "probability")  # faster-whisper once wrote them as a list
_SPECIAL_TOKEN = re.compile(r"\[_\w+\]|<\|[^|]*\|>")


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """The utterances of one transcript, given whole or as a series of segments."""
    is_cpp = b'"transcription"' in read_head(path)
    values = list(json_values(read_text(path, keeps_bytes=is_cpp), path, 1))
    documents = list(without_arrays(values))
    if not values or (len(documents) > 1 and not all("start" in x for x in documents)):
        raise InputError(f"expected one transcript in the file, found {len(documents)}", path)
    if len(documents) == 1:
        return utterances_of(_segments(documents[0]), path)
    return utterances_of(_of_chunks(list(map(_segment, documents)), ""), path)


def _segments(document: Json) -> Iterable[Segment]:
    if "transcription" in document:
        groups = _whole_characters(document["transcription"].items())
        return _of_chunks(list(map(_of_whisper_cpp, groups)), "")
    if "chunks" in document:
        return _of_chunks(_of_pipeline(document), document.optional_text("text") or "")
    if "segments" not in document:
        return [_segment(document)]
    segments = list(map(_segment, document["segments"].items()))
    if not segments and "text" in document:
        return [_segment(document)]
    # OpenAI's API lists the words apart from the segments.
    if not any(each.alternatives[0].words for each in segments) and (words := _words(document)):
        return _with_words(segments, words)
    return segments


def _segment(entry: Json) -> Segment:
    span = (entry["start"].numeral(), entry["end"].numeral()) if "start" in entry else None
    text, words = entry["text"].text(), _words(entry)
    if span and entry.each("words") and not words:
        words = [Word(text, *span)]
    return Segment([Alternative(text, words)], span, entry.optional_label("speaker"))


def _words(entry: Json) -> list[Word]:
    """WhisperX leaves out, or writes as NaN, the times of a word that it cannot align."""
    return [
        Word(
            word.optional_text("word", "text") or "",
            word["start"].numeral(),
            word["end"].numeral(),
            word.optional_number("probability", "score", "confidence"),
            word.optional_label("speaker"),
        )
        for word in map(_known_fields, entry.each("words"))
        if "start" in word and "end" in word
    ]


def _known_fields(word: Json) -> Json:
    if isinstance(word.value, list):
        word = replace(word, value=dict(zip(_WORD_FIELDS, word.value, strict=False)))
    fields = ((name, word.value[name]) for name in word.names())
    known = {name: x for name, x in fields if not (isinstance(x, float) and math.isnan(x))}
    return replace(word, value=known)


def _with_words(segments: list[Segment], words: list[Word]) -> Iterator[Segment]:
    """Each segment takes the words that spell its text, since their times may cross its ends."""
    texts = [each.alternatives[0].text for each in segments]
    parts = iter(aligned(" ".join(texts), words))
    for segment, text in zip(segments, texts, strict=True):
        own, missing = [], len("".join(text.split()))
        while missing > 0:
            own.append(next(parts))
            missing -= len(own[-1].word)
        yield replace(segment, alternatives=[Alternative(text, own)])


def _whole_characters(entries: Iterable[Json]) -> Iterator[list[Json]]:
    """whisper.cpp cuts a character's bytes apart, so these are grouped until it is whole."""
    decoder, group = codecs.getincrementaldecoder("utf-8")("replace"), []
    for entry in entries:
        group.append(entry)
        decoder.decode(entry["text"].raw_text())
        if not decoder.getstate()[0]:
            yield group
            group = []
    yield from [group] if group else []


def _decoded(group: list[Json]) -> str:
    return b"".join(entry["text"].raw_text() for entry in group).decode(errors="replace")


def _of_whisper_cpp(entries: list[Json]) -> Segment:
    """Its full output has the times and the probability of each token."""
    tokens = (
        token
        for entry in entries
        for token in entry.each("tokens")
        if "offsets" in token and not _SPECIAL_TOKEN.fullmatch(_decoded([token]))
    )
    words = [
        merged([Word("", *_offsets(x), x.optional_number("p")) for x in group])._replace(
            word=_decoded(group)
        )
        for group in _whole_characters(tokens)
    ]
    text = _decoded(entries)
    # Whisper may leave a character unfinished, but lone bytes among ASCII are another encoding.
    if "\ufffd" in text and text.replace("\ufffd", "").isascii():
        text = "".join(entry["text"].text() for entry in entries)
    span = _offsets(entries[0])[0], _offsets(entries[-1])[1]
    return Segment([Alternative(text, words)], span, entries[0].optional_label("speaker"))


def _offsets(entry: Json) -> Span:
    return entry["offsets"]["from"].number() / 1000, entry["offsets"]["to"].number() / 1000


def _of_pipeline(document: Json) -> list[Segment]:
    """insanely-fast-whisper repeats the chunks under `speakers`."""
    entries = document["chunks"].items()
    speakers = {
        _timestamp(each): each.optional_label("speaker") for each in document.each("speakers")
    }
    return [
        Segment([Alternative(x["text"].text())], span, speakers.get(_timestamp(x)))
        for x, span in zip(entries, _spans(entries), strict=True)
    ]


def _timestamp(chunk: Json) -> tuple[float | None, float | None]:
    times = [None if x.value is None else x.number() for x in chunk.each("timestamp")] or [None]
    return times[0], times[-1]


def _spans(chunks: list[Json]) -> list[Span | None]:
    """A time that is missing is the one before it. Some versions count anew in each window."""
    given = list(itertools.chain(*map(_timestamp, chunks)))
    if all(time is None for time in given):
        return [None] * len(chunks)
    times, offset, latest = [], 0.0, 0.0
    for time in given:
        if time is not None:
            # Overlapping chunks step back too, but not so far.
            if time < min(latest - 1, latest / 2, _WINDOW):
                offset += max(_WINDOW, latest - time)
            latest = time
        times.append(offset + latest)
    if offset:
        message = "%s: the times start again from 0, so each restart is taken to be %g s later"
        logger.warning(message, chunks[0].path, _WINDOW)
    return list(zip(times[::2], times[1::2], strict=True))


def _of_chunks(chunks: list[Segment], text: str) -> Iterable[Segment]:
    """Chunks may be segments, words, tokens or letters. `text` is that of them all, if known."""
    texts = [chunk.alternatives[0].text for chunk in chunks]
    if not chunks:
        return sentences(text, [])
    if not (all(chunk.span for chunk in chunks) and _are_words(texts)):
        return chunks
    words = [
        word._replace(speaker=chunk.speaker)
        for chunk, own in zip(chunks, texts, strict=True)
        if chunk.span and own.strip()
        for word in chunk.alternatives[0].words or [Word(own, *chunk.span)]
    ]
    if not text.strip():
        has_spaces = any(each != each.strip() for each in texts)
        text = "".join(texts) if has_spaces else joined(texts)
    return sentences(text, words)


def _are_words(texts: list[str]) -> bool:
    length = sum(len(split_unspaced(text.strip())) for text in texts)
    return all(len(text.split()) <= 1 for text in texts) and length <= _WORD_LENGTH * len(texts)


def recognises(sample: Sample) -> bool:
    """Whether it has segments or chunks, or starts as Whisper's JSON does.

    The whole text comes first, and that of an hour's speech fills the sample.
    """
    is_all_text = re.fullmatch(
        r'\s*\{\s*"text"\s*:\s*"(?:[^"\\]|\\.)*+\\?(?:"[^:{}]*)?', sample.text
    )
    # OpenAI's client library moves `task` to the end, or drops it.
    is_from_api = sample.has_key("duration") and (
        sample.has_key("task") or re.match(r'\s*\{\s*"duration"[^{}]*"language"', sample.text)
    )
    has_parts = re.search(r'"(?:segments|transcription|chunks)"\s*:\s*\[', sample.text)
    # faster-whisper returns bare segments, which programs save as an array or one to a line.
    outer = re.sub(r'"words"\s*:\s*\[(?:"(?:[^"\\]|\\.)*+"|[^"\]])*+\]', "", sample.text)
    first = re.match(r"\s*(?:\[\s*)?\{[^{}]*", outer)
    is_segment = first and all(f'"{key}"' in first[0] for key in ("start", "end", "text"))
    is_bare = is_segment and not sample.has_key("result|audio_filepath|hypothesis")
    return bool(is_all_text or is_from_api or is_bare or (has_parts and sample.is_json))


FORMAT = Format(Holds.LIST, read, recognises=recognises)
