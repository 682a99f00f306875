"""meeteval's SegLST: a JSON array of segments, from any number of recordings."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rescore.formats.collection import timeline_of
from rescore.formats.format import Format, Holds, ReadOptions, Sample, WriteOptions
from rescore.formats.json_values import Json, json_records, write_json
from rescore.formats.transcription import Alternative, Segment, span_of, utterances_of
from rescore.lattice.paths import best_words
from rescore.lattice.utterance import Utterance, Word


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """Yields an utterance for each segment. Each session is a recording."""
    sessions = defaultdict[str, list[Segment]](list)
    for entry in json_records(path):
        sessions["_".join(entry["session_id"].label().split())].append(_segment(entry))
    return itertools.chain(*(utterances_of(x, path, name) for name, x in sessions.items()))


def _segment(entry: Json) -> Segment:
    """Times are optional, and may be strings. As lists, they are those of each word."""
    text = " ".join(each.text() for each in _listed(entry["words"]))
    keys = ("start_time", "end_time")
    is_timed = any(key in entry for key in keys)
    starts, ends = ([x.numeral() for x in _listed(entry[key])] if is_timed else [] for key in keys)
    words = []
    if starts and isinstance(entry["start_time"].value, list):
        if not len(starts) == len(ends) == len(text.split()):
            raise entry.error("must have a start_time and an end_time for each of its words")
        words = list(map(Word, text.split(), starts, ends))
    span = (starts[0], ends[-1]) if starts and ends else None
    if span and span[1] < span[0]:
        raise entry.error("ends before it starts")
    alternative = Alternative(text, words, entry.optional_number("confidence"))
    channel = "_".join((entry.optional_label("channel") or "").split()) or 1
    return Segment([alternative], span, entry.optional_label("speaker"), channel)


def _listed(value: Json) -> list[Json]:
    return value.items() if isinstance(value.value, list) else [value]


def write(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Writes an array with a segment for each utterance."""
    write_json(list(map(_entry, utterances)), path)


def _entry(utterance: Utterance) -> dict[str, Any]:
    """meeteval needs a speaker, so the channel stands in for one that is not known."""
    start, end = span_of(utterance) or (utterance.start, None)
    untimed = utterance.recording or utterance.id
    entry: dict[str, Any] = {
        "session_id": timeline_of(utterance) if start is not None else untimed,
        "speaker": utterance.speaker or utterance.channel,
        "words": utterance.text_of(best_words(utterance.lattice)),
    }
    if start is not None and end is not None:
        entry |= {"start_time": round(start, 6), "end_time": round(end, 6)}
    return entry | ({"channel": utterance.channel} if utterance.channel != "1" else {})


def recognises(sample: Sample) -> bool:
    """Whether it has `session_id` and `words`, and none of the keys of nested formats."""
    is_nested = sample.has_key("segments|results|hypotheses|alternatives")
    return sample.has_key("session_id") and sample.has_key("words") and not is_nested


FORMAT = Format(Holds.PATH, read, write, recognises)
