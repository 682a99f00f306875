"""The network: word vectors, recurrent layers, and a factored softmax."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from rescore.lm.neural.cells import CELL_TYPES
from rescore.lm.neural.embedding import Embedding
from rescore.lm.neural.frozen import Frozen
from rescore.lm.neural.linear import linear
from rescore.lm.neural.shape import Band, Shape
from rescore.lm.neural.softmax import FactoredSoftmax
from rescore.parallel.shards import WHOLE, Shards

# Vectors of the right size for the softmax are too faint an input for the gates.
INPUT_GAIN = 4.0


class Network(nn.Module):
    """Its weights are undefined until `initialise` or `load_state_dict` sets them."""

    def __init__(self, shape: Shape, bands: Sequence[Band], shards: Shards = WHOLE) -> None:
        super().__init__()
        self.shape = shape
        self.bands = bands
        self.shards = shards
        self.embedding = Embedding(bands, shape.embedding, shards)
        self.untied_embedding = None if shape.tied else Embedding(bands, shape.embedding, shards)
        widths = [shape.embedding] + [shape.hidden] * (shape.layers - 1)
        self.cells = [CELL_TYPES[shape.cell](width, shape.hidden) for width in widths]
        for number, cell in enumerate(self.cells):
            self.add_module(f"layer{number}", cell)
        self.projection = nn.Parameter(torch.empty(shape.embedding, shape.hidden))
        self.softmax = FactoredSoftmax(self.embedding, shards)

    @classmethod
    def holding(
        cls, weights: Mapping[str, Tensor], shape: Shape, bands: Sequence[Band], shards: Shards
    ) -> "Network":
        """Those very tensors become its weights, and no other memory is taken."""
        with torch.device("meta"):
            network = cls(shape, bands, shards)
        network.load_state_dict(weights, assign=True)
        return network

    @property
    def device(self) -> torch.device:
        return self.projection.device

    @property
    def output_embedding(self) -> Embedding:
        return self.untied_embedding or self.embedding

    def initialise(self, counts: Tensor) -> None:
        for part in (self.embedding, self.untied_embedding, *self.cells):
            if part is not None:
                part.initialise()
        nn.init.orthogonal_(self.projection)
        self.softmax.initialise(self.embedding, counts)

    def freeze(self, precision: str) -> None:
        """Makes `step` faster. The network must not learn or move after this."""
        for cell in self.cells:
            cell.frozen = Frozen(cell.recurrent_weight, precision)

    def blank_state(self, batch: int) -> Tensor:
        """The states of all layers, side by side."""
        return self.projection.new_zeros(batch, sum(cell.state_size for cell in self.cells))

    def embed(self, words: Tensor) -> Tensor:
        vectors: Tensor = self.embedding(words)
        return vectors * INPUT_GAIN

    def drive(self, words: Tensor) -> Tensor:
        """What `step` needs of each word. It is the same in every context."""
        return self.cells[0].drive(self.embed(words))

    def step(self, drive: Tensor, state: Tensor) -> Tensor:
        before = state.chunk(len(self.cells), 1)
        after = [self.cells[0].step(drive, before[0])]
        for cell, layer_state in zip(self.cells[1:], before[1:], strict=True):
            after.append(cell.step(cell.drive(after[-1][:, : cell.hidden]), layer_state))
        return torch.cat(after, 1) if len(after) > 1 else after[0]

    def output(self, state: Tensor) -> Tensor:
        """The top layer's."""
        top = state.shape[1] - self.cells[-1].state_size
        return state[:, top : top + self.shape.hidden]

    def contexts(self, outputs: Tensor) -> Tensor:
        """What the softmax sees of each output."""
        return linear(outputs, self.projection)

    def logp(self, contexts: Tensor, words: Tensor) -> Tensor:
        of_head, in_band = self.softmax.forward(self.output_embedding, contexts, words)
        return of_head + in_band

    def forward(
        self, words: Tensor, state: Tensor, dropout: float = 0.0, word_dropout: float = 0.0
    ) -> tuple[Tensor, Tensor]:
        """The context after each of `[time, batch]` words, flattened, and the last state."""
        signal = self.embed(words.flatten()).unflatten(0, words.shape)
        if word_dropout:
            signal = signal * nn.functional.dropout(torch.ones_like(signal[..., :1]), word_dropout)
        after = []
        for cell, layer_state in zip(self.cells, state.chunk(len(self.cells), 1), strict=True):
            signal, last = cell(_drop_units(signal, dropout), layer_state)
            after.append(last)
        contexts = self.contexts(_drop_units(signal, dropout).flatten(0, 1))
        return contexts, torch.cat(after, 1).to(state.dtype)


def _drop_units(signal: Tensor, rate: float) -> Tensor:
    """Dropout with one mask for all time steps (Gal and Ghahramani 2016)."""
    return signal * nn.functional.dropout(torch.ones_like(signal[:1]), rate) if rate else signal
