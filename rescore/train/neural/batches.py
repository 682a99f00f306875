"""The order in which training meets its text."""

import numpy as np

from rescore.arrays import Ints
from rescore.lm.table import END

_PASSAGE_TOKENS = 512
_FURTHEST_SENTENCE_START = 64


class Passages:
    """Each epoch cuts the text afresh into passages, and shuffles them into rounds.

    A round is a batch of passages, read side by side from a blank state, one window at a time.
    Nothing carries over between rounds, so training can resume at any of them.
    """

    def __init__(self, tokens: Ints, batch: int, window: int, seed: int) -> None:
        self._tokens, self._seed = tokens, seed
        self.batch = batch
        steps = -(-len(tokens) // (batch * window))
        self.rounds_per_epoch = -(-steps // max(_PASSAGE_TOKENS // window, 1))
        self.steps_per_round = -(-steps // self.rounds_per_epoch)
        self._length = self.steps_per_round * window
        self.tokens_per_round = batch * self._length
        self._epoch, self._cuts = 0, self._shuffled_cuts(0)

    def text(self, round_number: int) -> Ints:
        """`[time + 1, batch]`: each row but the first is the target of the one before."""
        epoch, place = divmod(round_number, self.rounds_per_epoch)
        if epoch != self._epoch:
            self._epoch, self._cuts = epoch, self._shuffled_cuts(epoch)
        cuts = self._cuts[place]
        # Scoring starts from a blank state at a sentence boundary, so passages do too.
        is_end = self._at(cuts - np.arange(_FURTHEST_SENTENCE_START + 1)[:, None]) == END
        return self._at(cuts - is_end.argmax(0) + np.arange(self._length + 1)[:, None])

    def _at(self, positions: Ints) -> Ints:
        return self._tokens[positions % len(self._tokens)]

    def _shuffled_cuts(self, epoch: int) -> Ints:
        random = np.random.default_rng([self._seed, epoch])
        size, count = len(self._tokens), self.rounds_per_epoch * self.batch
        step, rest = divmod(size, count)  # apart, since `count * size` can overflow
        cuts = np.arange(count) * step + np.arange(count) * rest // count
        return random.permutation((cuts + random.integers(size)) % size).reshape(-1, self.batch)
