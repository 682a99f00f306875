"""The settings of a training run."""

import math
from dataclasses import dataclass, replace

from rescore.lm.neural.shape import Shape

PRESETS = ("quick", "standard", "best")
OPTIMIZERS = ("adamw", "muon")
PRECISIONS = ("fp32", "bf16", "auto")

# The standard network reads this in about half an hour on two recent cores.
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
    weight_dropout: float = 0.0
    word_dropout: float = 0.0
    average: float = 0.0  # how far back the weights' running average reaches, as a part of the run
    optimizer: str = "adamw"
    precision: str = "fp32"


def preset(name: str, tokens: int) -> tuple[Shape, Options]:
    """A smaller text is read more often, in smaller batches, and with more dropout."""
    standard = Options(
        epochs=min(max(round(_TOKEN_BUDGET / tokens), 1), _MOST_EPOCHS),
        batch_size=min(max(tokens // _FEWEST_TOKENS_PER_STREAM, 4), 64),
        dropout=round(min(max(0.15 + 0.3 * math.log10(6.7e6 / tokens), 0.0), 0.5), 2),
        min_count=3 if tokens > 2e6 else 2,
    )
    return Shape(), standard


def fine_tuning(name: str, tokens: int) -> Options:
    """Short steps and few of them, so that the network keeps what it knew."""
    _, options = preset(name, tokens)
    return replace(
        options,
        epochs=min(options.epochs, 4),
        dropout=min(options.dropout, 0.3),
        min_count=2,
        learning_rate=0.0005,
        weight_decay=0.0,
    )
