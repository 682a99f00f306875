"""Versioned files of tensors. They are safetensors files, so opening one never runs code."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from rescore.errors import InputError
from rescore.writing import write_bytes


@dataclass(frozen=True)
class TensorFile:
    kind: str
    version: int  # the newest; a header may name an older one that is enough for it

    def write(self, path: Path, header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        metadata = {"rescore": json.dumps({"kind": self.kind, "version": self.version, **header})}
        packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        with write_bytes(path, compress=False) as file:
            file.write(safetensors.torch.save(packed, metadata))

    @contextmanager
    def read(self, path: Path) -> Iterator[tuple[dict[str, Any], dict[str, Tensor]]]:
        """The header and the tensors. A misfit met inside the block is reported as damage."""
        try:
            with safe_open(path, framework="pt") as file:
                header = json.loads((file.metadata() or {}).get("rescore", "{}"))
                if header.get("kind") != self.kind:
                    raise InputError(f"this is not a rescore {self.kind}", path)
                if header["version"] > self.version:
                    raise InputError(f"this {self.kind} needs a newer release of rescore", path)
                names = file.keys()
                tensors = {name: file.get_tensor(name) for name in names}
            yield header, tensors
        except OSError as error:
            raise InputError(error.strerror or str(error), path) from error
        except (
            SafetensorError,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            RuntimeError,
        ) as error:
            reason = " ".join(str(error).split())[:200]
            raise InputError(f"the {self.kind} is truncated or damaged ({reason})", path) from error
