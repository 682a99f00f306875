"""A list that lives in a temporary file, so that memory does not follow the size of the input."""

import io
import pickle
import tempfile
import weakref
from contextlib import suppress
from typing import IO, Generic, TypeVar

from rescore.errors import reporting_scratch_faults

Item = TypeVar("Item")

_IN_MEMORY_BYTES = 32 << 20


class Spool(Generic[Item]):
    """The file has no name and holds only what this process pickled."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._spans: dict[int, tuple[int, int]] = {}
        weakref.finalize(self, _discard, self._file)

    def __len__(self) -> int:
        return len(self._spans)

    def __setitem__(self, index: int, item: Item) -> None:
        with reporting_scratch_faults():
            start = self._file.seek(0, io.SEEK_END)
            pickle.dump(item, self._file, protocol=5)
            self._file.flush()
        self._spans[index] = start, self._file.tell() - start

    def __getitem__(self, index: int) -> Item:
        self._file.seek(self._spans[index][0])
        item: Item = pickle.load(self._file)
        return item

    def pickled(self, index: int) -> bytes:
        start, size = self._spans[index]
        self._file.seek(start)
        return self._file.read(size)


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # on a full disk, closing fails again to write what nobody will read
        file.close()
