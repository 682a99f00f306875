"""Our own n-best format: one JSON object for each utterance, on a line.

A field of another shape than ours is only passed on, as any recogniser may use the same name.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import Any

from rescore.formats.format import Format, Holds, ReadOptions, WriteOptions
from rescore.formats.json_values import Json, json_line, json_records, write_json_lines
from rescore.formats.transcription import Alternative, texts_by_tokens, times_by_words
from rescore.lattice.lattice import FINAL, Weights
from rescore.lattice.nbest import Hypothesis, from_nbest, rank_scores, to_nbest
from rescore.lattice.paths import best_paths
from rescore.lattice.timing import timed_parts
from rescore.lattice.utterance import Utterance, Word, in_any_case
from rescore.text.normalize import BOUNDARIES
from rescore.utils.errors import InputError, quote

Fields = dict[str, Any]

_OF_LINE = {"id", "recording", "lm_scale", "word_penalty", "hypotheses"}
_OF_HYPOTHESIS = {"text", "score", "lm_score", "graph_score"}
_AVERAGED = {"average_score", "tokens"}
_OF_LIVE_STAGE = {"first_pass_score", "model_scores", "confidence"}

_MOST_TOKENS = 10**9
# A list whose scores go by another name is refused, and not ranked as if it had none.
_NAMES_A_SCORE = re.compile("score|prob|logp|likelihood|confidence|cost|loss", re.IGNORECASE)


def with_times(utterance: Utterance, record: Json, entries: list[Json]) -> Utterance:
    """Adds a record's times, speaker and channel, and the word times of its `entries`."""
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
    """The fields of a record that rescoring ignores, as JSON for `Utterance.passed_on`.

    Repeats of a text stay in the order of their scores.
    """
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
    averaged = _AVERAGED if _is_averaged(entry) else set()
    return _OF_HYPOTHESIS | averaged | (_OF_LIVE_STAGE if "model_scores" in entry else set())


def carried_fields(utterance: Utterance) -> tuple[Fields, dict[tuple[str, ...], list[Fields]]]:
    """The fields to pass on: those of the record, and those of its hypotheses by their tokens."""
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
    """A timed word as a JSON object, without the fields that are unknown."""
    return {
        name: round(value, 6) if isinstance(value, float) else value
        for name, value in word._asdict().items()
        if value is not None
    }


def confidence_fields(
    hypothesis: Fields, tokens: Sequence[str], confidences: Sequence[float | None]
) -> Fields:
    """A hypothesis's `words` with these confidences; nothing if they are not one for each token."""
    words = hypothesis.get("words") or [{"word": token} for token in tokens]
    are_objects = isinstance(words, list) and all(isinstance(word, dict) for word in words)
    if not (are_objects and 0 < len(words) == len(tokens)):
        return {}
    return {"words": [x | {"confidence": y} for x, y in zip(words, confidences, strict=True)]}


def _without(fields: Fields, names: set[str]) -> Fields:
    return {name: value for name, value in fields.items() if name not in names}


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """An utterance for each record, which keeps any unknown fields to write them again."""
    for record in json_records(path):
        yield replace(utterance_of(record), passed_on=unknown_fields(record))


def utterance_of(record: Json) -> Utterance:
    """The utterance of one record. If no hypothesis has a score, their order gives one."""
    entries = record["hypotheses"].items()
    has_lm = any("lm_score" in entry for entry in entries)
    texts = [tuple(entry["text"].text().split()) for entry in entries]
    scores = _scores(entries) if any(map(_is_scored, entries)) else rank_scores(texts)
    hypotheses = [
        Hypothesis(
            words,
            score,
            entry["lm_score"].number() if has_lm else 0.0,
            entry["graph_score"].number() if "graph_score" in entry else 0.0,
        )
        for entry, words, score in zip(entries, texts, scores, strict=True)
    ]
    scale, penalty = (
        record[key].number() if key in record else 0.0 for key in ("lm_scale", "word_penalty")
    )
    recording = record["recording"].label() if "recording" in record else None
    lattice = from_nbest(hypotheses, Weights(scale, penalty))
    holds_old_lm = not has_lm and bool(lattice.graph.any())
    key = record["id"].label()
    bare = Utterance(key, lattice, record.path, record.line, recording, holds_old_lm=holds_old_lm)
    return with_times(bare, record, entries)


