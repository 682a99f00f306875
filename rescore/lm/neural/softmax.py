"""The factored output layer (Grave et al. 2017). With one cluster it is a flat softmax.

Each softmax is summed in tiles, so that memory does not grow with contexts times words.
"""

import math
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from rescore.lm.neural.embedding import INITIAL_SPREAD, Embedding
from rescore.lm.neural.linear import linear
from rescore.parallel.collectives import feeding_all, join_softmax
from rescore.parallel.executor import Shards

# Contexts by words. On a CPU, a tile stays in the cache.
_CPU_TILE, _GPU_TILE = (256, 1024), (4096, 16384)
_TARGETS_AT_ONCE = 4096
_LOG2_E = math.log2(math.e)
_MOST_LOGITS_KEPT = 1 << 26  # for the backward pass; above this they are computed again


@dataclass(frozen=True)
class Outputs:
    """This rank's rows of a softmax, of which the first is choice number `first`."""

    vectors: Tensor
    bias: Tensor
    first: int
    shards: Shards

    def logp(self, contexts: Tensor, choices: Tensor, rows: Tensor | None = None) -> Tensor:
        """ln P(`choices[i]` | `contexts[rows[i]]`). `rows` is 0, 1, ... if None."""
        is_whole = self.shards.count == 1
        if rows is None and is_whole and len(contexts) * len(self.bias) <= _MOST_LOGITS_KEPT:
            logits = linear(contexts, self.vectors, self.bias).float()
            logp: Tensor = cast(Any, _LogSoftmaxAt).apply(logits, choices)
            return logp
        rows = torch.arange(len(choices), device=choices.device) if rows is None else rows
        contexts = contexts if is_whole else feeding_all(contexts)
        targets, normalisers = self._targets(contexts, choices, rows), self._normalisers(contexts)
        if not is_whole:
            targets, normalisers = join_softmax(targets, normalisers)
        return targets - normalisers[rows]

    def _targets(self, contexts: Tensor, choices: Tensor, rows: Tensor) -> Tensor:
        """The logits of the choices that this rank holds, and 0 for the others."""
        own = choices - self.first
        held = torch.nonzero((own >= 0) & (own < len(self.bias)))[:, 0]
        dots = [
            (contexts.index_select(0, rows[some]) * self.vectors.index_select(0, own[some])).sum(1)
            for some in held.split(_TARGETS_AT_ONCE)
        ]
        logits = torch.cat(dots) + self.bias[own[held]]
        return logits.new_zeros(len(choices)).index_copy(0, held, logits)

    def _normalisers(self, contexts: Tensor) -> Tensor:
        height, width = _CPU_TILE if contexts.is_cpu else _GPU_TILE
        columns = list(zip(self.vectors.split(width), self.bias.split(width), strict=True))
        tile = _tile_computed_twice if torch.is_grad_enabled() else _tile
        normalisers = contexts.new_empty(len(contexts), dtype=torch.float32)
        for top in range(0, len(contexts), height):
            block = contexts[top : top + height]
            # Small results, kept apart, would each pin the freed memory of a whole tile.
            sums = normalisers.new_empty(len(columns), len(block))
            for number, column in enumerate(columns):
                sums[number] = tile(block, *column)
            normalisers[top : top + height] = sums.logsumexp(0)
        return normalisers


