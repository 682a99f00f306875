"""The learning rate, and what validation says about it."""

from dataclasses import dataclass

_WARM_UP_STEPS = 50
_DECAYING_PART = 0.8


@dataclass
class Schedule:
    """The rate warms up, holds, and falls to zero at the last step.

    Each validation that finds no improvement halves what is left of it.
    """

    total_steps: int
    step: int = 0
    halvings: int = 0
    failures_in_a_row: int = 0
    best_perplexity: float | None = None

    def next_factor(self) -> float:
        self.step += 1
        warming = self.step / min(_WARM_UP_STEPS, 1 + self.total_steps // 10)
        decaying = (self.total_steps - self.step + 1) / (self.total_steps * _DECAYING_PART)
        return min(warming, 1.0, decaying) * 0.5**self.halvings

    def record(self, perplexity: float) -> bool:
        """Returns whether this is the best validation so far."""
        if self.best_perplexity is None or perplexity < self.best_perplexity:
            self.best_perplexity, self.failures_in_a_row = perplexity, 0
            return True
        self.halvings += 1
        self.failures_in_a_row += 1
        return False
