"""The JSON of mlm-scoring (Salazar et al. 2020)."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rescore.formats.fields import natural_order
from rescore.formats.format import Format, Holds, ReadOptions, WriteOptions
from rescore.formats.json_values import json_document, write_json
from rescore.formats.transcription import texts_by_tokens
from rescore.lattice.nbest import Hypothesis, from_nbest, totals
from rescore.lattice.utterance import Utterance


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """A list, with any reference, for each key of the document."""
    document = json_document(path)
    for key in document.names():
        record = document[key]
        names = sorted((name for name in record.names() if name != "ref"), key=natural_order)
        entries = [record[name] for name in names]
        hypotheses = [
            Hypothesis(entry["text"].text().split(), entry["score"].number()) for entry in entries
        ]
        texts = texts_by_tokens(entry["text"].text() for entry in entries)
        reference = record.optional_text("ref")
        yield Utterance(key, from_nbest(hypotheses), path, reference=reference, texts=texts)


def write(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Writes each list as `hyp_1`, `hyp_2` and so on, with whole scores."""
    records: dict[str, dict[str, Any]] = {}
    for utterance in utterances:
        record = records[utterance.id] = (
            {} if utterance.reference is None else {"ref": utterance.reference}
        )
        for rank, (text, score) in enumerate(totals(utterance.lattice), 1):
            record[f"hyp_{rank}"] = {"text": text, "score": score}
    write_json(records, path)


FORMAT = Format(
    Holds.LIST, read, write, lambda sample: sample.has_key(r"hyp_\d+"), holds_spaced_ids=True
)
