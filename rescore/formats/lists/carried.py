"""The fields of `jsonl` that play no part in scoring: times, speakers, and those we do not know.

A field of another shape than ours is only passed on, as any recogniser may use the same name.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rescore.errors import InputError
from rescore.formats.json_values import Json, json_line
from rescore.formats.transcription import Alternative, texts_by_tokens, times_by_words
from rescore.lattice.utterance import Utterance, Word
from rescore.text.words import BOUNDARIES

Fields = dict[str, Any]

_OF_LINE = {"id", "recording", "lm_scale", "word_penalty", "hypotheses"}
_OF_HYPOTHESIS = {"text", "score", "lm_score", "graph_score"}
_AVERAGED = {"average_score", "tokens"}
_OF_LIVE_STAGE = {"first_pass_score", "model_scores", "confidence"}


def with_times(utterance: Utterance, record: Json, entries: list[Json]) -> Utterance:
    start = end = speaker = channel = None
    with suppress(InputError):
        start, end = record.optional_number("start"), record.optional_number("end")
    with suppress(InputError):
        speaker, channel = record.optional_label("speaker"), record.optional_label("channel")
    timed = [Alternative(each["text"].text(), _words(each)) for each in entries if "words" in each]
    return replace(
        utterance,
        start=start,
        end=end,
        speaker=speaker,
        channel="_".join((channel or "").split()) or utterance.channel,
        timed=times_by_words(timed, start, end),
        texts=texts_by_tokens(each["text"].text() for each in entries),
    )


def _words(entry: Json) -> list[Word]:
    with suppress(InputError):
        return [
            Word(
                word.optional_text("word", "text") or "",
                word["start"].number(),
                word["end"].number(),
                word.optional_number("confidence"),
                word.optional_label("speaker"),
            )
            for word in entry["words"].items()
            if "start" in word and "end" in word
        ]
    return []


def unknown_fields(record: Json) -> str | None:
    """What `Utterance.passed_on` holds. Repeats of a text stay in the order of their scores."""
    line, entries = _without(record.value, _OF_LINE), record.value["hypotheses"]
    if not line and not any(entry.keys() - _used(entry) for entry in entries):
        return None
    ranked = sorted(entries, key=lambda entry: -(entry.get("score") or 0))
    kept = [_without(entry, _used(entry) - {"text"}) for entry in ranked]
    try:
        return json_line(line | {"hypotheses": kept})
    except InputError as error:
        raise InputError(error.message, record.path, record.line) from error


def _used(entry: Fields) -> set[str]:
    averaged = _AVERAGED if "average_score" in entry and "score" not in entry else set()
    return _OF_HYPOTHESIS | averaged | (_OF_LIVE_STAGE if "model_scores" in entry else set())


def carried_fields(utterance: Utterance) -> tuple[Fields, dict[tuple[str, ...], list[Fields]]]:
    """Those of its line, and those of the hypotheses with each text."""
    line = json.loads(utterance.passed_on or "{}")
    has_moved = utterance.start not in (None, line.get("start"))
    by_text = defaultdict(list)
    for entry in line.pop("hypotheses", []):
        text = tuple(word for word in entry.pop("text").split() if word not in BOUNDARIES)
        by_text[text].append(_without(entry, {"words"} if has_moved else set()))
    for name, time in (("start", utterance.start), ("end", utterance.end)):
        if time is not None and line.get(name) != time:
            line[name] = round(time, 6)
    if utterance.speaker is not None:
        line.setdefault("speaker", utterance.speaker)
    if utterance.channel != "1":
        line.setdefault("channel", utterance.channel)
    return line, by_text


def word_fields(word: Word) -> Fields:
    return {
        name: round(value, 6) if isinstance(value, float) else value
        for name, value in word._asdict().items()
        if value is not None
    }


def confidence_fields(
    hypothesis: Fields, tokens: Sequence[str], confidences: Sequence[float | None]
) -> Fields:
    """Its `words` with these confidences, unless it has some that are not one for each token."""
    words = hypothesis.get("words") or [{"word": token} for token in tokens]
    are_objects = isinstance(words, list) and all(isinstance(word, dict) for word in words)
    if not (are_objects and 0 < len(words) == len(tokens)):
        return {}
    return {"words": [x | {"confidence": y} for x, y in zip(words, confidences, strict=True)]}


def _without(fields: Fields, names: set[str]) -> Fields:
    return {name: value for name, value in fields.items() if name not in names}
