"""Token ids in a temporary file that is mapped into memory, so a text need not fit there."""

import tempfile
from collections.abc import Iterable, Iterator

import numpy as np

from rescore.arrays import Ints
from rescore.errors import reporting_scratch_faults

CHUNK_TOKENS = 1 << 20


def stored(chunks: Iterable[Ints]) -> Ints:
    """There must be a token. The file has no name, and goes when the array does."""
    with reporting_scratch_faults(), tempfile.TemporaryFile() as file:
        for chunk in chunks:
            file.write(np.ascontiguousarray(chunk, np.int32).data)
        file.flush()
        return np.asarray(np.memmap(file, np.int32, "r"))


def in_chunks(tokens: Ints) -> Iterator[Ints]:
    return (tokens[first : first + CHUNK_TOKENS] for first in range(0, len(tokens), CHUNK_TOKENS))


def renumbered(tokens: Ints, numbers: Ints) -> Ints:
    return stored(numbers[chunk] for chunk in in_chunks(tokens))
