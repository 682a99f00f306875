"""The step that a gradient makes, and the schedule of its learning rate."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from rescore.lm.neural.network import Network
from rescore.lm.neural.storage import own_spans
from rescore.parallel.collectives import summed
from rescore.parallel.executor import WHOLE, Shards
from rescore.train.neural.options import Hyperparameters

# Most word vectors are seen seldom, so they take longer steps than the layers.
_WORD_VECTOR_RATE = 4.0
# Gradients that other workers have made stale act as momentum already.
_MOMENTUM, _MOMENTUM_WITHOUT_LOCKS = 0.9, 0.7

_WARM_UP_STEPS = 50
_DECAYING_PART = 0.8


def blank_moments(weight: Tensor) -> dict[str, Tensor]:
    """AdamW's state for one weight before any step, under torch's names."""
    means = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
    return {"step": weight.new_zeros(()), **means}


class Optimizer:
    """AdamW with clipping, on `moments` in place. Each rank of `columns` has a part of the loss."""

    def __init__(
        self,
        network: Network,
        moments: Mapping[str, dict[str, Tensor]],
        options: Hyperparameters,
        columns: Shards = WHOLE,
        is_shared: bool = False,
    ) -> None:
        self._network, self._clip, self._columns = network, options.clip, columns
        vectors, matrices, biases = [], [], []
        for name, weight in network.named_parameters():
            if name.endswith("vectors"):
                vectors.append(weight)
            elif weight.dim() > 1:
                matrices.append(weight)
            else:
                biases.append(weight)
        rate, decay = options.learning_rate, options.weight_decay
        groups = [
            {
                "params": vectors,
                "lr": rate * _WORD_VECTOR_RATE,
                "weight_decay": decay / _WORD_VECTOR_RATE,
            },
            {"params": matrices, "lr": rate, "weight_decay": decay},
            {"params": biases, "lr": rate, "weight_decay": 0.0},
        ]
        momentum = _MOMENTUM_WITHOUT_LOCKS if is_shared else _MOMENTUM
        self._adam = torch.optim.AdamW(groups, betas=(momentum, 0.99), eps=1e-9, fused=True)
        self._adam.state.update({x: moments[name] for name, x in network.named_parameters()})
        self._peaks = [(group, group["lr"]) for group in self._adam.param_groups]

    def step(self, loss: Tensor, factor: float) -> Tensor:
        """Takes a step at `factor` times the peak rate. Returns the gradient's norm, unclipped."""
        for group, peak in self._peaks:
            group["lr"] = peak * factor
        self._network.zero_grad()
        torch.autograd.backward(loss)
        if self._columns.count > 1:
            self._sum_gradients()
        gradients = {n: x.grad for n, x in self._network.named_parameters() if x.grad is not None}
        norm = self._norm(gradients)
        shrinking = (self._clip / (norm + 1e-6)).clamp(max=1)
        torch._foreach_mul_(list(gradients.values()), shrinking)
        self._adam.step()
        return norm

    def _sum_gradients(self) -> None:
        """A cluster that no rank met keeps no gradient, as it would in one process."""
        weights = list(self._network.parameters())
        parts = [(torch.zeros_like(x) if x.grad is None else x.grad).flatten() for x in weights]
        met = parts[0].new_tensor([weight.grad is not None for weight in weights])
        *sums, met = summed(torch.cat([*parts, met])).split([*map(len, parts), len(met)])
        for weight, gradient, was_met in zip(weights, sums, met.tolist(), strict=True):
            weight.grad = gradient.view_as(weight) if was_met else None

    def _norm(self, gradients: dict[str, Tensor]) -> Tensor:
        network = self._network
        squares = torch.stack(torch._foreach_norm(list(gradients.values()))).square()
        if network.shards.count == 1:
            return squares.sum().sqrt()
        # Each rank has all the gradient of a weight that is not split, so only one counts that.
        counted = [
            network.shards.is_last or own_spans(name, network.clusters, network.shards) is not None
            for name in gradients
        ]
        return summed(squares[counted].sum()).sqrt()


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
        """Counts a step, and returns its share of the peak rate."""
        self.step += 1
        warming = self.step / min(_WARM_UP_STEPS, 1 + self.total_steps // 10)
        decaying = (self.total_steps - self.step + 1) / (self.total_steps * _DECAYING_PART)
        return min(warming, 1.0, decaying) * 0.5**self.halvings

    def record(self, perplexity: float) -> bool:
        """Notes a validation's perplexity, and returns whether it is the best so far."""
        if self.best_perplexity is None or perplexity < self.best_perplexity:
            self.best_perplexity, self.failures_in_a_row = perplexity, 0
            return True
        self.halvings += 1
        self.failures_in_a_row += 1
        return False
