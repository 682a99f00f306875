"""HyPoradise's JSON: ranked hypotheses, often with no scores and no ids."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from rescore.formats.fields import name_of
from rescore.formats.format import Format, Holds, ReadOptions, WriteOptions
from rescore.formats.json_values import Json, json_document, write_json
from rescore.formats.transcription import texts_by_tokens
from rescore.lattice.nbest import Hypothesis, from_nbest, rank_scores, totals
from rescore.lattice.utterance import Utterance

_JOINT = re.compile(r"[.?!]\s+\S|\n\S")


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """A list for each record. One without an id is named by the file and its place there."""
    for number, record in enumerate(json_document(path).items(), 1):
        key = record["id"].label() if "id" in record else f"{name_of(path, '.json')}-{number}"
        # The lists are shuffled, so each is a recording of its own.
        yield Utterance(
            key,
            from_nbest(_hypotheses(record)),
            path,
            recording=key,
            reference=record.optional_text("output"),
            texts=texts_by_tokens(entry.text() for entry in _entries(record)),
        )


def _hypotheses(record: Json) -> list[Hypothesis]:
    texts = [tuple(entry.text().split()) for entry in _entries(record)]
    given = next((record[name] for name in ("score", "am_score") if name in record), None)
    scores = [entry.number() for entry in given.items()] if given else rank_scores(texts)
    if given and len(scores) != len(texts):
        raise given.error(f"has {len(scores)} scores for {len(texts)} hypotheses")
    return list(map(Hypothesis, texts, scores))


def _entries(record: Json) -> list[Json]:
    """`input1` is the best hypothesis. `input2` is the others, usually joined into one string."""
    if "input" in record or "input1" not in record:
        return record["input"].items()
    if "input2" in record and _joints(record["input2"]) > _joints(record["input1"]):
        raise record["input2"].error('joins its hypotheses into one string; list them as "input"')
    parts = [record[name] for name in ("input1", "input2") if name in record]
    return [x for part in parts for x in (part.items() if isinstance(part.value, list) else [part])]


def _joints(entry: Json) -> int:
    return len(_JOINT.findall(entry.value)) if isinstance(entry.value, str) else 0


def write(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Writes each list's texts, best first, without their scores."""
    records = []
    for utterance in utterances:
        reference = {} if utterance.reference is None else {"output": utterance.reference}
        records.append(
            {
                "id": utterance.id,
                "input": [text for text, _ in totals(utterance.lattice)],
                **reference,
            }
        )
    write_json(records, path)


FORMAT = Format(
    Holds.LIST, read, write, lambda sample: sample.has_key("input1?"), holds_spaced_ids=True
)
