"""The order in which training meets its text."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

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
        self._tokens, self._window, self._seed = tokens, window, seed
        self._sentence_ends = np.concatenate([[-1], np.flatnonzero(tokens == END)])
        self.batch = batch
        steps = -(-len(tokens) // (batch * window))
        self.rounds_per_epoch = -(-steps // max(_PASSAGE_TOKENS // window, 1))
        self.steps_per_round = -(-steps // self.rounds_per_epoch)
        self._length = self.steps_per_round * window
        self.tokens_per_round = batch * self._length
        self._epoch, self._starts = 0, self._passage_starts(0)

    def windows(self, round_number: int, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        """The `[time, batch]` inputs and targets of each step of a round."""
        epoch, place = divmod(round_number, self.rounds_per_epoch)
        if epoch != self._epoch:
            self._epoch, self._starts = epoch, self._passage_starts(epoch)
        positions = self._starts[place] + np.arange(self._length + 1)[:, None]
        text = torch.from_numpy(self._tokens[positions % len(self._tokens)]).to(device, torch.long)
        return zip(text[:-1].split(self._window), text[1:].split(self._window), strict=True)

    def _passage_starts(self, epoch: int) -> Ints:
        random = np.random.default_rng([self._seed, epoch])
        size, count = len(self._tokens), self.rounds_per_epoch * self.batch
        cuts = (np.arange(count) * size // count + random.integers(size)) % size
        # Scoring starts from a blank state at a sentence boundary, so passages do too.
        boundaries = self._sentence_ends[np.searchsorted(self._sentence_ends, cuts, "right") - 1]
        starts = np.where(cuts - boundaries <= _FURTHEST_SENTENCE_START, boundaries, cuts)
        return random.permutation(starts).reshape(-1, self.batch)
