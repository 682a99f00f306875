"""Dynamic evaluation of a network's head (Mikolov et al. 2010; Krause et al. 2018)."""

from dataclasses import replace

import numpy as np

from rescore.lm.adaptive.rule import TOKENS_PER_STEP, UpdateRule
from rescore.lm.interface import Head, Trace
from rescore.utils.arrays import Floats, Ints

_BLOCK_LOGITS, _FEWEST_ROWS = 1 << 20, 16
_RMS_FLOOR = 0.02
_BIAS_STEP = 0.125  # against the effect on a logit of its vector's step


class AdaptedHead:
    """One recording's copy of a head, which scores traces and learns from them in NumPy."""

    def __init__(self, stored: Head, rule: UpdateRule) -> None:
        self._stored, self._rule = stored, rule
        # No array is changed in place, so nothing is copied until there is something to learn.
        self._vectors, self._bias = stored.vectors, stored.bias
        # A choice's logit has a gradient whose mean square is about the choice's frequency.
        self._scale = (1 / (np.sqrt(stored.frequency) + _RMS_FLOOR)).astype(np.float32)

    @property
    def head(self) -> Head:
        """The head as it now is."""
        return replace(self._stored, vectors=self._vectors, bias=self._bias)

    def score(self, trace: Trace) -> Floats:
        """Each node's log-probability under the present weights, `[nodes]`."""
        targets: Floats = np.zeros(len(trace.rows))
        normalisers: Floats = np.empty(len(trace.contexts))
        held, choices = self._held(trace.choices)
        rows = trace.rows[held]
        block = max(_BLOCK_LOGITS // max(len(self._bias), 1), _FEWEST_ROWS)
        for first in range(0, len(trace.contexts), block):
            logits = self._logits(trace.contexts[first : first + block])
            here = np.flatnonzero((rows >= first) & (rows < first + block))
            targets[held[here]] = logits[rows[here] - first, choices[here]]
            _, normalisers[first : first + block] = _exponentiate(logits)
        if join := self._stored.join:
            targets, normalisers = join(targets, normalisers)
        return trace.by_node(trace.rest + targets - normalisers[trace.rows])

    def observe(self, trace: Trace, weights: Floats) -> None:
        """Learns from the nodes in order. `weights`, `[nodes]`, scale each one's gradient."""
        weights = np.repeat(weights, trace.lengths).astype(np.float32)
        for first in range(0, len(weights) if self._rule.rate else 0, TOKENS_PER_STEP):
            tokens = slice(first, first + TOKENS_PER_STEP)
            contexts = trace.contexts[trace.rows[tokens]]
            gradient = self._logits(contexts)
            tops, normalisers = _exponentiate(gradient)
            if join := self._stored.join:
                _, normalisers = join(normalisers[:0], normalisers)
            gradient *= -np.exp(tops - normalisers)[:, None]
            gradient[self._held(trace.choices[tokens])] += 1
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

    def _held(self, choices: Ints) -> tuple[Ints, Ints]:
        """The places of the choices that this rank holds, and their rows."""
        rows = choices - self._stored.first
        held = np.flatnonzero((rows >= 0) & (rows < len(self._bias)))
        return held, rows[held]

    def _logits(self, contexts: Floats) -> Floats:
        logits: Floats = contexts @ self._vectors.T
        logits += self._bias
        return logits


def _exponentiate(logits: Floats) -> tuple[Floats, Floats]:
    """In place, once each row's highest is taken off. Returns those, and the log-normalisers."""
    tops = logits.max(1, initial=-np.inf)
    logits -= tops[:, None]
    sums = np.exp(logits, out=logits).sum(1)
    return tops, tops + np.log(sums.clip(min=1))  # a rank without rows has a sum of 0


def _decayed(weights: Floats, stored: Floats, kept: float) -> Floats:
    decayed: Floats = weights - stored
    decayed *= kept
    decayed += stored
    return decayed
