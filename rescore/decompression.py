"""Opening a file that may be compressed, with a limit on how far it expands."""

import io
import math
from pathlib import Path
from typing import Any, BinaryIO, cast

from xopen import xopen

from rescore.errors import InputError

# Text and lattices expand 3 to 30 times.
MAX_EXPANSION = 200
_ALWAYS_ALLOWED = 1 << 24
_BUFFER = 1 << 17


def open_decompressed(path: Path) -> BinaryIO:
    file = xopen(path, "rb", threads=0)
    if isinstance(getattr(file, "raw", None), io.FileIO):
        return file
    return io.BufferedReader(_Expanded(cast(io.BufferedIOBase, file), path), _BUFFER)


class _Expanded(io.RawIOBase):
    def __init__(self, file: io.BufferedIOBase, path: Path) -> None:
        self._file, self._path, self._position = file, path, 0
        size = path.stat().st_size if path.is_file() else math.inf
        self._limit = max(_ALWAYS_ALLOWED, MAX_EXPANSION * size)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        try:
            size = self._file.readinto1(buffer)
        except Exception as error:  # each library that xopen may choose has errors of its own
            message = f"the compressed file is truncated or damaged ({error})"
            raise InputError(message, self._path) from error
        self._position += size
        if self._position > self._limit:
            message = f"the file expands over {MAX_EXPANSION} times; decompress it first"
            raise InputError(message, self._path)
        return size

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """It goes forward by reading, so that the limit holds."""
        assert whence == io.SEEK_SET
        if offset < self._position:
            self._position = self._file.seek(0)
        while self._position < offset and self.read(min(offset - self._position, _BUFFER)):
            pass
        return self._position

    def close(self) -> None:
        self._file.close()
        super().close()