def _is_scored(entry: Json) -> bool:
    return any(_NAMES_A_SCORE.search(name) and name in entry for name in entry.names())


def _scores(entries: list[Json]) -> list[float]:
    """An average must be summed again, or the LM's sum would favour short hypotheses.

    The recogniser chose by the average, and a hypothesis that stops early may have a better sum.
    Then all are brought to the length of its choice, at that one's average, so that it stays first.
    """
    if not all(map(_is_averaged, entries)):
        return [math.prod(_average(x)) if _is_averaged(x) else x["score"].number() for x in entries]
    averages = list(map(_average, entries))
    sums = [own * tokens for own, tokens in averages]
    best, length = max(averages, key=itemgetter(0))
    if best * length >= max(sums):
        return sums
    return [(own - best) * max(tokens, 1) + best * length for own, tokens in averages]


def _is_averaged(entry: Json | Fields) -> bool:
    return "average_score" in entry and "score" not in entry


def _average(entry: Json) -> tuple[float, float]:
    """The score for each token, and their number."""
    tokens = entry["tokens"]
    if not 0 <= tokens.number() <= _MOST_TOKENS or tokens.number() % 1:
        raise tokens.error(f"must be a count, not {quote(tokens.value)}")
    return entry["average_score"].number(), tokens.number()


def write(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Writes each utterance's `record_of` on a line."""
    write_json_lines(map(record_of, utterances), path)


def hypothesis_fields(text: str, scores: Mapping[str, Any], given: Fields) -> Fields:
    """A hypothesis as it is written: its text, its rounded scores, and the input's other fields."""
    ours = {"text": text, **_rounded(scores)}
    return ours | _without(given, {*_OF_HYPOTHESIS, *ours})


def _rounded(scores: Mapping[str, Any]) -> Fields:
    return {name: _rounded(x) if isinstance(x, dict) else round(x, 6) for name, x in scores.items()}


def record_of(utterance: Utterance) -> dict[str, Any]:
    """An utterance as a record.

    Rescored, `score` is the total. Otherwise the first pass's scores and weights stay apart.
    """
    lattice, weights = utterance.lattice, utterance.lattice.weights
    record: dict[str, Any] = {"id": utterance.id}
    if utterance.recording is not None:
        record["recording"] = utterance.recording
    if not utterance.is_rescored and weights != Weights():
        record |= {"lm_scale": weights.lm_scale, "word_penalty": weights.word_penalty}
    has_lm, has_graph = lattice.lm.any(), lattice.graph.any() and not utterance.is_rescored
    of_line, by_text = carried_fields(utterance)
    record |= of_line | {"hypotheses": []}
    paths = best_paths(lattice)
    for path, hypothesis in zip(paths, to_nbest(lattice, paths), strict=True):
        scores = {
            "score": hypothesis.total(weights) if utterance.is_rescored else hypothesis.first_pass
        }
        if has_lm:
            scores["lm_score"] = hypothesis.lm
        if has_graph:
            scores["graph_score"] = hypothesis.graph
        given = (in_any_case(by_text, hypothesis.words) or [{}]).pop(0)
        if "words" not in given and (parts := timed_parts(utterance, path)):
            given["words"] = [word_fields(word) for some in parts for word in some]
        if path is paths[0] and utterance.is_rescored and lattice.confidence is not None:
            confidences = lattice.confidence[path[lattice.word[path] > FINAL]].tolist()
            given |= confidence_fields(given, hypothesis.words, confidences)
        text = utterance.text_of(hypothesis.words)
        record["hypotheses"].append(hypothesis_fields(text, scores, given))
    return record


FORMAT = Format(
    Holds.LIST,
    read,
    write,
    lambda sample: sample.has_key("hypotheses"),
    holds_spaced_ids=True,
    holds_confidences=True,
)
