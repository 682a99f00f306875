"""Amazon Transcribe's output. Its numbers are strings."""

from collections.abc import Iterator
from pathlib import Path

from rescore.formats.json_values import Json, json_document
from rescore.formats.options import ReadOptions
from rescore.formats.registry import Format, Holds
from rescore.formats.transcription import Alternative, Segment, sentences, utterances_of
from rescore.lattice.utterance import Utterance, Word


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    results = json_document(path)["results"]
    speakers = _speakers(results)
    if entries := results.each("segments"):  # only with ShowAlternatives
        return utterances_of((_segment(entry, speakers) for entry in entries), path)
    labels = results.get("channel_labels")
    segments = [
        segment
        for channel in (labels["channels"].items() if labels else [results])
        for segment in sentences(_words(channel["items"].items(), speakers), _channel(channel))
    ]
    return utterances_of(sorted(segments, key=lambda x: x.alternatives[0].words[0].start), path)


def _speakers(results: Json) -> dict[float, str]:
    """By the time that a word starts."""
    turns = labels.each("segments") if (labels := results.get("speaker_labels")) else []
    return {
        item["start_time"].numeral(): item["speaker_label"].label()
        for part in (*turns, results)
        for item in part.each("items")
        if "start_time" in item and "speaker_label" in item
    }


def _segment(entry: Json, speakers: dict[float, str]) -> Segment:
    alternatives = [
        Alternative(each["transcript"].text(), _words(each.each("items"), speakers))
        for each in entry["alternatives"].items()
    ]
    span = entry["start_time"].numeral(), entry["end_time"].numeral()
    return Segment(alternatives, span, channel=_channel(entry))


def _words(items: list[Json], speakers: dict[float, str]) -> list[Word]:
    """A punctuation mark is an item without times, which joins the word before."""
    words: list[Word] = []
    for item in items:
        best = next(iter(item.each("alternatives")), item)
        text = best["content"].text()
        if item.optional_text("type") != "punctuation":
            start, end = item["start_time"].numeral(), item["end_time"].numeral()
            confidence = best["confidence"].numeral() if "confidence" in best else None
            words.append(Word(text, start, end, confidence, speakers.get(start)))
        elif words:
            words[-1] = words[-1]._replace(word=words[-1].word + text)
    return words


def _channel(entry: Json) -> int:
    """There are two at most."""
    return 2 if entry.optional_text("channel_label") == "ch_1" else 1


FORMAT = Format(Holds.LIST, read, recognises=lambda sample: sample.has_key("jobName|transcripts"))
