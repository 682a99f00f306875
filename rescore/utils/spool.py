"""A list that lives in a temporary file, so that memory does not follow the size of the input."""

import copyreg
import io
import os
import pickle
import tempfile
import weakref
from contextlib import suppress
from typing import IO, Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from rescore.utils.errors import reporting_scratch_faults

Item = TypeVar("Item")

_IN_MEMORY_BYTES = 32 << 20
_FEWEST_NARROWED = 2000  # elements


class Pickled(bytes):
    """The pickle of an item that is only being passed on. It never leaves this machine."""

    def load(self) -> Any:
        """The item itself."""
        return pickle.loads(self)


class Spool(Generic[Item]):
    """Items by index, pickled into a file that has no name and that only this program writes."""

    def __init__(self, file: IO[bytes] | None = None) -> None:
        self._file = file or tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._spans: dict[int, tuple[int, int]] = {}
        weakref.finalize(self, _discard, self._file)

    def __len__(self) -> int:
        return len(self._spans)

    def __setitem__(self, index: int, item: Item) -> None:
        with reporting_scratch_faults():
            start = self._file.seek(0, io.SEEK_END)
            pickler = pickle.Pickler(self._file, protocol=5)
            pickler.dispatch_table = copyreg.dispatch_table | {np.ndarray: _narrowed}
            pickler.dump(item)
            self._file.flush()
        self._spans[index] = start, self._file.tell() - start

    def __getitem__(self, index: int) -> Item:
        self._file.seek(self._spans[index][0])
        item: Item = pickle.load(self._file)
        return item

    def pickled(self, index: int) -> Pickled:
        """An item as it is stored, to send to a worker without unpickling it here."""
        start, size = self._spans[index]
        self._file.seek(start)
        return Pickled(self._file.read(size))


class SharedSpool(Spool[Item]):
    """A spool that a forked child can fill and send back. Only its items' places travel."""

    def __init__(self) -> None:
        with reporting_scratch_faults():
            super().__init__(tempfile.TemporaryFile())  # noqa: SIM115

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self._file.fileno(),), {"_spans": self._spans}


def _narrowed(array: NDArray[Any]) -> Any:
    """A lattice's integers seldom need 64 bits, and would be most of the file."""
    if array.dtype == np.int64 and array.size >= _FEWEST_NARROWED:
        narrowest = np.min_scalar_type(min(int(array.min()), ~int(array.max()), -1))
        if narrowest != array.dtype:
            return np.asarray, (array.astype(narrowest), "int64")
    if array.flags.c_contiguous and array.dtype.kind in "biuf":  # NumPy's own way is slower
        return np.ndarray, (array.shape, array.dtype.str, pickle.PickleBuffer(array.data))
    return array.__reduce_ex__(5)


def _reopened(descriptor: int) -> Spool[Any]:
    return Spool(os.fdopen(os.dup(descriptor), "r+b"))


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # on a full disk, closing fails again to write what nobody will read
        file.close()
