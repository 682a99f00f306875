"""The sizes that define a network."""

import math
from dataclasses import dataclass

CELLS = ("lstm", "gru", "elman")
OUTPUT_LAYERS = ("adaptive", "classes", "flat")

_HEAD_WORDS = 1000
_BAND_GROWTH = 3
_NARROWEST_BAND = 64
_CLASSES = 32


@dataclass(frozen=True)
class Band:
    """A run of the vocabulary, which is sorted by count, and the width of its word vectors."""

    words: int
    width: int


@dataclass(frozen=True)
class Shape:
    cell: str = "lstm"
    layers: int = 1
    hidden: int = 512
    embedding: int = 256
    tied: bool = True
    softmax: str = "adaptive"

    def bands(self, vocabulary: int) -> tuple[Band, ...]:
        """The first band is predicted directly, and each other one through a class of its own."""
        if self.softmax == "flat" or vocabulary <= 2 * _HEAD_WORDS:
            return (Band(vocabulary, self.embedding),)
        bands = [Band(_HEAD_WORDS, self.embedding)]
        while left := vocabulary - sum(band.words for band in bands):
            if self.softmax == "classes":
                words, width = math.ceil((vocabulary - _HEAD_WORDS) / _CLASSES), self.embedding
            else:
                words = bands[-1].words * _BAND_GROWTH
                words = left if left < 1.5 * words else words
                width = max(
                    self.embedding >> (len(bands) - 1), min(_NARROWEST_BAND, self.embedding)
                )
            bands.append(Band(min(words, left), width))
        return tuple(bands)
