"""A stored model's words, which can be looked up without making a string of each.

A dict of a large vocabulary takes longer to build than a small job takes to score.
"""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

_LOOK_UPS_PER_WORD = 0.25  # that take as long as building the dict
_HEAD_FACTOR, _TAIL_FACTOR, _BITS = 0x9E3779B97F4A7C15, 0x2545F4914F6CDD1D, 64


class WordList:
    """Numbers the lines of a UTF-8 text from 0.

    >>> words = WordList(b"the\\ncat")
    >>> len(words), words.find("cat"), words.find("hat")
    (2, 1, None)
    """

    def __init__(self, text: bytes) -> None:
        self.text = text
        ends = np.flatnonzero(np.frombuffer(text + b"\n", np.uint8) == ord("\n"))
        self._starts = np.append(0, ends + 1)
        self._look_ups_left = _LOOK_UPS_PER_WORD * len(self)

        # A word's hash is of its first and last eight bytes. The few that lose a slot go in a dict.
        starts, numbers = self._starts[:-1], np.arange(len(self), dtype=np.int32)
        eights = np.ndarray(len(text) + 1, "<u8", text + bytes(8), strides=(1,))
        masks = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
        mask = masks[np.minimum(ends - starts, 8)]
        head, tail = eights[starts] & mask, eights[np.maximum(ends - 8, starts)] & mask
        self._shift = _BITS - (4 * len(self)).bit_length()
        slots = (head * _HEAD_FACTOR + tail * _TAIL_FACTOR >> self._shift).astype(np.int64)
        self._slots = np.zeros(1 << _BITS - self._shift, np.int32)
        self._slots[slots] = numbers
        lost = numbers[self._slots[slots] != numbers]
        spans = zip(lost.tolist(), starts[lost].tolist(), ends[lost].tolist(), strict=True)
        self._others = {text[start:end]: number for number, start, end in spans}

    @classmethod
    def of(cls, words: Iterable[str]) -> "WordList":
        """The list of these words, none of which may hold a line break."""
        return cls("\n".join(words).encode())

    def __len__(self) -> int:
        return len(self._starts) - 1

    @cached_property
    def words(self) -> list[str]:
        """All the words, in order."""
        return self.text.decode(errors="replace").split("\n")

    def find(self, word: str) -> int | None:
        """The number of a word, or None. Where it is listed twice, that of the later one."""
        if self._look_ups_left < 0:
            return self._numbers.get(word)
        self._look_ups_left -= 1
        spelling = word.encode(errors="surrogatepass")
        head, tail = int.from_bytes(spelling[:8], "little"), int.from_bytes(spelling[-8:], "little")
        number: int = self._slots.item(
            (head * _HEAD_FACTOR + tail * _TAIL_FACTOR) % (1 << _BITS) >> self._shift
        )
        if self.text[self._starts.item(number) : self._starts.item(number + 1) - 1] == spelling:
            return number
        return self._others.get(spelling)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        # With surrogates, a word that is not UTF-8 matches nothing here either.
        words = self.text.decode(errors="surrogateescape").split("\n")
        return dict(zip(words, range(len(self)), strict=True))
