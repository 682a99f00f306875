"""References: from a transcript file, or from a JSON list format or manifest that carries them."""

from collections.abc import Iterator
from pathlib import Path

from rescore.errors import InputError
from rescore.formats.detect import detect_format, is_json, read_head
from rescore.formats.fields import unique
from rescore.formats.lists.nemo import manifest_entries
from rescore.formats.options import ReadOptions
from rescore.formats.registry import load_format
from rescore.formats.transcripts import read_transcripts
from rescore.reading import rereadable
from rescore.text.reference import Reference


def read_references(path: Path, format: str | None = None) -> dict[str, Reference]:
    with rereadable(path) as file:
        if format or not is_json(read_head(file)):
            return read_transcripts(file, format)
        references = {}
        for key, (line, text) in unique(_carried(file), file).items():
            if text is None:
                raise InputError(f"utterance {key} carries no reference", file, line or None)
            references[key] = Reference(tuple(text.split()))
        return references


def _carried(path: Path) -> Iterator[tuple[int, str, str | None]]:
    if b'"audio_filepath"' in read_head(path):
        return manifest_entries(path)
    utterances = load_format(detect_format(path)).read(path, ReadOptions())
    return ((utterance.line or 0, utterance.id, utterance.reference) for utterance in utterances)
