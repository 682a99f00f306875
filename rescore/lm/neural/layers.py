"""Recurrent, feedforward and convolutional layers.

A layer's state is one matrix, whose first `width` columns are its output. Where it sees a fixed
number of inputs, those follow, the oldest first.
"""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from rescore.lm.neural.linear import Frozen, has_fast_bf16, linear


class Layer(nn.Module):
    """A layer with a state. Scoring takes a `step` for each word, and training a `forward`."""

    width: int
    state_size: int

    def initialise(self) -> None:
        """Draws random weights."""
        raise NotImplementedError

    def freeze(self, precision: str) -> None:
        """May make `step` faster. The layer must not learn or move after this."""

    def input_term(self, inputs: Tensor) -> Tensor:
        """The part of a step that depends only on the `[batch, width]` inputs."""
        return inputs

    def step(self, input_term: Tensor, state: Tensor) -> Tensor:
        """The next state, `[batch, state_size]`."""
        raise NotImplementedError

    def forward(self, inputs: Tensor, state: Tensor, dropout: float) -> tuple[Tensor, Tensor]:
        """The outputs for `[time, batch, width]` inputs, and the last state."""
        raise NotImplementedError

    def input_terms(self, inputs: Tensor) -> Tensor:
        """`input_term` of `[time, batch, width]` inputs, in one product."""
        return torch.unflatten(self.input_term(inputs.flatten(0, 1)), 0, inputs.shape[:2])


def drop_units(signal: Tensor, rate: float) -> Tensor:
    """Dropout with one mask for all time steps (Gal and Ghahramani 2016)."""
    return signal * nn.functional.dropout(torch.ones_like(signal[:1]), rate) if rate else signal


class Cell(Layer):
    """A recurrent layer, with one matrix for its input and one for its last output."""

    gates = 1
    state_parts = 1

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.width = hidden
        self.state_size = self.state_parts * hidden
        self.input_weight = nn.Parameter(torch.empty(self.gates * hidden, inputs))
        self.recurrent_weight = nn.Parameter(torch.empty(self.gates * hidden, hidden))
        self.bias = nn.Parameter(torch.zeros(self.gates * hidden))
        self.frozen: Frozen | None = None

    @torch.no_grad()
    def initialise(self) -> None:
        for weight in (self.input_weight, self.recurrent_weight):
            for gate in weight.chunk(self.gates):
                nn.init.orthogonal_(gate)

    def freeze(self, precision: str) -> None:
        self.frozen = Frozen(self.recurrent_weight, precision)

    def input_term(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.input_weight, self.bias)

    def recurrent_term(self, output: Tensor) -> Tensor:
        """The part of the gates that depends on the last output."""
        return self.frozen(output) if self.frozen else linear(output, self.recurrent_weight)

    def forward(self, inputs: Tensor, state: Tensor, dropout: float) -> tuple[Tensor, Tensor]:
        outputs = []
        for input_term in self.input_terms(drop_units(inputs, dropout)).unbind():
            state = self.step(input_term, state)
            outputs.append(state[:, : self.width])
        return torch.stack(outputs), state


class Elman(Cell):
    """The sigmoid network of Mikolov et al. (2010)."""

    def step(self, input_term: Tensor, state: Tensor) -> Tensor:
        return torch.sigmoid(input_term + self.recurrent_term(state))


class _Gru(Cell):
    gates = 3

    def step(self, input_term: Tensor, state: Tensor) -> Tensor:
        sizes = [2 * self.width, self.width]
        gates_input, candidate_input = input_term.split(sizes, 1)
        gates_recurrent, candidate_recurrent = self.recurrent_term(state).split(sizes, 1)
        reset, update = torch.sigmoid(gates_input + gates_recurrent).chunk(2, 1)
        candidate = torch.tanh(candidate_input + reset * candidate_recurrent)
        return torch.lerp(candidate, state.to(candidate.dtype), update)


class _Lstm(Cell):
    gates = 4
    state_parts = 2

    def step(self, input_term: Tensor, state: Tensor) -> Tensor:
        output, memory = state.chunk(2, 1)
        gates = self.recurrent_term(output).add_(input_term)
        # tanh(x) = 2 sigmoid(2x) - 1, and torch's sigmoid is several times as fast as its tanh.
        gates[:, 2 * self.width : 3 * self.width].mul_(2)
        write, forget, candidate, show = gates.sigmoid_().chunk(4, 1)
        memory = torch.addcmul(forget * memory - write, write, candidate, value=2)
        output = torch.addcmul(-show, show, torch.sigmoid(2 * memory), value=2)
        return torch.cat([output, memory], 1)

    def forward(self, inputs: Tensor, state: Tensor, dropout: float) -> tuple[Tensor, Tensor]:
        # torch's fused kernel, the one behind nn.LSTM, trains much faster than a loop of steps.
        fused: Any = torch.lstm
        weights = [self.input_weight, self.recurrent_weight, self.bias, torch.zeros_like(self.bias)]
        start = [part.contiguous() for part in state[None].chunk(2, 2)]
        # Under autocast cuDNN would take fp16, in which small gradients vanish, and oneDNN has no
        # bf16 kernel for older processors.
        device = inputs.device
        is_fp32 = inputs.is_cuda or not has_fast_bf16(device)
        with torch.autocast(device.type, enabled=False) if is_fp32 else nullcontext():
            outputs, output, memory = fused(
                drop_units(inputs.float() if is_fp32 else inputs, dropout),
                start,
                weights,
                has_biases=True,
                num_layers=1,
                dropout=0.0,
                train=self.training,
                bidirectional=False,
                batch_first=False,
            )
        return outputs, torch.cat([output[0], memory[0]], 1)


CELL_TYPES: dict[str, type[Cell]] = {"elman": Elman, "gru": _Gru, "lstm": _Lstm}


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

    def step(self, input_term: Tensor, state: Tensor) -> Tensor:
        return self._state_for(_windows(input_term[None], state[:, -self._joined :]))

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

    def input_term(self, inputs: Tensor) -> Tensor:
        return inputs if self.widening is None else linear(inputs, self.widening)

    def step(self, input_term: Tensor, state: Tensor) -> Tensor:
        return self._convolve(input_term[None], state, 0.0)[1]

    def forward(self, inputs: Tensor, state: Tensor, dropout: float) -> tuple[Tensor, Tensor]:
        return self._convolve(self.input_terms(inputs), state, dropout)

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
