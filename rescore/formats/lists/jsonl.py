"""Our own n-best format: one JSON object for each utterance, on a line."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rescore.formats.json_values import Json, json_lines, write_json_lines
from rescore.formats.options import ReadOptions, WriteOptions
from rescore.lattice.lattice import Weights
from rescore.lattice.lists import Hypothesis, fold, unfold
from rescore.lattice.utterance import Utterance


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    for record in json_lines(path):
        entries = record["hypotheses"].items()
        has_lm = any("lm_score" in entry for entry in entries)
        hypotheses = [_hypothesis(entry, has_lm) for entry in entries]
        scale, penalty = (
            record[key].number() if key in record else 0.0 for key in ("lm_scale", "word_penalty")
        )
        recording = record["recording"].label() if "recording" in record else None
        lattice = fold(hypotheses, Weights(scale, penalty))
        holds_old_lm = not has_lm and bool(lattice.graph.any())
        yield Utterance(
            record["id"].label(), lattice, path, record.line, recording, holds_old_lm=holds_old_lm
        )


def _hypothesis(entry: Json, has_lm: bool) -> Hypothesis:
    lm = entry["lm_score"].number() if has_lm else 0.0
    graph = entry["graph_score"].number() if "graph_score" in entry else 0.0
    return Hypothesis(entry["text"].text().split(), entry["score"].number(), lm, graph)


def write(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    write_json_lines(map(_record, utterances), path)


def _record(utterance: Utterance) -> dict[str, Any]:
    """Rescored, `score` is the total. Otherwise the first pass's scores and weights stay apart."""
    lattice, weights = utterance.lattice, utterance.lattice.weights
    record: dict[str, Any] = {"id": utterance.id}
    if utterance.recording is not None:
        record["recording"] = utterance.recording
    if not utterance.is_rescored and weights != Weights():
        record |= {"lm_scale": weights.lm_scale, "word_penalty": weights.word_penalty}
    has_lm, has_graph = lattice.lm.any(), lattice.graph.any() and not utterance.is_rescored
    record["hypotheses"] = []
    for hypothesis in unfold(lattice):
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
