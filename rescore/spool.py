"""A list that lives in a temporary file, so that memory does not follow the size of the input."""

import io
import pickle
import tempfile
import weakref
from typing import Generic, TypeVar

Item = TypeVar("Item")

_IN_MEMORY_BYTES = 32 << 20


class Spool(Generic[Item]):
    """The file has no name and holds only what this process pickled."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._offsets: dict[int, int] = {}
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return len(self._offsets)

    def __setitem__(self, index: int, item: Item) -> None:
        self._offsets[index] = self._file.seek(0, io.SEEK_END)
        pickle.dump(item, self._file, protocol=5)

    def __getitem__(self, index: int) -> Item:
        self._file.seek(self._offsets[index])
        item: Item = pickle.load(self._file)
        return item
