"""Drawing one outcome from log-probabilities."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from rescore.arrays import Floats


@dataclass(frozen=True)
class Chooser:
    """A temperature of 0 takes the likeliest. The probabilities need not sum to one."""

    generator: np.random.Generator
    temperature: float = 1.0
    top_k: int | None = None

    @property
    def is_plain(self) -> bool:
        return self.temperature == 1 and self.top_k is None

    def choose(self, logp: Floats) -> int:
        if self.temperature == 0 or self.top_k == 1:
            return int(logp.argmax())
        kept = np.arange(len(logp))
        if self.top_k and self.top_k < len(logp):
            kept = np.sort(np.argpartition(-logp, self.top_k - 1)[: self.top_k])
        totals = self._tempered(logp[kept] - logp.max()).cumsum()
        return int(kept[np.searchsorted(totals, self.generator.random() * totals[-1], "right")])

    def choose_lazily(self, blocks: Iterable[tuple[Floats, float]]) -> int:
        """As `choose` on the joined blocks, of which it reads as few as it can.

        Each comes with the log of a bound on the sum of all later ones. That rest competes as one
        outcome, and is opened only if it wins. Up to a temperature of 1 it outweighs its parts, and
        a draw that falls in the difference starts again: this is adaptive rejection sampling.
        """
        logp: Floats = np.empty(0)
        opened, ranked = 0.0, 1 if self.temperature == 0 else self.top_k
        for block, rest in blocks:
            first, logp = len(logp), np.append(logp, block)
            if ranked:
                if np.count_nonzero(logp > rest) >= ranked:
                    break
            elif self.temperature <= 1:
                offered = np.append(block, rest)
                if first and self.generator.random() >= self._tempered(offered - opened).sum():
                    first, offered = 0, np.append(logp, rest)
                if (chosen := self.choose(offered)) < len(offered) - 1:
                    return first + chosen
                opened = rest
        return self.choose(logp)

    def _tempered(self, logp: Floats) -> Floats:
        with np.errstate(over="ignore"):  # a temperature may be all but 0
            weights: Floats = np.exp(logp / self.temperature)
        return weights
