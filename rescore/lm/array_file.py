"""Versioned files of arrays. They are safetensors files, so opening one never runs code."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from rescore.errors import InputError
from rescore.writing import write_bytes


@dataclass(frozen=True)
class ArrayFile:
    kind: str
    version: int  # the newest; a header may name an older one that is enough for it

    framework: ClassVar[str] = "numpy"

    def write(self, path: Path, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
        metadata = {"rescore": json.dumps({"kind": self.kind, "version": self.version, **header})}
        with write_bytes(path, compress=False) as file:
            file.write(self._packed(arrays, metadata))

    @contextmanager
    def read(self, path: Path) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
        """The header and the arrays. A misfit met inside the block is reported as damage."""
        try:
            with safe_open(path, framework=self.framework) as file:
                header = json.loads((file.metadata() or {}).get("rescore", "{}"))
                if header.get("kind") != self.kind:
                    raise InputError(f"this is not a rescore {self.kind}", path)
                if header["version"] > self.version:
                    raise InputError(f"this {self.kind} needs a newer release of rescore", path)
                names = file.keys()
                arrays = {name: file.get_tensor(name) for name in names}
            yield header, arrays
        except OSError as error:
            raise InputError(error.strerror or str(error), path) from error
        except (
            SafetensorError,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            OverflowError,
            RuntimeError,
        ) as error:
            reason = " ".join(str(error).split())[:200]
            raise InputError(f"the {self.kind} is truncated or damaged ({reason})", path) from error

    def _packed(self, arrays: Mapping[str, Any], metadata: dict[str, str]) -> bytes:
        packed = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        return safetensors.numpy.save(packed, metadata)
