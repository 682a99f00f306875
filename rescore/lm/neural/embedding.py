"""Word vectors: in clusters (Baevski and Auli 2019), or from spelling (Kim et al. 2016)."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rescore.lm.neural.linear import linear
from rescore.lm.neural.shape import Cluster
from rescore.parallel.collectives import summed
from rescore.parallel.executor import Shards
from rescore.utils.arrays import Ints

INITIAL_SPREAD = 0.05

# The letters are UTF-8's bytes, so every script has them. UTF-8 never uses these three.
_BLANK, _BEGIN, _END = b"\xfd", b"\xfe", b"\xff"
LETTERS = 40
_LETTER_WIDTH = 16
_WIDEST_FILTER = 6
_HIGHWAYS = 2


class ClusterVectors(nn.Module):
    """This rank's vectors of one cluster's words, and the matrix that widens narrow ones."""

    def __init__(self, cluster: Cluster, width: int, shards: Shards) -> None:
        super().__init__()
        self.shards, self.rows = shards, shards.rows(cluster.words)
        self.vectors = nn.Parameter(torch.empty(len(self.rows), cluster.width))
        self.widening = (
            nn.Parameter(torch.empty(width, cluster.width)) if cluster.width < width else None
        )

    def initialise(self) -> None:
        """Draws random weights."""
        nn.init.normal_(self.vectors, std=INITIAL_SPREAD)
        if self.widening is not None:
            nn.init.orthogonal_(self.widening)

    def forward(self, words: Tensor) -> Tensor:
        """`[words, width]`, for words numbered within the cluster."""
        vectors = self._from_all(words) if self.shards.count > 1 else self._own(words)
        return vectors if self.widening is None else linear(vectors, self.widening)

    def narrowed(self, contexts: Tensor) -> Tensor:
        """Projects `[rows, width]` contexts down to the width of this cluster's vectors."""
        return contexts if self.widening is None else linear(contexts, self.widening.T)

    def _own(self, words: Tensor) -> Tensor:
        return self.vectors.index_select(0, words - self.rows.start)

    def _from_all(self, words: Tensor) -> Tensor:
        held = torch.nonzero((words >= self.rows.start) & (words < self.rows.stop))[:, 0]
        blank = self.vectors.new_zeros(len(words), self.vectors.shape[1])
        return summed(blank.index_copy(0, held, self._own(words[held])))


class Embedding(nn.Module):
    """A vector for each output. Rarer clusters may store narrower ones."""

    def __init__(self, clusters: Sequence[Cluster], width: int, shards: Shards) -> None:
        super().__init__()
        self.width = width
        self.sizes = [cluster.words for cluster in clusters]
        self.firsts = [0, *itertools.accumulate(self.sizes[:-1])]
        self.clusters = [ClusterVectors(cluster, width, shards) for cluster in clusters]
        for number, vectors in enumerate(self.clusters):
            self.add_module(f"band{number}", vectors)  # as in stored files

    def initialise(self) -> None:
        """Draws random weights."""
        for cluster in self.clusters:
            cluster.initialise()

    def by_cluster(self, words: Tensor) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Each cluster in use: its number, where its words stand, and their numbers within it."""
        for number, (first, size) in enumerate(zip(self.firsts, self.sizes, strict=True)):
            places = torch.nonzero((words >= first) & (words < first + size))[:, 0]
            if len(places):
                yield number, places, words[places] - first

    def forward(self, words: Tensor) -> Tensor:
        """`[words, width]`, for the numbers of outputs."""
        vectors = self.clusters[0].vectors.new_empty(len(words), self.width)
        for number, places, members in self.by_cluster(words):
            vectors.index_copy_(0, places, self.clusters[number](members).to(vectors.dtype))
        return vectors


def spell(words: Sequence[str]) -> Ints:
    """Each word's bytes, padded to `[words, LETTERS]`. A word that is too long loses its middle."""
    half, rows = LETTERS // 2, []
    for word in words:
        row = _BEGIN + word.encode(errors="replace") + _END
        rows.append(row.ljust(LETTERS, _BLANK) if len(row) < LETTERS else row[:half] + row[-half:])
    return np.frombuffer(b"".join(rows), np.uint8).astype(np.int16).reshape(-1, LETTERS)


class _Highway(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(2 * width, width))
        self.bias = nn.Parameter(torch.zeros(2 * width))

    def forward(self, inputs: Tensor) -> Tensor:
        gate, changed = linear(inputs, self.weight, self.bias).chunk(2, 1)
        # At first the gate is nearly shut, and the input passes through.
        return inputs + torch.sigmoid(gate - 2) * (changed.relu() - inputs)


class CharCnn(nn.Module):
    """Word vectors from spelling: filters, their maxima over the word, and highway layers."""

    def __init__(self, width: int) -> None:
        super().__init__()
        spans, unit = range(1, _WIDEST_FILTER + 1), max(width // 8, 1)
        features = unit * sum(spans)
        self.letter_vectors = nn.Parameter(torch.empty(256, _LETTER_WIDTH))
        self.filters = nn.ParameterList(torch.empty(unit * x, _LETTER_WIDTH * x) for x in spans)
        self.bias = nn.Parameter(torch.zeros(features))
        self.highways = nn.Sequential(*(_Highway(features) for _ in range(_HIGHWAYS)))
        self.narrowing = nn.Parameter(torch.empty(width, features))

    def initialise(self) -> None:
        """Draws random weights."""
        for weight in self.parameters():
            if weight.dim() > 1:
                nn.init.orthogonal_(weight)
        nn.init.normal_(self.letter_vectors, std=0.5)

    def forward(self, spellings: Tensor) -> Tensor:
        """From `[words, LETTERS]` to `[words, width]`. Padding costs no work."""
        is_letter = spellings != _BLANK[0]
        padded = nn.functional.pad(spellings, (0, _WIDEST_FILTER - 1), value=_BLANK[0])
        letters = padded.unfold(1, _WIDEST_FILTER, 1)[is_letter].long()
        windows = self.letter_vectors.index_select(0, letters.flatten()).view(len(letters), -1)
        found = torch.cat([linear(windows[:, : x.shape[1]], x) for x in self.filters], 1)
        lengths, places = is_letter.sum(1), torch.arange(len(found), device=found.device)
        maxima = nn.functional.embedding_bag(
            places, found.float(), lengths.cumsum(0) - lengths, mode="max"
        )
        # The maxima of all words are alike at first, and would saturate the layers above.
        features = nn.functional.layer_norm(torch.tanh(maxima + self.bias), self.bias.shape)
        return linear(self.highways(features), self.narrowing)
