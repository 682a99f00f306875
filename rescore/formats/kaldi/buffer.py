"""A window on a stream of bytes, for entries whose length is known only once they are parsed."""

import re
from typing import BinaryIO

from rescore.reading import MAX_DOCUMENT_LENGTH

_BLOCK = 1 << 20


class ArchiveError(ValueError):
    """The entry cannot be read to its end, so nothing after it can be found."""


class Buffer:
    """`data[position:]` has not been consumed yet."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.data = b""
        self.position = 0

    def grow(self) -> bool:
        """Doubles what is at hand. False at the end of the stream."""
        held = len(self.data) - self.position
        if held > MAX_DOCUMENT_LENGTH:
            raise ArchiveError(f"the entry has over {MAX_DOCUMENT_LENGTH:,} bytes")
        if block := self._file.read(max(held, _BLOCK)):
            self.data, self.position = self.data[self.position :] + block, 0
        return bool(block)

    def peek(self, size: int) -> bytes:
        while len(self.data) - self.position < size and self.grow():
            pass
        return self.data[self.position : self.position + size]

    def take(self, size: int) -> bytes:
        if len(taken := self.peek(size)) < size:
            raise ArchiveError("the file is truncated")
        self.position += size
        return taken

    def take_through(self, pattern: re.Pattern[bytes]) -> tuple[bytes, bool]:
        """The bytes up to the end of the first match, or else of the stream; and which it was."""
        while not (match := pattern.search(self.data, self.position)) and self.grow():
            pass
        return self.take((match.end() if match else len(self.data)) - self.position), bool(match)

    def seek(self, offset: int) -> None:
        ahead = offset - (self._file.tell() - len(self.data))
        if 0 <= ahead <= len(self.data):
            self.position = ahead
        else:
            self._file.seek(offset)
            self.data, self.position = b"", 0
