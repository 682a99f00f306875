"""A run's results so far, from which it can be resumed.

The file is JSON lines: a header, and then a result on each. It is only ever appended to. A line
that a crash tore, or whose checksum is wrong, is skipped, and so its block is done again.
The keys are the field names of the stored classes, so renaming one needs a new version.
An utterance's statistics are under the key `verdict`.
"""

import base64
import hashlib
import json
import logging
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from rescore.batch import migrations
from rescore.batch.blocks import Block
from rescore.batch.evaluate import Evaluated
from rescore.batch.spec import (
    Corrected,
    Explanation,
    PathScores,
    RunSpec,
    UtteranceStats,
    WordConfidences,
)
from rescore.formats.collection import Collection
from rescore.lattice.lattice import Alignment, Lattice, Weights
from rescore.lm.names import Pretrained
from rescore.lm.ngram.header import with_earlier_stamp
from rescore.metrics.wer import WordErrors
from rescore.utils.digests import json_digest
from rescore.utils.errors import InputError, reporting_write_faults
from rescore.utils.reading import STANDARD_STREAM
from rescore.utils.scratch import is_scratch

logger = logging.getLogger(__name__)

_KIND, _VERSION = "rescore progress", 5  # `migrations` reads the earlier ones
_SECONDS_WORTH_KEEPING = 60
_LONGEST_HEADER = 1 << 20
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)

_SAMPLED_BYTES = 1 << 20  # from each end of a model, which may be too large to read


class ProgressFile:
    """The stored results of one run.

    The file is not touched until there is a result, so a mistyped command destroys nothing.
    """

    def __init__(
        self, path: Path, spec: RunSpec, collection: Collection, blocks: list[Block], resume: bool
    ) -> None:
        self._path, self._spec, self._collection, self._resume = path, spec, collection, resume
        run = _fingerprint(spec, collection, blocks)
        self._header = {"kind": _KIND, "version": _VERSION, "run": run}
        self.is_continued = _is_of_run(path, run, resume)
        self.file: BinaryIO | None = None
        self.has_results = False

    def earlier_results(self) -> Iterator[Evaluated]:
        """If the run is resumed, yields each undamaged result in the file."""
        if self._resume and self.is_continued:
            yield from migrations.upgraded_results(self._stored(), self._collection, self._spec)

    def _stored(self) -> Iterator[Evaluated]:
        with self._path.open("rb") as file:
            for line in file:
                try:
                    result = self._decode(json.loads(line))
                except _DAMAGE:
                    continue
                yield result

    def add(self, result: Evaluated) -> None:
        """Appends a result, with its checksum."""
        utterance, stats = result
        record: dict[str, Any] = {
            "verdict": _fields_of(stats),
            "holds_old_lm": utterance.holds_old_lm,
            "lattice": _fields_of(utterance.lattice),
        }
        for name in ("profile", "causes", "columns"):
            del record["lattice"][name]
        for name in ("explanation", "untuned", "confidences", "corrections", "phrases", "examples"):
            if not record["verdict"][name]:
                del record["verdict"][name]
        content = _encoded(record)
        line = b'%s, "crc": %d}' % (content[:-1], zlib.crc32(content))
        _append(self.file or self._open(), self._path, line)
        self.has_results = True

    def _open(self) -> BinaryIO:
        if self._path.exists() and not self.is_continued:
            logger.warning("replacing %s, the progress of another run", self._path)
        with reporting_write_faults(self._path):
            self.file = self._path.open("ab" if self.is_continued else "wb", buffering=0)
        # When the file is continued, this line ends any torn one.
        _append(self.file, self._path, _encoded(self._header))
        return self.file

    def _decode(self, record: dict[str, Any]) -> Evaluated:
        is_checked = not migrations.predates_checksums(record)
        if is_checked and record.pop("crc") != zlib.crc32(_encoded(record)):
            raise ValueError
        errors = {system: WordErrors(**x) for system, x in record["verdict"]["errors"].items()}
        stored = record["verdict"].get("explanation")
        decoded = {"errors": errors, "explanation": stored and _explanation(stored)}
        if stored := record["verdict"].get("confidences"):
            decoded["confidences"] = WordConfidences(**stored)
        decoded["corrections"] = [Corrected(**x) for x in record["verdict"].get("corrections", ())]
        stats = UtteranceStats(**record["verdict"] | decoded)
        parts = record["lattice"]
        others = {name: parts.pop(name) for name in ("words", "weights", "alignment")}
        lattice = Lattice(
            others["words"],
            weights=Weights(**others["weights"]),
            alignment=others["alignment"] and Alignment(**_arrays(others["alignment"])),
            **_arrays(parts),
        )
        utterance = replace(
            self._collection[stats.index],
            lattice=lattice,
            holds_old_lm=record["holds_old_lm"],
            is_rescored=not stats.is_passed_through,
        )
        return utterance, stats


