"""The factored output layer (Grave et al. 2017). With one band it is a flat softmax."""

import torch
from torch import Tensor, nn

from rescore.lm.neural.embedding import INITIAL_SPREAD, Embedding
from rescore.lm.neural.normaliser import Outputs
from rescore.parallel.shards import Shards


class FactoredSoftmax(nn.Module):
    """The head chooses a frequent word or a band; a band's own softmax chooses within it.

    The word vectors are an argument, because they may be the network's input vectors. The bands'
    outputs follow the words' in the head, so the last rank holds them.
    """

    def __init__(self, embedding: Embedding, shards: Shards) -> None:
        super().__init__()
        self._shards, self._sizes = shards, [len(band.rows) for band in embedding.bands]
        bands = len(self._sizes) - 1 if shards.is_last else 0
        self.bias = nn.Parameter(torch.zeros(sum(self._sizes)))
        self.band_vectors = nn.Parameter(torch.empty(bands, embedding.width))
        self.band_bias = nn.Parameter(torch.zeros(bands))

    @torch.no_grad()
    def initialise(self, embedding: Embedding, counts: Tensor) -> None:
        """Starts as the unigram model, which saves the first steps of training."""
        nn.init.normal_(self.band_vectors, std=INITIAL_SPREAD)
        shares = (counts + 1) / (counts + 1).sum()
        self.bias.copy_(shares.log())
        for number, band in enumerate(shares.split(embedding.sizes)[1:]):
            self.band_bias[number] = band.sum().log()

    def forward(
        self, embedding: Embedding, contexts: Tensor, words: Tensor, rows: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """ln P(`words[i]` | `contexts[rows[i]]`), as the head's part and the band's.

        `rows` is 0, 1, ... if None.
        """
        biases = self.bias.split(self._sizes)
        choices = words.clone()
        in_band = self.bias.new_zeros(len(words))
        for number, places, members in embedding.by_band(words):
            if number > 0:
                choices[places] = embedding.sizes[0] + number - 1
                band = embedding.bands[number]
                outputs = Outputs(band.vectors, biases[number], band.rows.start, self._shards)
                asking, local = (places, None) if rows is None else _distinct(rows[places])
                narrowed = band.narrowed(contexts.index_select(0, asking))
                in_band.index_copy_(0, places, outputs.logp(narrowed, members, local))
        return self.head(embedding).logp(contexts, choices, rows), in_band

    def head(self, embedding: Embedding) -> Outputs:
        """The first band's words, and then the other bands."""
        band = embedding.bands[0]
        vectors, bias = band.vectors[:], self.bias[: self._sizes[0]]
        if len(self.band_bias):
            vectors = torch.cat([vectors, self.band_vectors])
            bias = torch.cat([bias, self.band_bias])
        return Outputs(vectors, bias, band.rows.start, self._shards)


def _distinct(rows: Tensor) -> tuple[Tensor, Tensor]:
    distinct, places = torch.unique(rows, return_inverse=True)
    return distinct, places
