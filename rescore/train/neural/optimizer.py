"""The step that a gradient makes."""

import torch
from torch import Tensor

from rescore.lm.neural.network import Network
from rescore.train.neural.options import Options

# Most word vectors are seen seldom, so they take longer steps than the layers.
_WORD_VECTOR_RATE = 4.0


class Optimizer:
    def __init__(self, network: Network, options: Options) -> None:
        self._network, self._clip = network, options.clip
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
        self._adam = torch.optim.AdamW(groups, betas=(0.9, 0.99), eps=1e-9, fused=True)
        self._peaks = [(group, group["lr"]) for group in self._adam.param_groups]

    def step(self, loss: Tensor, factor: float) -> None:
        for group, peak in self._peaks:
            group["lr"] = peak * factor
        self._network.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(self._network.parameters(), self._clip, foreach=True)
        self._adam.step()

    def moments(self, weight: Tensor) -> dict[str, Tensor]:
        """What is remembered of one weight's gradients. Changing it changes the optimiser."""
        moments: dict[str, Tensor] = self._adam.state[weight]
        return moments
