"""Dynamic evaluation of a whole network (Mikolov et al. 2010; Krause et al. 2018)."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rescore.lm.adaptive.rule import TOKENS_PER_STEP, UpdateRule
from rescore.lm.interface import Forest, LanguageModel, WordTable
from rescore.lm.neural.model import RnnModel
from rescore.lm.neural.network import Network
from rescore.lm.neural.storage import own_part
from rescore.lm.pieces import PieceModel
from rescore.utils.arrays import Floats, Ints

_LARGEST_GRADIENT = 15.0  # of one weight, so that no rate can overflow it
# The rate is in logits. These are the shares of it for words' vectors and biases, and for layers.
_VECTOR_STEP, _BIAS_STEP, _LAYER_STEP = 0.75, 0.75, 0.005
_RMS_FLOOR = 0.003
_FULL_DECAY_RMS = 0.03  # a word with less decays more slowly, in proportion
_TOKENS_PER_DECAY = 100  # it is a pass over every weight, so it is not done at each step
_TINY = 1e-12


class AdaptedNetwork:
    """One recording's copy of a network, which scores after the words that it last read.

    The weights are copied at the first step.
    """

    def __init__(self, stored: LanguageModel[Any], rule: UpdateRule) -> None:
        self._pieces = stored if isinstance(stored, PieceModel) else None
        inner = self._pieces.inner if self._pieces else stored
        assert isinstance(inner, RnnModel)
        self.model, self._rule, self._state = inner, rule, inner.start()
        self._optimizer: _Rms | _Sgd | None = None

    def fresh(self) -> "AdaptedNetwork":
        """One for a new recording, which starts from, and decays toward, these weights."""
        fresh = copy.copy(self)
        fresh._optimizer = None
        fresh.forget_context()
        return fresh

    def forget_context(self) -> None:
        """Goes back to the start state, and keeps what was learned."""
        self._state = self.model.start()

    def score(self, forest: Forest) -> Floats:
        """Each node's log-probability, `[nodes]`, after the words read so far."""
        tokens, lengths = self._in_tokens(forest)
        return _by_node(self.model.score(self._state, tokens).logp[:, 0], lengths)

    def read(self, table: WordTable, words: Ints, weights: Floats | None) -> Floats:
        """Advances over `words`, and returns each one's log-probability from before it is learned.

        `weights`, `[words]`, scale each one's gradient. Without them, nothing is learned.
        """
        tokens, lengths = self._in_tokens(Forest.chain(words, table))
        worth = None if weights is None else np.repeat(weights, lengths)
        logp = np.empty(len(tokens))
        for first in range(0, len(tokens), TOKENS_PER_STEP):
            step = slice(first, first + TOKENS_PER_STEP)
            chain = Forest.chain(tokens.word[step], tokens.table)
            logp[step] = (
                self._pass_over(chain) if worth is None else self._learn(chain, worth[step])
            )
        return _by_node(logp, lengths)

    @torch.no_grad()
    def _pass_over(self, chain: Forest) -> list[float]:
        logp, _, self._state = self.model.along(self._state, chain)
        return logp.tolist()

    @torch.inference_mode(False)  # it turns gradients on, whatever the caller's mode
    def _learn(self, chain: Forest, weights: Floats) -> list[float]:
        optimizer = self._optimizer or self._take_own_weights()
        start = self._state.take(np.array([0]))  # a copy, as it may come from inference mode
        logp, contexts, self._state = self.model.along(start, chain)
        torch.autograd.backward(logp, logp.new_tensor(weights))
        optimizer.step(contexts)
        return logp.tolist()

    def _take_own_weights(self) -> "_Rms | _Sgd":
        stored, rule = self.model, self._rule
        self.model = copy.copy(stored)
        network = self.model.network = stored.network.trainable_copy()
        self._optimizer = _Rms(network, stored, rule) if rule.name == "rms" else _Sgd(network, rule)
        return self._optimizer

    def _in_tokens(self, forest: Forest) -> tuple[Forest, Ints]:
        if self._pieces:
            return self._pieces.in_pieces(forest)
        return forest, np.ones_like(forest.word)


