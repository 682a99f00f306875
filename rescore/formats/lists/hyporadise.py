"""HyPoradise's JSON: ranked hypotheses, with no scores and no ids."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from rescore.formats.fields import name_of
from rescore.formats.json_values import Json, json_document, write_json
from rescore.formats.options import ReadOptions, WriteOptions
from rescore.lattice.nbest import by_rank, totals
from rescore.lattice.utterance import Utterance


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    for number, record in enumerate(json_document(path).items(), 1):
        key = record["id"].label() if "id" in record else f"{name_of(path, '.json')}-{number}"
        # The lists are shuffled, so each is a recording of its own.
        yield Utterance(
            key,
            by_rank(_texts(record)),
            path,
            recording=key,
            reference=record.optional_text("output"),
        )


def _texts(record: Json) -> list[str]:
    if "input1" not in record:
        return [entry.text() for entry in record["input"].items()]
    parts = [record[name] for name in ("input1", "input2") if name in record]
    entries = [
        entry
        for part in parts
        for entry in (part.items() if isinstance(part.value, list) else [part])
    ]
    return [entry.text() for entry in entries]


def write(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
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
