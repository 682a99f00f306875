"""Amazon Transcribe's output. Its numbers are strings."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from rescore.formats.format import Format, Holds, ReadOptions
from rescore.formats.json_values import Json, json_document
from rescore.formats.transcription import (
    Alternative,
    Segment,
    in_order,
    joined,
    sentences,
    utterances_of,
)
from rescore.lattice.utterance import Utterance, Word

_Spoken = tuple[str, float, float]  # a word, its start and its end


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """The utterances of a job's result: its segments with alternatives, or else its items."""
    results = json_document(path)["results"]
    speakers, labels = _speakers(results), results.get("channel_labels")
    channels = labels["channels"].items() if labels else []
    if entries := results.each("segments"):  # only with ShowAlternatives
        spoken = {
            _channel(each): {word[:3] for word in _words(each["items"].items(), {})}
            for each in channels
        }
        return utterances_of((_segment(entry, speakers, spoken) for entry in entries), path)
    text = " ".join(each["transcript"].text() for each in results.each("transcripts"))
    # The transcript mixes the channels, so there it tells only how their words are spaced.
    spaces = _spaces(text, results.each("items")) if channels else {}
    segments: list[Segment] = []
    for channel in channels or [results]:
        items = channel["items"].items()
        own = joined(map(_content, items), spaces) if channels or not text.strip() else text
        segments += sentences(own, _words(items, speakers), _channel(channel))
    return utterances_of(in_order(segments) if channels else segments, path)


def _speakers(results: Json) -> dict[float, str]:
    """By the time that a word starts."""
    turns = labels.each("segments") if (labels := results.get("speaker_labels")) else []
    return {
        item["start_time"].numeral(): item["speaker_label"].label()
        for part in (*turns, results)
        for item in part.each("items")
        if "start_time" in item and "speaker_label" in item
    }


def _spaces(text: str, items: list[Json]) -> dict[tuple[str, str], str]:
    """What the transcript has between each two neighbouring items of one channel."""
    spaces, end = {}, 0
    for before, item in zip([None, *items], items, strict=False):
        if (start := text.find(_content(item), end)) < 0 or text[end:start].strip():
            break
        if before and _channel(before) == _channel(item):
            spaces[_content(before), _content(item)] = text[end:start]
        end = start + len(_content(item))
    return spaces


def _segment(entry: Json, speakers: dict[float, str], spoken: dict[int, set[_Spoken]]) -> Segment:
    """A segment seldom names its channel, which is then the one that has most of its words."""
    alternatives = [
        Alternative(each["transcript"].text(), _words(each.each("items"), speakers))
        for each in entry["alternatives"].items()
    ]
    words = [word for each in alternatives for word in each.words]
    votes = Counter(x for word in words for x in spoken if word[:3] in spoken[x])
    is_named = "channel_label" in entry or not votes
    span = entry["start_time"].numeral(), entry["end_time"].numeral()
    return Segment(
        alternatives,
        span,
        channel=_channel(entry) if is_named else max(votes, key=votes.__getitem__),
    )


def _words(items: list[Json], speakers: dict[float, str]) -> list[Word]:
    """A punctuation mark is an item without times."""
    words = []
    for item in items:
        if item.optional_text("type") != "punctuation":
            start, end = item["start_time"].numeral(), item["end_time"].numeral()
            confidence = _best(item).optional_number("confidence")
            speaker = item.optional_label("speaker_label") or speakers.get(start)
            words.append(Word(_content(item), start, end, confidence, speaker))
    return words


def _best(item: Json) -> Json:
    return next(iter(item.each("alternatives")), item)


def _content(item: Json) -> str:
    return _best(item)["content"].text()


def _channel(entry: Json) -> int:
    """There are two at most."""
    return 2 if entry.optional_text("channel_label") == "ch_1" else 1


FORMAT = Format(Holds.LIST, read, recognises=lambda sample: sample.has_key("jobName|transcripts"))
