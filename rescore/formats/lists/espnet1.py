"""ESPnet1's `data.json`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from rescore.formats.format import Format, Holds, ReadOptions, WriteOptions
from rescore.formats.json_values import json_document, write_json
from rescore.lattice.nbest import Hypothesis, from_nbest, totals
from rescore.lattice.utterance import Utterance


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """A list, with any reference, for each entry of `utts`."""
    utterances = json_document(path)["utts"]
    for key in utterances.names():
        entries = utterances[key]["output"].items()
        hypotheses = [
            Hypothesis(_words(entry["rec_text"].text()), entry["score"].number())
            for entry in entries
        ]
        reference = entries[0].optional_text("text") if entries else None
        yield Utterance(key, from_nbest(hypotheses), path, reference=reference)


def _words(text: str) -> list[str]:
    return text.replace("<eos>", " ").replace("<space>", " ").replace("▁", " ").split()


def write(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Writes each list under `utts`, with whole scores and any reference."""
    records = {}
    for utterance in utterances:
        reference = {} if utterance.reference is None else {"text": utterance.reference}
        scored = totals(utterance.lattice)
        records[utterance.id] = {
            "output": [
                {"rec_text": f"{text}<eos>", "score": score, **reference} for text, score in scored
            ]
        }
    write_json({"utts": records}, path)


FORMAT = Format(
    Holds.LIST, read, write, lambda sample: sample.has_key("utts"), holds_spaced_ids=True
)
