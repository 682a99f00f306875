"""Matrices of emissions in NumPy's files or in safetensors, one utterance each."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from rescore.formats.ctc.emissions import FRAME_SHIFT, CtcUtterance, Emissions
from rescore.formats.fields import name_of
from rescore.formats.format import Format, Holds, ReadOptions, Sample, read_head
from rescore.lattice.utterance import Utterance
from rescore.utils.errors import InputError
from rescore.utils.reading import content_suffix, open_bytes, without_compression

SUFFIXES = (".npy", ".npz", ".safetensors")
_NPY, _ZIP = b"\x93NUMPY", b"PK\x03\x04"
_NO_ID = re.compile(r"arr_0|x|.*(?:logit|prob|emission|score|output|tensor|data)\w*", re.IGNORECASE)


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """Yields an utterance for each matrix of shape `[frames, tokens]` in the file."""
    if options.tokens is None:
        raise InputError("emissions need the model's tokens; give --tokens vocab.json", path)
    shift = options.frame_shift or FRAME_SHIFT
    for key, matrix in _matrices(path):
        try:
            emissions = Emissions(matrix, options.tokens, blank=options.blank, frame_shift=shift)
        except InputError as error:
            raise InputError(f"utterance {key}: {error.message}", path) from error
        yield CtcUtterance.of(key, emissions.frames, path)


def _matrices(path: Path) -> Iterator[tuple[str, Any]]:
    try:
        if (head := read_head(path)).startswith(_NPY):
            yield name_of(path, content_suffix(path)), _of_npy(path)
        elif head.startswith(_ZIP):
            with np.load(path) as arrays:
                yield from ((key, arrays[name]) for key, name in _ids(path, arrays.files))
        else:
            yield from _of_safetensors(path)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, SafetensorError) as error:
        message = f"expected a whole .npy, .npz or .safetensors file of numbers ({error})"
        raise InputError(message, path) from error


def _of_npy(path: Path) -> Any:
    """The file is mapped into memory, unless it is compressed."""
    if without_compression(path) == path:
        return np.load(path, mmap_mode="r")
    with open_bytes(path) as file:
        return np.load(io.BytesIO(file.read()))


def _of_safetensors(path: Path) -> Iterator[tuple[str, Any]]:
    opened: Any = safe_open
    with opened(path, "np") as file:
        names = file.keys()
        needs_torch = any(file.get_slice(name).get_dtype() == "BF16" for name in names)
    with opened(path, "pt" if needs_torch else "np") as file:
        yield from ((key, file.get_tensor(name)) for key, name in _ids(path, names))


def _ids(path: Path, names: list[str]) -> list[tuple[str, str]]:
    """A matrix's name is its id, but a lone one named `logits` or the like takes the file's."""
    is_unnamed = len(names) == 1 and _NO_ID.fullmatch(names[0])
    return [
        (name_of(path, path.suffix.lower()) if is_unnamed else "_".join(name.split()), name)
        for name in names
    ]


def recognises(sample: Sample) -> bool:
    """Whether the file has one of the `SUFFIXES`, or begins as a `.npy` file does."""
    return sample.suffix in SUFFIXES or sample.head.startswith(_NPY)


FORMAT = Format(Holds.LATTICE, read, recognises=recognises, suffixes=SUFFIXES)
