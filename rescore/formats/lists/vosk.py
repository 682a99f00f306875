"""Vosk's results: a JSON object for each utterance, and a file for each recording."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rescore.formats.detect import Sample
from rescore.formats.fields import name_of
from rescore.formats.json_values import Json, json_values, without_arrays, write_json_lines
from rescore.formats.lists.carried import word_fields
from rescore.formats.options import ReadOptions, WriteOptions
from rescore.formats.registry import Format, Holds
from rescore.lattice.nbest import Hypothesis, from_nbest, totals, with_confidence
from rescore.lattice.paths import best_paths
from rescore.lattice.timing import timed_words
from rescore.lattice.utterance import Utterance, Word
from rescore.reading import read_text

# Vosk prints numbers in the locale's way, which in French or German is not JSON's.
_DECIMAL_COMMA = re.compile(r'("(?:conf|confidence|start|end)"\s*:\s*-?\d+),(?=\d)')


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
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
            confidences = [word["conf"].number() for word in _timed(result) if "conf" in word]
            lattice = with_confidence(from_nbest([_hypothesis(result, 0.0)]), confidences)
        if "id" in result:
            yield Utterance(result["id"].label(), lattice, path, result.line)
        else:
            # Vosk counts time from the start of the recording.
            key = name if len(results) == 1 else f"{name}-{number}"
            yield Utterance(key, lattice, path, result.line, recording=name, start=0.0)


def _timed(entry: Json) -> list[Json]:
    return entry["result"].items() if "result" in entry else []


def _hypothesis(entry: Json, score: float) -> Hypothesis:
    words = entry["text"].text().split()
    times = [(word["start"].number(), word["end"].number()) for word in _timed(entry)]
    return Hypothesis(words, score, times=times if len(times) == len(words) else None)


def write(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    write_json_lines(({"id": x.id, "alternatives": list(_entries(x))} for x in utterances), path)


def _entries(utterance: Utterance) -> Iterator[dict[str, Any]]:
    lattice = utterance.lattice
    for path, (text, score) in zip(best_paths(lattice), totals(lattice), strict=True):
        words = [word_fields(Word(*word[:3])) for word in timed_words(utterance, path)]
        yield {"text": text, "confidence": score} | ({"result": words} if words else {})


def recognises(sample: Sample) -> bool:
    is_plain_result = bool(re.match(r'\s*\{\s*"text"\s*:', sample.text))
    return is_plain_result or sample.has_key("alternatives|partial|result")


FORMAT = Format(Holds.LIST, read, write, recognises, holds_spaced_ids=True)