@contextmanager
def open_progress(
    output: Path, spec: RunSpec, collection: Collection, blocks: list[Block], *, resume: bool
) -> Iterator[ProgressFile]:
    """Opens the progress file beside `output`.

    It is removed when the `with` block ends well, or fails too soon for a new start to cost much.
    """
    path, began = _path_for(output), time.monotonic()
    progress, is_needless = ProgressFile(path, spec, collection, blocks, resume), True
    try:
        yield progress
    except BaseException:
        is_long = time.monotonic() - began > _SECONDS_WORTH_KEEPING
        is_worthwhile = progress.is_continued or (progress.has_results and (resume or is_long))
        is_needless = bool(progress.file) and not is_worthwhile
        if is_worthwhile:
            logger.info("the results so far are in %s; --resume goes on from them", path)
        raise
    finally:
        if progress.file:
            progress.file.close()
        if is_needless:
            path.unlink(missing_ok=True)


def began_with_first_defaults(output: Path) -> bool:
    """Whether the progress beside `output` is from a release that had other defaults."""
    with suppress(OSError, *_DAMAGE):
        return migrations.has_first_defaults(_header(_path_for(output))["run"])
    return False


def _path_for(output: Path) -> Path:
    return output.parent / f"{output.name}.progress"


def _header(path: Path) -> Any:
    with path.open("rb") as file:
        return json.loads(file.readline(_LONGEST_HEADER))


def _is_of_run(path: Path, run: dict[str, Any], resume: bool) -> bool:
    if not path.exists() or not path.stat().st_size:
        return False
    try:
        header = _header(path)
        is_ours, is_newer = header["kind"] == _KIND, header["version"] > _VERSION
        stored = migrations.upgraded_run(header["run"])
        changed = [name for name, value in stored.items() if value != run.get(name)]
    except _DAMAGE:
        is_ours = False
    if not is_ours:
        raise InputError("this run's progress goes here, but this file is not one; move it", path)
    if resume and is_newer:
        raise InputError("this progress file needs a newer release of rescore", path)
    if resume and changed:
        raise InputError(
            f"this is from a run that differs in {', '.join(changed)[:200]}; "
            "repeat that run's command, or leave out --resume",
            path,
        )
    return not (is_newer or changed)


def _append(file: BinaryIO, path: Path, content: bytes) -> None:
    line = memoryview(content + b"\n")
    with reporting_write_faults(path):
        while line:
            line = line[file.write(line) :]


def _encoded(record: dict[str, Any]) -> bytes:
    return json.dumps(record, default=_as_json).encode()


def _fields_of(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [value.dtype.str, value.shape, base64.b64encode(value.tobytes()).decode()]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Weights):
        return {"lm_scale": value.lm_scale, "word_penalty": value.word_penalty}
    return _fields_of(value) if is_dataclass(value) else list(value)


def _explanation(stored: dict[str, Any]) -> Explanation:
    for name in ("searched", "alone"):
        stored[name] = [scores and PathScores(**scores) for scores in stored[name]]
    return Explanation(**stored)


def _arrays(encoded: dict[str, Any]) -> dict[str, Any]:
    def decode(dtype: str, shape: list[int], data: str) -> Any:
        return np.frombuffer(base64.b64decode(data, validate=True), dtype).reshape(shape).copy()

    return {name: value and decode(*value) for name, value in encoded.items()}


def _fingerprint(spec: RunSpec, collection: Collection, blocks: list[Block]) -> dict[str, Any]:
    """All that decides a run's results, by which a resumed run is known to be the same."""
    evaluation, reduction = spec.evaluation, spec.reduction
    references = evaluation and [
        str(evaluation.comparison),
        *([key, x.parts, *x.ignored] for key, x in evaluation.references.items()),
    ]
    parts = {
        **{
            name: getattr(spec.config, name)
            for name in asdict(spec.config)
            if name not in ("device", "cautious")
        },
        "shortlist": spec.config.shortlist and asdict(spec.config.shortlist),
        "is_cautious": spec.config.is_cautious,
        "keep_going": spec.keep_going,
        "input": collection.digest,
        "shard or recordings": json_digest([[block.recording, block.members] for block in blocks]),
        "references": json_digest(references),
        "output format": [reduction.holds.name, reduction.nbest, reduction.mbr],
    }
    stored: dict[str, Any] = json.loads(json.dumps(parts, default=_identity))
    return stored


def _identity(name: object) -> str:
    """A file is known by its content, wherever it is."""
    if isinstance(name, Pretrained) and isinstance(name.source, Path):
        return json_digest([_identity(file) for file in sorted(name.source.glob("*.*"))])
    if isinstance(name, Path) and (name == STANDARD_STREAM or name.is_fifo()):
        return str(uuid.uuid4())  # nothing shows that a pipe will say the same again
    if not isinstance(name, Path) or not name.is_file():
        return str(name)
    # The model of --text is made anew by each release, and its stamp must not tell them apart.
    is_made = is_scratch(name) and name.suffix == ".bin"
    with with_earlier_stamp(name) if is_made else name.open("rb") as file:
        size = name.stat().st_size
        digest = hashlib.sha256(str(size).encode())
        for start in (0, max(size - _SAMPLED_BYTES, 0)):
            file.seek(start)
            digest.update(file.read(_SAMPLED_BYTES))
    return digest.hexdigest()
