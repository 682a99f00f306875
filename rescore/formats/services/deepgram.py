"""Deepgram's response for a recording, or the messages of its stream."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from rescore.formats.format import Format, Holds, ReadOptions, Sample
from rescore.formats.json_values import Json, json_documents, without_arrays
from rescore.formats.transcription import (
    Alternative,
    Segment,
    in_order,
    joined,
    sentences,
    utterances_of,
)
from rescore.lattice.utterance import Utterance, Word


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """The utterances of each response or message in the file."""
    documents = without_arrays(json_documents(path))
    return utterances_of((segment for each in documents for segment in _segments(each)), path)


def _segments(document: Json) -> Iterable[Segment]:
    if "type" in document or "channel" in document:
        return _of_message(document)
    results = document["results"]
    lists = [_alternatives(channel) for channel in results["channels"].items()]
    # Alternatives span a whole channel, so only a transcript without them can be cut.
    if any(len(entries) != 1 or (entries[0].text and not entries[0].words) for entries in lists):
        return (Segment(entries, channel=number) for number, entries in enumerate(lists, 1))
    if entries := results.each("utterances"):
        return map(_of_utterance, entries)
    return in_order(
        segment
        for number, (best,) in enumerate(lists, 1)
        for segment in sentences(
            best.text or joined(x.word for x in best.words), best.words, number
        )
    )


def _of_message(message: Json) -> Iterator[Segment]:
    """Interim results, silences and other events are passed over."""
    if "is_final" in message and message["is_final"].value:
        start, alternatives = message["start"].number(), _alternatives(message["channel"])
        channel = int(index[0].number()) if (index := message.each("channel_index")) else 0
        if any(each.text for each in alternatives):
            span = start, start + message["duration"].number()
            yield Segment(alternatives, span, channel=channel + 1)


def _of_utterance(entry: Json) -> Segment:
    span = entry["start"].number(), entry["end"].number()
    channel = int(entry.optional_number("channel") or 0) + 1
    return Segment([_alternative(entry)], span, entry.optional_label("speaker"), channel)


def _alternatives(channel: Json) -> list[Alternative]:
    return [_alternative(entry) for entry in channel["alternatives"].items()]


def _alternative(entry: Json) -> Alternative:
    words = [
        Word(
            word.optional_text("punctuated_word") or word["word"].text(),
            word["start"].number(),
            word["end"].number(),
            word.optional_number("confidence"),
            word.optional_label("speaker"),
        )
        for word in entry.each("words")
    ]
    return Alternative(entry["transcript"].text(), words, entry.optional_number("confidence"))


def recognises(sample: Sample) -> bool:
    """Whether the JSON has Deepgram's `transaction_key`, or its channels of alternatives."""
    opening = r'"channels?"\s*:\s*\[?\s*\{\s*"(?:alternatives|search|detected_language)"'
    return sample.has_key("transaction_key") or (
        sample.is_json and bool(re.search(opening, sample.text))
    )


FORMAT = Format(Holds.LIST, read, recognises=recognises)
