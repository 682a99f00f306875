"""The hyperparameters of training, and the presets that choose them by the size of the text."""

import math
from dataclasses import dataclass, replace

from rescore.lm.neural.shape import CONV, FEEDFORWARD, Shape

PRESETS = ("quick", "standard", "best")
PRECISIONS = ("fp32", "bf16", "auto")

# The standard network reads this in about half an hour on two recent cores.
_TOKEN_BUDGET = 20_000_000
_MOST_EPOCHS = 15
_FEWEST_TOKENS_PER_STREAM = 6400


@dataclass(frozen=True)
class Hyperparameters:
    """How a network is trained on text. Checkpoints store these fields' names."""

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
    precision: str = "fp32"


@dataclass(frozen=True)
class MwerSchedule:
    """How a network is fine-tuned for the fewest expected word errors."""

    epochs: int = 3
    batch_size: int = 16  # utterances
    learning_rate: float = 0.0002
    patience: int = 2
    seed: int = Hyperparameters.seed
    nbest: int = 10
    cross_entropy: float = 0.01


_WINDOWED_SHAPES = {
    FEEDFORWARD: {
        "quick": Shape(FEEDFORWARD, hidden=128, embedding=64, window=4),
        "standard": Shape(FEEDFORWARD, hidden=256, embedding=128, window=4),
        "best": Shape(FEEDFORWARD, hidden=768, embedding=256, window=6),
    },
    CONV: {
        "quick": Shape(CONV, layers=4, hidden=128, embedding=128, window=3),
        "standard": Shape(CONV, layers=5, hidden=256, embedding=256, window=3),
        "best": Shape(CONV, layers=10, hidden=512, embedding=512, window=4),
    },
}


def preset(name: str, tokens: int, family: str = "rnn") -> tuple[Shape, Hyperparameters]:
    """A preset's shape and hyperparameters, for a text of that many tokens."""
    shape, options = _recurrent(name, tokens)
    if family in _WINDOWED_SHAPES:
        return _WINDOWED_SHAPES[family][name], replace(options, weight_dropout=0.0)
    return shape, options


def _recurrent(name: str, tokens: int) -> tuple[Shape, Hyperparameters]:
    """A smaller text is read more often, in smaller batches, and with more dropout."""
    standard = Hyperparameters(
        epochs=min(max(round(_TOKEN_BUDGET / tokens), 1), _MOST_EPOCHS),
        batch_size=min(max(tokens // _FEWEST_TOKENS_PER_STREAM, 4), 64),
        dropout=round(min(max(0.15 + 0.3 * math.log10(6.7e6 / tokens), 0.0), 0.5), 2),
        min_count=3 if tokens > 2e6 else 2,
    )
    if name == "quick":
        epochs, dropout = math.ceil(standard.epochs / 2), round(standard.dropout / 2, 2)
        quick = replace(standard, epochs=epochs, dropout=dropout, learning_rate=0.005)
        return Shape(hidden=256, embedding=128), replace(quick, precision="auto")
    if name == "best":
        return _best(tokens, standard)
    return Shape(), standard


def _best(tokens: int, standard: Hyperparameters) -> tuple[Shape, Hyperparameters]:
    """Two wide layers, read for longer, and regularised as in Merity et al. (2018)."""
    is_large = tokens > 4e6
    shape = Shape(layers=2, hidden=1024 if is_large else 700, embedding=512 if is_large else 400)
    dropout = max(standard.dropout, 0.1)
    return shape, replace(
        standard,
        epochs=min(max(round(10 * _TOKEN_BUDGET / tokens), 2), 2 * _MOST_EPOCHS),
        bptt=64,
        dropout=dropout,
        weight_dropout=dropout,
        word_dropout=round(dropout / 4, 2),
        weight_decay=0.3 if tokens < 2e7 else standard.weight_decay,
        learning_rate=0.002,
        average=0.05,
        precision="auto",
    )


def fine_tuning(name: str, tokens: int) -> Hyperparameters:
    """A preset's hyperparameters for `--init`: few short steps, so the network forgets little."""
    _, options = preset(name, tokens)
    return replace(
        options,
        epochs=min(options.epochs, 4),
        dropout=min(options.dropout, 0.3),
        min_count=2,
        learning_rate=0.0005,
        weight_decay=0.0,
    )
