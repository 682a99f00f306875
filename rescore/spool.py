"""A list that lives in a temporary file, so that memory does not follow the size of the input."""

import io
import os
import pickle
import tempfile
import weakref
from contextlib import suppress
from typing import IO, Any, Generic, TypeVar

from rescore.errors import reporting_scratch_faults

Item = TypeVar("Item")

_IN_MEMORY_BYTES = 32 << 20


class Pickled(bytes):
    """An item that is only being passed on. Its bytes never leave this machine."""

    def load(self) -> Any:
        return pickle.loads(self)


class Spool(Generic[Item]):
    """The file has no name and holds only what this program pickled."""

    def __init__(self, file: IO[bytes] | None = None) -> None:
        self._file = file or tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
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

    def pickled(self, index: int) -> Pickled:
        start, size = self._spans[index]
        self._file.seek(start)
        return Pickled(self._file.read(size))


class SharedSpool(Spool[Item]):
    """A forked child can fill it and send it back. Only the places of its items travel."""

    def __init__(self) -> None:
        with reporting_scratch_faults():
            super().__init__(tempfile.TemporaryFile())  # noqa: SIM115

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self._file.fileno(),), {"_spans": self._spans}


def _reopened(descriptor: int) -> Spool[Any]:
    return Spool(os.fdopen(os.dup(descriptor), "r+b"))


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # on a full disk, closing fails again to write what nobody will read
        file.close()