def _by_node(by_token: Floats, lengths: Ints) -> Floats:
    sums: Floats = np.add.reduceat(by_token, np.cumsum(lengths) - lengths)
    return sums


class _Sgd:
    def __init__(self, network: Network, rule: UpdateRule) -> None:
        self._network, self._rate = network, rule.rate

    @torch.no_grad()
    def step(self, contexts: Tensor) -> None:
        for _, weight, gradient in _taken_gradients(self._network):
            weight.add_(gradient.clamp_(-_LARGEST_GRADIENT, _LARGEST_GRADIENT), alpha=self._rate)


class _Rms:
    """Divides each gradient by its usual size, and decays toward the stored weights.

    Krause et al. (2018) measure each gradient's usual size on the training text, which a model does
    not hold. Here an output word's follows from its count, and the other weights' from the
    gradients so far.
    """

    def __init__(self, network: Network, stored: RnnModel, rule: UpdateRule) -> None:
        self._network, self._rule = network, rule
        self._stored = stored.network.state_dict()
        self._of_words = _rms_of_words(stored)
        self._squares: dict[str, Tensor] = {}
        self._tokens = 0

    @torch.no_grad()
    def step(self, contexts: Tensor) -> None:
        before, self._tokens = self._tokens, self._tokens + len(contexts)
        if periods := self._tokens // _TOKENS_PER_DECAY - before // _TOKENS_PER_DECAY:
            self._decay(periods * _TOKENS_PER_DECAY)
        # A vector's step moves its logit by the square of the context, as its cluster sees that.
        shares: dict[Tensor, float] = {
            cluster.vectors: _VECTOR_STEP / _mean_square(cluster.narrowed(contexts))
            for cluster in self._network.output_embedding.clusters
        }
        for name, weight, gradient in _taken_gradients(self._network):
            if name in self._of_words:
                share, rms = shares.get(weight, _BIAS_STEP), self._of_words[name]
            else:
                if name not in self._squares:
                    self._squares[name] = torch.full_like(weight, _TINY)
                share = _LAYER_STEP * math.sqrt(self._tokens)
                rms = self._squares[name].addcmul_(gradient, gradient).sqrt()
            weight.addcdiv_(gradient, rms, value=self._rule.rate * share)

    def _decay(self, tokens: int) -> None:
        kept = (1 - self._rule.decay) ** tokens
        for name, weight in self._network.named_parameters():
            if (rms := self._of_words.get(name)) is None:
                weight.lerp_(self._stored[name], 1 - kept)
            else:
                weight.lerp_(self._stored[name], 1 - kept ** (rms / _FULL_DECAY_RMS).clamp(max=1))


def _taken_gradients(network: Network) -> Iterator[tuple[str, Tensor, Tensor]]:
    for name, weight in network.named_parameters():
        if (gradient := weight.grad) is not None:
            weight.grad = None
            yield name, weight, gradient


def _mean_square(contexts: Tensor) -> float:
    return float(contexts.square().sum()) / len(contexts) + _TINY


def _rms_of_words(model: RnnModel) -> dict[str, Tensor]:
    """For each output weight, by row. A logit's gradient has about its word's frequency as its
    mean square."""
    network, vocabulary = model.network, model.vocabulary
    counts = np.bincount(vocabulary.output, vocabulary.counts, vocabulary.outputs)
    rms = network.softmax.bias.new_tensor(np.sqrt(counts / max(counts.sum(), 1)) + _RMS_FLOOR)
    embedding = network.output_embedding
    vectors = (cluster.vectors for cluster in embedding.clusters)
    whole = dict(zip(vectors, rms[:, None].split(embedding.sizes), strict=True))
    whole[network.softmax.bias] = rms
    return {
        name: own_part(name, whole[weight], network.clusters, network.shards)
        for name, weight in network.named_parameters()
        if weight in whole
    }
