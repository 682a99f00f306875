"""Opening a file that may be compressed, with a limit on how far it expands."""

import io
import math
import zlib
from pathlib import Path
from typing import Any, BinaryIO, cast

from xopen import xopen

from rescore.errors import InputError

# Text and lattices expand 3 to 30 times.
MAX_EXPANSION = 200
_ALWAYS_ALLOWED = 1 << 24
_BUFFER = 1 << 17
_PROBE_EVERY, _PROBE, _REPETITIVE = 1 << 20, 1 << 14, 20


def open_decompressed(path: Path, stream: BinaryIO | None = None) -> BinaryIO:
    """With a `stream`, the path only names it."""
    file = xopen(stream or path, "rb", threads=0)
    if file is stream or isinstance(getattr(file, "raw", None), io.FileIO):
        return file
    return io.BufferedReader(_Expanded(file, path, probes=not stream and path.is_file()), _BUFFER)


class _Expanded(io.RawIOBase):
    def __init__(self, file: BinaryIO, path: Path, *, probes: bool) -> None:
        self._file, self._path, self._position = cast(io.BufferedIOBase, file), path, 0
        self._next_probe = _PROBE_EVERY if probes else math.inf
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
        if self._position > self._next_probe:
            self._probe(buffer[: min(size, _PROBE)])
        return size

    def _probe(self, piece: bytes) -> None:
        """Parsing up to the limit could take minutes, so a repetitive file is measured first."""
        self._next_probe += _PROBE_EVERY
        if len(piece) > _REPETITIVE * len(zlib.compress(piece, 1)):
            self._next_probe = math.inf
            with _Expanded(xopen(self._path, "rb", threads=0), self._path, probes=False) as ahead:
                while ahead.read(_BUFFER):
                    pass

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
