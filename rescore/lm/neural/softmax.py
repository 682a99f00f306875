"""The factored output layer (Grave et al. 2017). With one band it is a flat softmax."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from rescore.lm.neural.embedding import INITIAL_SPREAD, Embedding
from rescore.lm.neural.linear import linear

# Logits held at once when scoring: few enough to stay in the processor's cache.
_BLOCK_LOGITS = 1 << 21


class FactoredSoftmax(nn.Module):
    """The head chooses a frequent word or a band; a band's own softmax chooses within it.

    The word vectors are an argument, because they may be the network's input vectors.
    """

    def __init__(self, vocabulary: int, bands: int, width: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(vocabulary))
        self.band_vectors = nn.Parameter(torch.empty(bands - 1, width))
        self.band_bias = nn.Parameter(torch.zeros(bands - 1))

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

        `rows` is sorted, and is 0, 1, ... if None.
        """
        biases = self.bias.split(embedding.sizes)
        choices = words.clone()
        in_band = self.bias.new_zeros(len(words))
        for number, places, members in embedding.by_band(words):
            if number > 0:
                choices[places] = embedding.sizes[0] + number - 1
                logits = partial(embedding.bands[number].logits, bias=biases[number])
                if rows is None:
                    within = _pick_each(logits, contexts.index_select(0, places), members)
                else:
                    within = _pick(logits, embedding.sizes[number], contexts, members, rows[places])
                in_band.index_copy_(0, places, within)

        weight, bias = self.head(embedding)
        head = partial(linear, weight=weight, bias=bias)
        if rows is None:
            return _pick_each(head, contexts, choices), in_band
        return _pick(head, len(weight), contexts, choices, rows), in_band

    def head(self, embedding: Embedding) -> tuple[Tensor, Tensor]:
        """The vectors and biases of the first band's words, and then of the other bands."""
        vectors = torch.cat([embedding.bands[0].vectors, self.band_vectors])
        return vectors, torch.cat([self.bias[: embedding.sizes[0]], self.band_bias])


def _pick_each(logits: Callable[[Tensor], Tensor], contexts: Tensor, choices: Tensor) -> Tensor:
    return -nn.functional.cross_entropy(logits(contexts), choices, reduction="none")


def _pick(
    logits: Callable[[Tensor], Tensor], size: int, contexts: Tensor, choices: Tensor, rows: Tensor
) -> Tensor:
    """Normalises each distinct context once, a block at a time."""
    needed, local_rows = torch.unique_consecutive(rows, return_inverse=True)
    block = 1 << max((_BLOCK_LOGITS // size).bit_length() - 1, 6)
    firsts = torch.arange(0, len(needed) + block, block, device=rows.device)
    bounds = torch.searchsorted(local_rows, firsts).tolist()
    logp = contexts.new_empty(len(rows))
    for number, block_rows in enumerate(needed.split(block)):
        nodes = slice(bounds[number], bounds[number + 1])
        table = torch.log_softmax(logits(contexts.index_select(0, block_rows)), 1)
        logp[nodes] = table[local_rows[nodes] - number * block, choices[nodes]]
    return logp
