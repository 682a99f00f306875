"""Vosk's results: a JSON object for each utterance, and a file for each recording."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rescore.formats.fields import name_of
from rescore.formats.format import Format, Holds, ReadOptions, Sample, WriteOptions
from rescore.formats.json_values import Json, json_values, without_arrays, write_json_lines
from rescore.formats.lists.jsonl import word_fields
from rescore.formats.transcription import texts_by_tokens
from rescore.lattice.nbest import Hypothesis, from_nbest, totals, with_confidence
from rescore.lattice.paths import best_paths
from rescore.lattice.timing import fit_times, timed_words
from rescore.lattice.utterance import Utterance, Word
from rescore.utils.reading import read_text

# Vosk prints numbers in the locale's way, which in French or German is not JSON's.
_DECIMAL_COMMA = re.compile(r'("(?:conf|confidence|start|end)"\s*:\s*-?\d+),(?=\d)')


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """An utterance for each final result. Partial results are skipped."""
    text = _DECIMAL_COMMA.sub(r"\1.", read_text(path))
    values = without_arrays(json_values(text, path, 1))
    results = [value for value in values if "partial" not in value]
    name = name_of(path, ".json", ".jsonl", ".txt")
    for number, result in enumerate(results, 1):
        if "alternatives" in result:
            entries = result["alternatives"].items()
            lattice = from_nbest(
                [_hypothesis(entry, entry["confidence"].number()) for entry in entries]
            )
        else:
            entries, lattice = [result], from_nbest([_hypothesis(result, 0.0)])
        if len(entries) == 1:
            lattice = with_confidence(lattice, _words(entries[0]))
        texts = texts_by_tokens(entry["text"].text() for entry in entries)
        if "id" in result:
            yield Utterance(result["id"].label(), lattice, path, result.line, texts=texts)
        else:
            # Vosk counts time from the start of the recording.
            key = name if len(results) == 1 else f"{name}-{number}"
            yield Utterance(key, lattice, path, result.line, recording=name, start=0.0, texts=texts)


def _words(entry: Json) -> list[Word]:
    """One for each word of the text, if there are times."""
    words = [
        Word(x["word"].text(), x["start"].number(), x["end"].number(), x.optional_number("conf"))
        for x in entry.each("result")
    ]
    return words and fit_times(entry["text"].text().split(), words, is_own=True)


def _hypothesis(entry: Json, score: float) -> Hypothesis:
    times = [word[1:3] for word in _words(entry)]
    return Hypothesis(entry["text"].text().split(), score, times=times or None)


def write(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Writes each utterance on a line, with its hypotheses as `alternatives`."""
    write_json_lines(({"id": x.id, "alternatives": list(_entries(x))} for x in utterances), path)


def _entries(utterance: Utterance) -> Iterator[dict[str, Any]]:
    lattice = utterance.lattice
    for path, (text, score) in zip(best_paths(lattice), totals(lattice), strict=True):
        words = list(map(_fields, timed_words(utterance, path)))
        entry = {"text": utterance.text_of(text.split()), "confidence": score}
        yield entry | ({"result": words} if words else {})


def _fields(word: Word) -> dict[str, Any]:
    fields = word_fields(word._replace(speaker=None))
    return {"conf" if name == "confidence" else name: value for name, value in fields.items()}


def recognises(sample: Sample) -> bool:
    """Whether the JSON begins with `text`, or has one of Vosk's other keys."""
    is_plain_result = bool(re.match(r'\s*\{\s*"text"\s*:', sample.text))
    return is_plain_result or sample.has_key("alternatives|partial|result")


FORMAT = Format(Holds.LIST, read, write, recognises, holds_spaced_ids=True)
