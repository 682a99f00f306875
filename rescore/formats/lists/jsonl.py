"""Our own n-best format: one JSON object for each utterance, on a line."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from rescore.errors import quote
from rescore.formats.json_values import Json, json_records, write_json_lines
from rescore.formats.lists.carried import (
    carried_fields,
    confidence_fields,
    unknown_fields,
    with_times,
    word_fields,
)
from rescore.formats.options import ReadOptions, WriteOptions
from rescore.formats.registry import Format, Holds
from rescore.lattice.lattice import FINAL
from rescore.lattice.nbest import Hypothesis, from_nbest, rank_scores, to_nbest
from rescore.lattice.paths import best_paths
from rescore.lattice.timing import timed_parts
from rescore.lattice.utterance import Utterance, in_any_case
from rescore.lattice.weights import Weights

_MOST_TOKENS = 10**9
# A list whose scores go by another name is refused, and not ranked as if it had none.
_NAMES_A_SCORE = re.compile("score|prob|logp|likelihood|confidence|cost|loss", re.IGNORECASE)


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    for record in json_records(path):
        yield replace(utterance_of(record), passed_on=unknown_fields(record))


def utterance_of(record: Json) -> Utterance:
    entries = record["hypotheses"].items()
    has_lm = any("lm_score" in entry for entry in entries)
    texts = [tuple(entry["text"].text().split()) for entry in entries]
    scores = map(_score, entries) if any(map(_is_scored, entries)) else rank_scores(texts)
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


def _score(entry: Json) -> float:
    """An average must be summed again, or the LM's sum would favour short hypotheses."""
    if "score" in entry or "average_score" not in entry:
        return entry["score"].number()
    tokens = entry["tokens"]
    if not 0 <= tokens.number() <= _MOST_TOKENS or tokens.number() % 1:
        raise tokens.error(f"must be a count, not {quote(tokens.value)}")
    return entry["average_score"].number() * tokens.number()


def write(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    write_json_lines(map(record_of, utterances), path)


def record_of(utterance: Utterance) -> dict[str, Any]:
    """Rescored, `score` is the total. Otherwise the first pass's scores and weights stay apart."""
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
        rounded = {name: round(score, 6) for name, score in scores.items()}
        given = (in_any_case(by_text, hypothesis.words) or [{}]).pop(0)
        if "words" not in given and (parts := timed_parts(utterance, path)):
            given["words"] = [word_fields(word) for some in parts for word in some]
        if path is paths[0] and utterance.is_rescored and lattice.confidence is not None:
            confidences = lattice.confidence[path[lattice.word[path] > FINAL]].tolist()
            given |= confidence_fields(given, hypothesis.words, confidences)
        record["hypotheses"].append(
            {"text": utterance.text_of(hypothesis.words), **rounded, **given}
        )
    return record


FORMAT = Format(
    Holds.LIST,
    read,
    write,
    lambda sample: sample.has_key("hypotheses"),
    holds_spaced_ids=True,
    holds_confidences=True,
)