class FactoredSoftmax(nn.Module):
    """The head chooses a frequent word or a cluster; a cluster's own softmax chooses within it.

    The word vectors are an argument, because they may be the network's input vectors. The clusters'
    outputs follow the words' in the head, so the last rank holds them.
    """

    def __init__(self, embedding: Embedding, shards: Shards) -> None:
        super().__init__()
        self._shards, self._sizes = shards, [len(cluster.rows) for cluster in embedding.clusters]
        clusters = len(self._sizes) - 1 if shards.is_last else 0
        self.bias = nn.Parameter(torch.zeros(sum(self._sizes)))
        # The outputs that stand for clusters. Stored files have these names.
        self.band_vectors = nn.Parameter(torch.empty(clusters, embedding.width))
        self.band_bias = nn.Parameter(torch.zeros(clusters))

    @torch.no_grad()
    def initialise(self, embedding: Embedding, counts: Tensor) -> None:
        """Starts as the unigram model, which saves the first steps of training."""
        nn.init.normal_(self.band_vectors, std=INITIAL_SPREAD)
        shares = (counts + 1) / (counts + 1).sum()
        self.bias.copy_(shares.log())
        for number, cluster in enumerate(shares.split(embedding.sizes)[1:]):
            self.band_bias[number] = cluster.sum().log()

    def forward(
        self, embedding: Embedding, contexts: Tensor, words: Tensor, rows: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """ln P(`words[i]` | `contexts[rows[i]]`), as the head's part and the cluster's.

        `rows` is 0, 1, ... if None.
        """
        biases = self.bias.split(self._sizes)
        choices = words.clone()
        in_cluster = self.bias.new_zeros(len(words))
        for number, places, members in embedding.by_cluster(words):
            if number > 0:
                choices[places] = embedding.sizes[0] + number - 1
                cluster = embedding.clusters[number]
                outputs = Outputs(cluster.vectors, biases[number], cluster.rows.start, self._shards)
                asking, local = (places, None) if rows is None else _distinct(rows[places])
                narrowed = cluster.narrowed(contexts.index_select(0, asking))
                in_cluster.index_copy_(0, places, outputs.logp(narrowed, members, local))
        return self.head(embedding).logp(contexts, choices, rows), in_cluster

    def head(self, embedding: Embedding) -> Outputs:
        """The softmax over the first cluster's words, and then the other clusters."""
        cluster = embedding.clusters[0]
        vectors, bias = cluster.vectors[:], self.bias[: self._sizes[0]]
        if len(self.band_bias):
            vectors = torch.cat([vectors, self.band_vectors])
            bias = torch.cat([bias, self.band_bias])
        return Outputs(vectors, bias, cluster.rows.start, self._shards)


def _distinct(rows: Tensor) -> tuple[Tensor, Tensor]:
    distinct, places = torch.unique(rows, return_inverse=True)
    return distinct, places


def _tile(contexts: Tensor, vectors: Tensor, bias: Tensor) -> Tensor:
    logits = linear(contexts, vectors, bias).float()
    if torch.is_grad_enabled() or not len(bias):
        return logits.logsumexp(1)
    tops, sums = _exponentiate(logits)
    return tops + sums.log()


def _tile_computed_twice(contexts: Tensor, vectors: Tensor, bias: Tensor) -> Tensor:
    sums: Tensor = checkpoint(
        _tile, contexts, vectors, bias, use_reentrant=False, preserve_rng_state=False
    )
    return sums


def _exponentiate(logits: Tensor) -> tuple[Tensor, Tensor]:
    """In place, once each row's highest is taken off. Returns those, and the rows' sums."""
    tops = logits.amax(1, keepdim=True)
    # Base 2 takes half the time. Subtracting comes first, so that the highest is exactly 0.
    return tops[:, 0], logits.sub_(tops).mul_(_LOG2_E).exp2_().sum(1)


class _LogSoftmaxAt(torch.autograd.Function):
    """Of one choice in each row. The logits are overwritten with their own gradient, where
    torch's cross-entropy would fill three more such matrices. So it allows one backward pass."""

    @staticmethod
    def forward(context: Any, logits: Tensor, choices: Tensor) -> Tensor:
        places = torch.arange(len(choices), device=choices.device), choices
        chosen = logits[places]
        tops, sums = _exponentiate(logits)
        context.save_for_backward(logits.index_put_(places, -sums, accumulate=True), sums)
        return chosen - tops - sums.log()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        errors, sums = context.saved_tensors
        return errors.mul_((-gradient / sums)[:, None]), None
