"""A network's head, which keeps learning."""

from dataclasses import replace

import numpy as np

from rescore.arrays import Floats
from rescore.lm.adaptive.rule import Rule
from rescore.lm.trace import Head, Trace

_TOKENS_PER_STEP = 64  # at most: a step is the sum of their gradients
_BLOCK_LOGITS = 1 << 20
_RMS_FLOOR = 0.02
_BIAS_STEP = 0.125  # against the effect on a logit of its vector's step


class Learner:
    def __init__(self, stored: Head, rule: Rule) -> None:
        self._stored, self._rule = stored, rule
        # No array is changed in place, so nothing is copied until there is something to learn.
        self._vectors, self._bias = stored.vectors, stored.bias
        # A choice's logit has a gradient whose mean square is about the choice's frequency.
        self._scale = (1 / (np.sqrt(stored.frequency) + _RMS_FLOOR)).astype(np.float32)

    @property
    def head(self) -> Head:
        return replace(self._stored, vectors=self._vectors, bias=self._bias)

    def score(self, trace: Trace) -> Floats:
        """Each node's log-probability."""
        logp = trace.rest.copy()
        block = max(_BLOCK_LOGITS // len(self._bias), 64)
        for first in range(0, len(trace.contexts), block):
            logits = self._logits(trace.contexts[first : first + block])
            tokens = np.flatnonzero((trace.rows >= first) & (trace.rows < first + block))
            rows = trace.rows[tokens] - first
            logp[tokens] += logits[rows, trace.choices[tokens]]
            logp[tokens] -= np.log(np.exp(logits, out=logits).sum(1))[rows]
        return trace.by_node(logp)

    def observe(self, trace: Trace, weights: Floats) -> None:
        """`weights` says how much of a step each node is worth."""
        weights = np.repeat(weights, trace.lengths).astype(np.float32)
        for first in range(0, len(weights) if self._rule.rate else 0, _TOKENS_PER_STEP):
            tokens = slice(first, first + _TOKENS_PER_STEP)
            contexts = trace.contexts[trace.rows[tokens]]
            gradient = np.exp(self._logits(contexts))
            gradient /= -gradient.sum(1, keepdims=True)
            gradient[np.arange(len(contexts)), trace.choices[tokens]] += 1
            self._step(gradient * (self._rule.rate * weights[tokens, None]), contexts)

    def _step(self, of_logits: Floats, contexts: Floats) -> None:
        if self._rule.name == "sgd":
            self._vectors = self._vectors + of_logits.T @ contexts
            self._bias = self._bias + of_logits.sum(0)
            return
        of_logits *= self._scale
        size = np.square(contexts).sum() / len(contexts) + np.float32(1e-12)
        kept = (1 - self._rule.decay) ** len(contexts)
        self._vectors = _decayed(self._vectors, self._stored.vectors, kept)
        self._vectors += of_logits.T @ (contexts / size)
        self._bias = _decayed(self._bias, self._stored.bias, kept) + _BIAS_STEP * of_logits.sum(0)

    def _logits(self, contexts: Floats) -> Floats:
        """The highest in each row is 0."""
        logits: Floats = contexts @ self._vectors.T
        logits += self._bias
        logits -= logits.max(1, keepdims=True)
        return logits


def _decayed(weights: Floats, stored: Floats, kept: float) -> Floats:
    decayed: Floats = weights - stored
    decayed *= kept
    decayed += stored
    return decayed
