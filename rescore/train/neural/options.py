"""The settings of a training run."""

import math
from dataclasses import dataclass

# The default network reads this in about half an hour on two recent cores.
_TOKEN_BUDGET = 20_000_000
_MOST_EPOCHS = 15
_FEWEST_TOKENS_PER_STREAM = 6400


@dataclass(frozen=True)
class Options:
    epochs: int
    batch_size: int
    dropout: float
    min_count: int
    bptt: int = 32
    learning_rate: float = 0.003
    weight_decay: float = 0.15
    clip: float = 1.0
    patience: int = 3
    seed: int = 1

    @classmethod
    def suited_to(cls, tokens: int) -> "Options":
        """A smaller text is read more often, in smaller batches, and with more dropout."""
        return cls(
            epochs=min(max(round(_TOKEN_BUDGET / tokens), 1), _MOST_EPOCHS),
            batch_size=min(max(tokens // _FEWEST_TOKENS_PER_STREAM, 4), 64),
            dropout=round(min(max(0.15 + 0.3 * math.log10(6.7e6 / tokens), 0.0), 0.5), 2),
            min_count=3 if tokens > 2e6 else 2,
        )
