"""The sizes that define a network."""

import math
from dataclasses import dataclass

CELLS = ("lstm", "gru", "elman")
FEEDFORWARD, CONV = "feedforward", "conv"
OUTPUT_LAYERS = ("adaptive", "classes", "flat")
# Vectors of the right size for the softmax are too faint an input for the gates.
INPUT_GAIN = 4.0

_HEAD_WORDS = 1000
_CLUSTER_GROWTH = 3
_NARROWEST_CLUSTER = 64
_CLASSES = 32


@dataclass(frozen=True)
class Cluster:
    """A run of the vocabulary, which is sorted by count, and the width of its word vectors."""

    words: int
    width: int


@dataclass(frozen=True)
class Shape:
    """A network's family and sizes. Stored files have these fields' names."""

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

    def clusters(self, vocabulary: int) -> tuple[Cluster, ...]:
        """Cuts that many outputs into clusters. The first is the softmax's head."""
        if self.softmax == "flat" or vocabulary <= 2 * _HEAD_WORDS:
            return (Cluster(vocabulary, self.context),)
        clusters = [Cluster(_HEAD_WORDS, self.context)]
        while left := vocabulary - sum(cluster.words for cluster in clusters):
            if self.softmax == "classes":
                words, width = math.ceil((vocabulary - _HEAD_WORDS) / _CLASSES), self.context
            else:
                words = clusters[-1].words * _CLUSTER_GROWTH
                words = left if left < 1.5 * words else words
                width = max(
                    self.context >> (len(clusters) - 1), min(_NARROWEST_CLUSTER, self.context)
                )
            clusters.append(Cluster(min(words, left), width))
        return tuple(clusters)
