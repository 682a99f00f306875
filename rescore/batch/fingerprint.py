"""What decides the results of a run, as JSON values, so that only that run is resumed."""

import hashlib
import io
import json
import uuid
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rescore.batch.blocks import Block
from rescore.batch.spec import RunSpec
from rescore.formats.collection import Collection
from rescore.lm.names import Pretrained
from rescore.reading import STANDARD_STREAM

_SAMPLED_BYTES = 1 << 20  # from each end of a model, which may be too large to read


def fingerprint(spec: RunSpec, collection: Collection, blocks: list[Block]) -> dict[str, Any]:
    evaluation, reduction = spec.evaluation, spec.reduction
    references = evaluation and [
        str(evaluation.comparison),
        *([key, said.parts, *said.ignored] for key, said in evaluation.references.items()),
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
        "shard or recordings": _digest([[block.recording, block.members] for block in blocks]),
        "references": _digest(references),
        "output format": [reduction.holds.name, reduction.nbest, reduction.mbr],
    }
    stored: dict[str, Any] = json.loads(json.dumps(parts, default=_identity))
    return stored


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _identity(name: object) -> str:
    """A file is known by its content, wherever it is."""
    if isinstance(name, Pretrained) and isinstance(name.source, Path):
        return _digest([_identity(file) for file in sorted(name.source.glob("*.*"))])
    if isinstance(name, Path) and (name == STANDARD_STREAM or name.is_fifo()):
        return str(uuid.uuid4())  # nothing shows that a pipe will say the same again
    if not isinstance(name, Path) or not name.is_file():
        return str(name)
    with name.open("rb") as file:
        size = file.seek(0, io.SEEK_END)
        digest = hashlib.sha256(str(size).encode())
        for start in (0, max(size - _SAMPLED_BYTES, 0)):
            file.seek(start)
            digest.update(file.read(_SAMPLED_BYTES))
    return digest.hexdigest()
