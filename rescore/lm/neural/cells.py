"""Recurrent layers."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from rescore.lm.neural.frozen import Frozen
from rescore.lm.neural.hardware import has_fast_bf16
from rescore.lm.neural.layer import Layer, drop_units
from rescore.lm.neural.linear import linear


class Cell(Layer):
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

    def drive(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.input_weight, self.bias)

    def echo(self, output: Tensor) -> Tensor:
        """The part of the gates that depends on the last output."""
        return self.frozen(output) if self.frozen else linear(output, self.recurrent_weight)

    def forward(self, inputs: Tensor, state: Tensor, dropout: float) -> tuple[Tensor, Tensor]:
        outputs = []
        for drive in self.drives(drop_units(inputs, dropout)).unbind():
            state = self.step(drive, state)
            outputs.append(state[:, : self.width])
        return torch.stack(outputs), state


class Elman(Cell):
    """The sigmoid network of Mikolov et al. (2010)."""

    def step(self, drive: Tensor, state: Tensor) -> Tensor:
        return torch.sigmoid(drive + self.echo(state))


class Gru(Cell):
    gates = 3

    def step(self, drive: Tensor, state: Tensor) -> Tensor:
        sizes = [2 * self.width, self.width]
        gates_drive, candidate_drive = drive.split(sizes, 1)
        gates_echo, candidate_echo = self.echo(state).split(sizes, 1)
        reset, update = torch.sigmoid(gates_drive + gates_echo).chunk(2, 1)
        candidate = torch.tanh(candidate_drive + reset * candidate_echo)
        return torch.lerp(candidate, state.to(candidate.dtype), update)


class Lstm(Cell):
    gates = 4
    state_parts = 2

    def step(self, drive: Tensor, state: Tensor) -> Tensor:
        output, memory = state.chunk(2, 1)
        gates = self.echo(output).add_(drive)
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


CELL_TYPES: dict[str, type[Cell]] = {"elman": Elman, "gru": Gru, "lstm": Lstm}
