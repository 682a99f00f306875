"""Word vectors in bands, narrower for rarer words (Baevski and Auli 2019)."""

import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from rescore.lm.neural.linear import linear
from rescore.lm.neural.shape import Band
from rescore.parallel.collectives import summed
from rescore.parallel.shards import Shards

INITIAL_SPREAD = 0.05


class BandVectors(nn.Module):
    def __init__(self, band: Band, width: int, shards: Shards) -> None:
        super().__init__()
        self.shards, self.rows = shards, shards.rows(band.words)
        self.vectors = nn.Parameter(torch.empty(len(self.rows), band.width))
        self.widening = nn.Parameter(torch.empty(width, band.width)) if band.width < width else None

    def initialise(self) -> None:
        nn.init.normal_(self.vectors, std=INITIAL_SPREAD)
        if self.widening is not None:
            nn.init.orthogonal_(self.widening)

    def forward(self, words: Tensor) -> Tensor:
        vectors = self._from_all(words) if self.shards.count > 1 else self._own(words)
        return vectors if self.widening is None else linear(vectors, self.widening)

    def narrowed(self, contexts: Tensor) -> Tensor:
        return contexts if self.widening is None else linear(contexts, self.widening.T)

    def _own(self, words: Tensor) -> Tensor:
        return self.vectors.index_select(0, words - self.rows.start)

    def _from_all(self, words: Tensor) -> Tensor:
        held = torch.nonzero((words >= self.rows.start) & (words < self.rows.stop))[:, 0]
        blank = self.vectors.new_zeros(len(words), self.vectors.shape[1])
        return summed(blank.index_copy(0, held, self._own(words[held])))


class Embedding(nn.Module):
    def __init__(self, bands: Sequence[Band], width: int, shards: Shards) -> None:
        super().__init__()
        self.width = width
        self.sizes = [band.words for band in bands]
        self.firsts = [0, *itertools.accumulate(self.sizes[:-1])]
        self.bands = [BandVectors(band, width, shards) for band in bands]
        for number, vectors in enumerate(self.bands):
            self.add_module(f"band{number}", vectors)

    def initialise(self) -> None:
        for band in self.bands:
            band.initialise()

    def by_band(self, words: Tensor) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Each band in use: its number, where its words stand, and their numbers within it."""
        for number, (first, size) in enumerate(zip(self.firsts, self.sizes, strict=True)):
            places = torch.nonzero((words >= first) & (words < first + size))[:, 0]
            if len(places):
                yield number, places, words[places] - first

    def forward(self, words: Tensor) -> Tensor:
        vectors = self.bands[0].vectors.new_empty(len(words), self.width)
        for number, places, members in self.by_band(words):
            vectors.index_copy_(0, places, self.bands[number](members).to(vectors.dtype))
        return vectors
