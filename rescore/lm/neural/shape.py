"""The sizes that define a network."""

import math
from dataclasses import dataclass

CELLS = ("lstm", "gru", "elman")
FEEDFORWARD, CONV = "feedforward", "conv"
OUTPUT_LAYERS = ("adaptive", "classes", "flat")
# Vectors of the right size for the softmax are too faint an input for the gates.
INPUT_GAIN = 4.0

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
    window: int = 0  # the inputs that a feedforward or convolutional layer sees at once
    direct: bool = False
    char_cnn: bool = False

    @property
    def context(self) -> int:
        """The width of what the softmax sees."""
        if self.cell == FEEDFORWARD:
            return self.hidden + self.direct * self.window * self.embedding
        return self.embedding

    def bands(self, vocabulary: int) -> tuple[Band, ...]:
        """The first band is predicted directly, and each other one through a class of its own."""
        if self.softmax == "flat" or vocabulary <= 2 * _HEAD_WORDS:
            return (Band(vocabulary, self.context),)
        bands = [Band(_HEAD_WORDS, self.context)]
        while left := vocabulary - sum(band.words for band in bands):
            if self.softmax == "classes":
                words, width = math.ceil((vocabulary - _HEAD_WORDS) / _CLASSES), self.context
            else:
                words = bands[-1].words * _BAND_GROWTH
                words = left if left < 1.5 * words else words
                width = max(self.context >> (len(bands) - 1), min(_NARROWEST_BAND, self.context))
            bands.append(Band(min(words, left), width))
        return tuple(bands)
