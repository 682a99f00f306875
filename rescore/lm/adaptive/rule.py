"""The settings of dynamic evaluation. `Config` imports them, so this module needs no NumPy."""

from dataclasses import dataclass

SCOPES = ("head", "all")
DEFAULT_RATES = {"rms": 0.015, "sgd": 0.005}
DEFAULT_DECAY = 0.001
DEFAULT_CACHE_WEIGHT = 0.17
TOKENS_PER_STEP = 64  # at most: a step is the sum of their gradients


@dataclass(frozen=True)
class UpdateRule:
    """How dynamic evaluation changes the weights, and whether those of the head or all.

    `sgd` is plain gradient descent (Mikolov et al. 2010).

    `rms` divides each step by the gradient's usual size, and decays toward the stored weights
    (Krause et al. 2018).
    """

    name: str
    rate: float
    decay: float  # for each token
    scope: str = "head"
