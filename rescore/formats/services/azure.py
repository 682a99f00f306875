"""Azure Speech's results: of batch and fast transcription, and of its SDK and short-audio API."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from rescore.formats.format import Format, Holds, ReadOptions, Sample
from rescore.formats.json_values import Json, json_documents, without_arrays
from rescore.formats.transcription import Alternative, Segment, joined, utterances_of
from rescore.lattice.nbest import Span
from rescore.lattice.timing import fit_times
from rescore.lattice.utterance import Utterance, Word
from rescore.text.alignment import align, runs
from rescore.text.characters import split_unspaced
from rescore.text.normalize import word_key
from rescore.text.sentences import ends_sentence
from rescore.utils.errors import quote

_TICKS = 10_000_000  # in a second
# The keys of an offset and a duration, and how many of their units make a second.
_CLOCKS = (
    ("offsetInTicks", "durationInTicks", _TICKS),
    ("OffsetInTicks", "DurationInTicks", _TICKS),
    ("offsetMilliseconds", "durationMilliseconds", 1000),
    ("Offset", "Duration", _TICKS),
)
_PUNCTUATION = ".,?!:;。，、？！؟،।"


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """An utterance for each phrase of each result in the file."""
    documents = without_arrays(json_documents(path))
    return utterances_of((_segment(each) for whole in documents for each in _phrases(whole)), path)


def _phrases(document: Json) -> list[Json]:
    if "RecognitionStatus" in document or "NBest" in document:
        return [document]
    return (document.get("phrases", "RecognizedPhrases") or document["recognizedPhrases"]).items()


def _segment(phrase: Json) -> Segment:
    status = phrase.get("recognitionStatus", "RecognitionStatus")
    if status and status.value in ("Failure", "Error"):
        raise status.error(f"is {quote(status.value)}; recognise this audio again")
    return Segment(
        _alternatives(phrase),
        _span(phrase),
        phrase.optional_label("speaker", "SpeakerId"),
        int(phrase.optional_number("channel", "Channel") or 0) + 1,
    )


def _alternatives(phrase: Json) -> list[Alternative]:
    """Only the best entry has a display form. The others take it where they have its words."""
    entries = phrase.each("nBest", "NBest") or [phrase]
    if chosen := phrase.optional_text("DisplayText"):  # the SDK's own choice need not come first
        entries.sort(key=lambda entry: entry.optional_text("Display") != chosen)
    best, *others = map(_alternative, entries)
    best = best._replace(text=chosen or best.text)
    lexical, *spoken = (entry.optional_text("lexical", "Lexical") or "" for entry in entries)
    alternatives = {best.text: best}
    for other, words in zip(others, spoken, strict=True):
        if lexical and words and _units(other.text) == _units(words):
            other = other._replace(text=_displayed(words, lexical, best.text))
        alternatives.setdefault(other.text, other)
    return list(alternatives.values())


def _alternative(entry: Json) -> Alternative:
    """Only the lexical words have confidences."""
    words, shown = _words(entry, "words", "Words"), _words(entry, "displayWords", "DisplayWords")
    if words and shown:
        fitted = fit_times([word.word for word in shown], words, is_own=True)
        shown = [
            word._replace(confidence=lexical.confidence) if word.confidence is None else word
            for word, lexical in zip(shown, fitted, strict=True)
        ]
    text = entry.optional_text("display", "Display", "DisplayText", "text", "lexical", "Lexical")
    return Alternative(
        text or "", shown or words, entry.optional_number("confidence", "Confidence")
    )


def _words(entry: Json, *keys: str) -> list[Word]:
    return [
        Word(text, *span, word.optional_number("confidence", "Confidence"))
        for word in entry.each(*keys)
        if (text := word.optional_text("displayText", "DisplayText", "word", "Word", "text"))
        and (span := _span(word))
    ]


def _displayed(text: str, lexical: str, display: str) -> str:
    """`text`, with the digits, capitals and punctuation that turn `lexical` into `display`."""
    old, new = _units(lexical), _units(text)
    if not (old and display.strip()):
        return text
    becomes: list[list[str]] = [[] for _ in old]  # an inserted word goes with the one before
    latest = 0
    for of_old, of_new in align(old, new):
        latest = of_old or latest
        if of_new is not None:
            becomes[latest].append(new[of_new])
    written = ""
    for shown, low, high in _display_forms(display, old):
        words, before = list(itertools.chain(*becomes[low:high])), old[low:high]
        if words != before:
            opening = shown[: len(shown) - len(shown.lstrip().lstrip("¿¡"))]
            body = shown.rstrip(_PUNCTUATION)
            if words[: len(before)] == before:
                words[: len(before)] = [body[len(opening) :]]
            elif words and body[len(opening) :][:1].isupper() and ends_sentence(written or "."):
                words[0] = _capitalised(words[0])
            if not words and body != shown:  # its mark replaces that of the word before
                written = written.rstrip(_PUNCTUATION)
            shown = (opening + joined(words) if words else "") + shown[len(body) :]
        written += shown
    written = written.lstrip(_PUNCTUATION + " ")
    return _capitalised(written) if display[0].isupper() else written


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def _display_forms(display: str, lexical: list[str]) -> Iterator[tuple[str, int, int]]:
    """Cuts `display` into stretches, each with the range of the lexical words that it is for."""
    units, ends = _units(display), [0]
    for unit in units:
        ends.append(display.index(unit, ends[-1]) + len(unit))
    bare = ([word_key(x.strip(_PUNCTUATION)) for x in some] for some in (units, lexical))
    for is_equal, shown, spoken in runs(*bare):
        first, last, low, high = shown.start, shown.stop, spoken.start, spoken.stop
        if not is_equal:
            yield display[ends[first] : ends[last]], low, high
        for at in range(last - first) if is_equal else ():
            yield display[ends[first + at] : ends[first + at + 1]], low + at, low + at + 1


def _units(text: str) -> list[str]:
    return [unit for token in text.split() for unit in split_unspaced(token)]


def _span(entry: Json) -> Span | None:
    for offset, duration, units in _CLOCKS:
        if offset in entry:
            start = entry[offset].numeral()
            return start / units, (start + entry[duration].numeral()) / units
    return None


def recognises(sample: Sample) -> bool:
    """Whether the JSON has a key that only Azure's results use."""
    return sample.has_key(
        "(?:combined)?[rR]ecognizedPhrases|combinedPhrases|RecognitionStatus|NBest"
    )


FORMAT = Format(Holds.LIST, read, recognises=recognises)
