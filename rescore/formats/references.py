"""Any file or folder that holds a transcript, as references, as hypotheses, or as prose.

Transcripts with ids of their own come as `Reference`s. Those of a whole recording, such as
subtitles, a recogniser's JSON or plain text, come as `Passage`s, which `pairing.py` cuts anew.
"""

import csv
import itertools
import logging
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal

from rescore.formats import ids
from rescore.formats.collection import timeline_of
from rescore.formats.fields import name_of, natural_order, unique
from rescore.formats.format import ReadOptions, Sample
from rescore.formats.inputs import detect_format
from rescore.formats.json_values import Json, json_records
from rescore.formats.lists.nemo import manifest_entries
from rescore.formats.nist import nist_format
from rescore.formats.registry import load_format
from rescore.formats.segments import Passage
from rescore.formats.transcripts import LINE, READERS, read_transcripts
from rescore.lattice.lattice import FINAL
from rescore.lattice.paths import best_path
from rescore.lattice.timing import spread, timed_words
from rescore.lattice.utterance import Utterance
from rescore.text.reference import Reference
from rescore.utils.errors import InputError, name_some, quote
from rescore.utils.reading import content_suffix, read_lines, rereadable

logger = logging.getLogger(__name__)

# A list of hypotheses gives the reference that it carries, its best hypothesis, or what it has.
Role = Literal["reference", "hypothesis", "prose"]

_SUBTITLES = ("srt", "vtt")
_SUFFIXES = (".srt", ".vtt", ".json", ".jsonl", ".txt", ".lab", ".trn", ".stm", ".ctm")
_ID_KEYS = ("id", "utt_id", "utterance_id", "utt", "key", "file_name", "file", "path", "audio")
# Timed records with ids of their own. A recogniser only counts its segments.
_NAMED_SEGMENT = re.compile(
    r'\s*(?:\[\s*)?\{(?=[^{}]*"start")[^{}]*"(?:id|utt_id|utterance_id|utt|key)"\s*:\s*"(?!seg|\d+")'
)
_TEXT_KEYS = ("text", "transcript", "transcription", "sentence", "reference", "txt")
_HYPOTHESIS_KEYS = ("pred_text", "prediction", "hypothesis")


def read_references(
    path: Path,
    format: str | None = None,
    names: Collection[str] | None = None,
    role: Role = "reference",
) -> dict[str, Reference]:
    """The transcripts of a file, or of all the files in a folder, by id.

    `names` are the ids and recordings that they will be set against, if those are known.
    """
    if not path.is_dir():
        with rereadable(path) as file:
            return _read_file(file, format, names, role)
    found: dict[str, Reference] = {}
    origins: dict[str, Path] = {}
    for file in transcript_files(path):
        own = _read_file(file, format, names or (), role)
        if next(iter(own), LINE).startswith(LINE):
            name, parts = name_of(file, *_SUFFIXES), (x for y in own.values() for x in y.parts)
            own = {name: Passage(tuple(parts), recording=name)}
        for name, each in own.items():
            is_passage = isinstance(each, Passage)
            name = each.recording if isinstance(each, Passage) else name
            if (other := origins.setdefault(name, file)) != file:
                advice = "; keep one of them in the folder" * is_passage
                raise InputError(f"{quote(name)} is also in {other}{advice}", file)
        # A recording `a-1` may be named like a cue of the recording `a`.
        found |= {f"{key} of {file.name}" if key in found else key: x for key, x in own.items()}
    return found


def transcript_files(folder: Path, *, warns: bool = True) -> list[Path]:
    """The files at any depth that are named as transcripts. Audio may lie beside them."""
    entries = (x for x in folder.rglob("*") if x.is_file())
    files = [x for x in entries if not any(y[0] == "." for y in x.relative_to(folder).parts)]
    chosen = {x for x in files if content_suffix(x) in _SUFFIXES or x.name == "text"}
    if warns and not chosen:
        raise InputError(f"no file in this folder ends in {', '.join(_SUFFIXES)}", folder)
    if warns and (others := sorted(x.name for x in files if x not in chosen)):
        logger.warning("%s: not reading %s", folder, name_some(others))
    return sorted(chosen, key=lambda path: natural_order(str(path)))


def doubtful_ids(path: Path) -> set[str] | None:
    """The first words of a plain file's lines, if those might be speech. None if it is clear."""
    if path.is_dir() or _structured_format(path) or nist_format(path):
        return None
    if ids.surely_have_ids(lines := ids.first_lines(path)) and not ids.other_layout(lines):
        return None
    firsts = {ids.bare_name(line.split()[0]) for line in lines}
    return set() if ids.lacks_ids(lines) or len(firsts) < len(lines) else firsts


def read_prose(path: Path) -> Iterator[str]:
    """The lines of a file's or a folder's words, without ids, times or markup.

    A blank line ends each transcript. A sentence may run on from one cue into the next.
    """
    for name in transcript_files(path) if path.is_dir() else [path]:
        with rereadable(name) as file:
            yield from _prose_of(file)
        yield ""


def passage_of(utterance: Utterance, *, has_channels: bool = True) -> Passage:
    """An utterance's best hypothesis, with its place in the recording."""
    lattice, start, end = utterance.lattice, utterance.start, utterance.end
    words, tokens = timed_words(utterance, path := best_path(lattice)), lattice.spell(path)
    if words:
        start = words[0].start
    elif start is not None and end is not None:
        words = list(spread(tokens, start, end))
    return Passage(
        tuple(tokens),
        midpoints=tuple((word.start + word.end) / 2 for word in words) or None,
        recording=utterance.recording or timeline_of(utterance),
        channel=utterance.channel if has_channels else None,
        start=None if utterance.start is None else start,
        alternatives={lattice.words[x] for x in set(lattice.word.tolist()) if x > FINAL},
    )


