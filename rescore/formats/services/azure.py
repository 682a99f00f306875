"""Azure Speech's results: of batch and fast transcription, and of its SDK and short-audio API."""

from collections.abc import Iterator
from pathlib import Path

from rescore.errors import quote
from rescore.formats.detect import Sample
from rescore.formats.json_values import Json, json_documents, without_arrays
from rescore.formats.options import ReadOptions
from rescore.formats.registry import Format, Holds
from rescore.formats.transcription import Alternative, Segment, utterances_of
from rescore.lattice.nbest import Span
from rescore.lattice.utterance import Utterance, Word

_TICKS = 10_000_000  # in a second
# The keys of an offset and a duration, and how many of their units make a second.
_CLOCKS = (
    ("offsetInTicks", "durationInTicks", _TICKS),
    ("offsetMilliseconds", "durationMilliseconds", 1000),
    ("Offset", "Duration", _TICKS),
)


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    documents = without_arrays(json_documents(path))
    return utterances_of((_segment(each) for whole in documents for each in _phrases(whole)), path)


def _phrases(document: Json) -> list[Json]:
    if "RecognitionStatus" in document or "NBest" in document:
        return [document]
    return (document.get("phrases") or document["recognizedPhrases"]).items()


def _segment(phrase: Json) -> Segment:
    status = phrase.get("recognitionStatus", "RecognitionStatus")
    if status and status.value in ("Failure", "Error"):
        raise status.error(f"is {quote(status.value)}; recognise this audio again")
    return Segment(
        [_alternative(entry) for entry in phrase.each("nBest", "NBest") or [phrase]],
        _span(phrase),
        phrase.optional_label("speaker", "SpeakerId"),
        int(phrase.optional_number("channel", "Channel") or 0) + 1,
    )


def _alternative(entry: Json) -> Alternative:
    words = [
        Word(
            word.optional_text("displayText", "word", "Word", "text") or "",
            *span,
            word.optional_number("confidence", "Confidence"),
        )
        for word in entry.each("displayWords", "DisplayWords", "words", "Words")
        if (span := _span(word))
    ]
    text = entry.optional_text("display", "Display", "DisplayText", "text", "lexical", "Lexical")
    return Alternative(text or "", words, entry.optional_number("confidence", "Confidence"))


def _span(entry: Json) -> Span | None:
    for offset, duration, units in _CLOCKS:
        if offset in entry:
            start = entry[offset].number()
            return start / units, (start + entry[duration].number()) / units
    return None


def recognises(sample: Sample) -> bool:
    return sample.has_key(
        "(?:combined)?[rR]ecognizedPhrases|combinedPhrases|RecognitionStatus|NBest"
    )


FORMAT = Format(Holds.LIST, read, recognises=recognises)
