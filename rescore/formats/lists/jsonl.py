"""Our own n-best format: one JSON object for each utterance, on a line."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rescore.errors import quote
from rescore.formats.json_values import Json, json_records, write_json_lines
from rescore.formats.options import ReadOptions, WriteOptions
from rescore.formats.registry import Format, Holds
from rescore.lattice.lattice import Weights
from rescore.lattice.nbest import Hypothesis, from_nbest, rank_scores, to_nbest
from rescore.lattice.utterance import Utterance

_MOST_TOKENS = 10**9
# A list whose scores go by another name is refused, and not ranked as if it had none.
_NAMES_A_SCORE = re.compile("score|prob|logp|likelihood|confidence|cost|loss", re.IGNORECASE)


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    return map(utterance_of, json_records(path))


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
    return Utterance(key, lattice, record.path, record.line, recording, holds_old_lm=holds_old_lm)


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
    record["hypotheses"] = []
    for hypothesis in to_nbest(lattice):
        scores = {
            "score": hypothesis.total(weights) if utterance.is_rescored else hypothesis.first_pass
        }
        if has_lm:
            scores["lm_score"] = hypothesis.lm
        if has_graph:
            scores["graph_score"] = hypothesis.graph
        rounded = {name: round(score, 6) for name, score in scores.items()}
        record["hypotheses"].append({"text": " ".join(hypothesis.words), **rounded})
    return record


FORMAT = Format(
    Holds.LIST, read, write, lambda sample: sample.has_key("hypotheses"), holds_spaced_ids=True
)