def _structured_format(path: Path) -> str | None:
    """The format of subtitles or of JSON."""
    is_json, format = Sample.of(path).is_json, detect_format(path)
    return format if is_json or format in _SUBTITLES else None


def _read_file(
    path: Path, format: str | None, names: Collection[str] | None, role: Role
) -> dict[str, Reference]:
    found = format or _structured_format(path)
    if found and found not in READERS:
        rows = unique(_structured(path, found, role), path)
        transcripts = {key: each for key, (_, each) in rows.items()}
    else:
        transcripts = read_transcripts(path, format, names)
    recording = name_of(path, *_SUFFIXES)
    return {
        key: Passage(each.parts, recording=recording) if key.startswith(LINE) else each
        for key, each in transcripts.items()
    }


def _structured(path: Path, format: str, role: Role) -> Iterator[tuple[int, str, Reference]]:
    sample = Sample.of(path)
    is_list = sample.has_key("hypotheses|alternatives|result|partial")
    are_rows = format in ("jsonl", "vosk") and not is_list
    are_rows |= format == "whisper" and bool(_NAMED_SEGMENT.match(sample.text))
    if sample.has_key("audio_filepath") or are_rows:
        yield from _json_rows(path, role, is_manifest=sample.has_key("audio_filepath"))
        return
    for utterance in load_format(format).read(path, ReadOptions()):
        line, key = utterance.line or 0, utterance.id
        is_timed = utterance.start is not None
        if utterance.reference is not None and role != "hypothesis":
            yield line, key, Reference(tuple(utterance.reference.split()))
        elif is_timed or (utterance.recording and format not in ("jsonl", "hyporadise")):
            yield line, key, passage_of(utterance, has_channels=format not in _SUBTITLES)
        elif role != "reference" or utterance.lattice.is_one_path:
            yield line, key, Reference(passage_of(utterance).parts)
        else:
            raise InputError(f"utterance {key} carries no reference", path, utterance.line)


def _json_rows(
    path: Path, role: Role, *, is_manifest: bool
) -> Iterator[tuple[int, str, Reference]]:
    """Records with a text and perhaps an id, or one object from ids to texts."""
    records = list(json_records(path))
    text_keys = (*(_HYPOTHESIS_KEYS if role == "hypothesis" else ()), *_TEXT_KEYS)
    if len(records) == 1 and not is_manifest and not records[0].get(*text_keys):
        for key in records[0].names():
            yield 0, key, Reference(tuple(records[0][key].text().split()))
        return
    listed = [key for _, key, _ in manifest_entries(path)] if is_manifest else None
    for number, record in enumerate(records):
        name = listed[number] if listed else _id_of(record)
        if (text := record.optional_text(*text_keys)) is None:
            message = f"utterance {name or number + 1} carries no reference, and no `text`"
            raise InputError(message, path, record.line)
        yield record.line or 0, name or f"{LINE}{number + 1}", Reference(tuple(text.split()))


def _id_of(record: Json) -> str | None:
    """A bare number beside a `start` only counts a recording's segments."""
    found = record.get(*_ID_KEYS)
    if (
        not found
        or isinstance(found.value, dict)
        or (type(found.value) is int and "start" in record)
    ):
        return None
    return found.label()


def _prose_of(path: Path) -> Iterator[str]:
    if not (format := _structured_format(path) or nist_format(path)):
        lines = ids.first_lines(path)
        if column := _text_column(path, lines):
            yield from (line for cell in column for line in (cell, ""))
            return
        if content := ids.other_file(lines, takes_prose=True):
            raise InputError(f"expected prose or a transcript, but this is like {content}", path)
        firsts = {line.split()[0] for line in lines}
        is_numbered = all(re.fullmatch(r"[\d.,:%$]+", first) for first in firsts)
        if len(firsts) < max(len(lines), 2) or is_numbered or not ids.surely_have_ids(lines):
            yield from (line for _, line in read_lines(path))
            return
    transcripts = _read_file(path, None if format else "text", None, "prose")
    for (key, each), following in itertools.zip_longest(
        transcripts.items(), itertools.islice(transcripts.values(), 1, None)
    ):
        yield " ".join(each.tokens())
        if not isinstance(following, Passage) or key.startswith(LINE):
            yield ""


def _text_column(path: Path, lines: list[str]) -> list[str] | None:
    """The cells under a header such as `text`, in CSV or a table with tabs."""
    for delimiter in "\t,;|":
        header = [cell.strip(' "').lower() for cell in "".join(lines[:1]).split(delimiter)]
        named = [at for at, cell in enumerate(header) if re.fullmatch(ids.TEXT_COLUMN, cell)]
        if named and len(header) > 1 and not any(" " in cell for cell in header):
            rows = csv.reader(
                (f"{line}\n" for _, line in read_lines(path) if line),
                delimiter=delimiter,
                quoting=csv.QUOTE_NONE if delimiter in "\t|" else csv.QUOTE_MINIMAL,
            )
            try:
                return [row[named[0]] for row in rows if len(row) > named[0]][1:]
            except csv.Error as error:
                raise InputError(f"this is no valid table ({error})", path) from error
    return None
