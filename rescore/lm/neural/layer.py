"""What every layer offers. Its state is one matrix, whose first `width` columns are its output."""

import torch
from torch import Tensor, nn


class Layer(nn.Module):
    """Scoring takes one `step` for each word. Training takes many words at once, in `forward`."""

    width: int
    state_size: int

    def initialise(self) -> None:
        raise NotImplementedError

    def freeze(self, precision: str) -> None:
        """May make `step` faster. The layer must not learn or move after this."""

    def drive(self, inputs: Tensor) -> Tensor:
        """The part of a step that does not depend on the state."""
        return inputs

    def step(self, drive: Tensor, state: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, inputs: Tensor, state: Tensor, dropout: float) -> tuple[Tensor, Tensor]:
        """The outputs for `[time, batch, width]` inputs, and the last state."""
        raise NotImplementedError

    def drives(self, inputs: Tensor) -> Tensor:
        return torch.unflatten(self.drive(inputs.flatten(0, 1)), 0, inputs.shape[:2])


def drop_units(signal: Tensor, rate: float) -> Tensor:
    """Dropout with one mask for all time steps (Gal and Ghahramani 2016)."""
    return signal * nn.functional.dropout(torch.ones_like(signal[:1]), rate) if rate else signal
