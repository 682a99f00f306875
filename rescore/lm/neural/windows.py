"""Layers that see a fixed number of inputs. A state is the output, then those, the oldest first."""

import torch
from torch import Tensor, nn

from rescore.lm.neural.layer import Layer, drop_units
from rescore.lm.neural.linear import linear


class Feedforward(Layer):
    """`tanh(d + Hx)`, followed by `x` itself if there are direct connections (Bengio et al. 2003).

    So a word's output vector is its row of `U`, followed by its row of `W`.
    """

    def __init__(self, inputs: int, hidden: int, window: int, *, direct: bool) -> None:
        super().__init__()
        self._joined = window * inputs
        self.state_size = hidden + self._joined
        self.width = self.state_size if direct else hidden
        self.weight = nn.Parameter(torch.empty(hidden, self._joined))
        self.bias = nn.Parameter(torch.zeros(hidden))

    def initialise(self) -> None:
        nn.init.orthogonal_(self.weight)

    def step(self, drive: Tensor, state: Tensor) -> Tensor:
        return self._state_for(_windows(drive[None], state[:, -self._joined :]))

    def forward(self, inputs: Tensor, state: Tensor, dropout: float) -> tuple[Tensor, Tensor]:
        joined = _windows(drop_units(inputs, dropout), state[:, -self._joined :])
        states = self._state_for(joined).unflatten(0, inputs.shape[:2])
        return states[..., : self.width], states[-1]

    def _state_for(self, joined: Tensor) -> Tensor:
        return torch.cat([torch.tanh(linear(joined, self.weight, self.bias)), joined], 1)


class GatedConvolution(Layer):
    """A causal convolution and a gated linear unit, added to the input (Dauphin et al. 2017)."""

    def __init__(self, inputs: int, hidden: int, window: int) -> None:
        super().__init__()
        self.width, self.state_size = hidden, hidden + window * hidden
        self.widening = nn.Parameter(torch.empty(hidden, inputs)) if inputs != hidden else None
        self.weight = nn.Parameter(torch.empty(2 * hidden, window * hidden))
        self.bias = nn.Parameter(torch.zeros(2 * hidden))

    def initialise(self) -> None:
        nn.init.orthogonal_(self.weight, gain=0.5)
        if self.widening is not None:
            nn.init.orthogonal_(self.widening)

    def drive(self, inputs: Tensor) -> Tensor:
        return inputs if self.widening is None else linear(inputs, self.widening)

    def step(self, drive: Tensor, state: Tensor) -> Tensor:
        return self._convolve(drive[None], state, 0.0)[1]

    def forward(self, inputs: Tensor, state: Tensor, dropout: float) -> tuple[Tensor, Tensor]:
        return self._convolve(self.drives(inputs), state, dropout)

    def _convolve(self, inputs: Tensor, state: Tensor, dropout: float) -> tuple[Tensor, Tensor]:
        seen = drop_units(nn.functional.layer_norm(inputs, (self.width,)), dropout)
        joined = _windows(seen, state[:, self.width :])
        gated = nn.functional.glu(linear(joined, self.weight, self.bias))
        outputs = inputs + gated.unflatten(0, inputs.shape[:2])
        return outputs, torch.cat([outputs[-1], joined[-len(state) :]], 1)


def _windows(inputs: Tensor, before: Tensor) -> Tensor:
    """A row for each of `[time, batch]`: the window `before`, moved on to that input."""
    earlier = before.to(inputs.dtype).unflatten(1, (-1, inputs.shape[2])).transpose(0, 1)
    whole = torch.cat([earlier[1:], inputs])
    return torch.cat([whole[at : at + len(inputs)] for at in range(len(earlier))], 2).flatten(0, 1)
