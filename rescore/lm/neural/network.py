"""The network: word vectors, layers, and a factored softmax."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from rescore.lm.neural.embedding import CharCnn, Embedding
from rescore.lm.neural.layers import CELL_TYPES, Feedforward, GatedConvolution, Layer, drop_units
from rescore.lm.neural.linear import linear
from rescore.lm.neural.shape import CONV, FEEDFORWARD, INPUT_GAIN, Cluster, Shape
from rescore.lm.neural.softmax import FactoredSoftmax
from rescore.parallel.executor import WHOLE, Shards


class Network(nn.Module):
    """A network of that shape. `initialise` or `load_state_dict` must set its weights."""

    def __init__(self, shape: Shape, clusters: Sequence[Cluster], shards: Shards = WHOLE) -> None:
        super().__init__()
        self.shape = shape
        self.clusters = clusters
        self.shards = shards
        is_plain = shape.cell == FEEDFORWARD  # its layer feeds the softmax as it is
        self.char_cnn = CharCnn(shape.embedding) if shape.char_cnn else None
        self.untied_embedding: Embedding | None
        if shape.char_cnn or (shape.tied and not is_plain):
            self.embedding, self.untied_embedding = Embedding(clusters, shape.context, shards), None
        else:
            inputs = (
                [Cluster(cluster.words, shape.embedding) for cluster in clusters]
                if is_plain
                else clusters
            )
            self.embedding = Embedding(inputs, shape.embedding, shards)
            self.untied_embedding = Embedding(clusters, shape.context, shards)
        widths = [shape.embedding] + [shape.hidden] * (shape.layers - 1)
        self.cells = [_layer(shape, width) for width in widths]
        for number, cell in enumerate(self.cells):
            self.add_module(f"layer{number}", cell)
        self.projection = (
            None if is_plain else nn.Parameter(torch.empty(shape.embedding, shape.hidden))
        )
        self.softmax = FactoredSoftmax(self.output_embedding, shards)

    @classmethod
    def holding(
        cls,
        weights: Mapping[str, Tensor],
        shape: Shape,
        clusters: Sequence[Cluster],
        shards: Shards,
    ) -> "Network":
        """A network whose weights are those very tensors, so it takes no other memory."""
        with torch.device("meta"):
            network = cls(shape, clusters, shards)
        network.load_state_dict(weights, assign=True)
        return network

    def trainable_copy(self) -> "Network":
        """A network with its own copy of the weights, which is not frozen."""
        return Network.holding(self.copied_weights(), self.shape, self.clusters, self.shards)

    def copied_weights(self) -> dict[str, Tensor]:
        """The weights by name, as a copy that later steps leave alone."""
        return {name: weight.clone() for name, weight in self.state_dict().items()}

    @property
    def device(self) -> torch.device:
        """Where its weights are."""
        return self.softmax.bias.device

    @property
    def output_embedding(self) -> Embedding:
        """The softmax's word vectors, which are the input's if the two are tied."""
        return self.untied_embedding or self.embedding

    def initialise(self, counts: Tensor) -> None:
        """Draws random weights, and starts the softmax as the unigram model of `counts`."""
        for part in (self.embedding, self.untied_embedding, self.char_cnn, *self.cells):
            if part is not None:
                part.initialise()
        if self.projection is not None:
            nn.init.orthogonal_(self.projection)
        self.softmax.initialise(self.embedding, counts)

    def freeze(self, precision: str) -> None:
        """Makes `step` faster. The network must not learn or move after this."""
        for cell in self.cells:
            cell.freeze(precision)

    def blank_state(self, batch: int) -> Tensor:
        """Zeros for the states of all layers, side by side: `[batch, width]`."""
        return self.softmax.bias.new_zeros(batch, sum(cell.state_size for cell in self.cells))

    def embed(self, words: Tensor) -> Tensor:
        """`[words, embedding]`, for outputs' numbers or, with a character CNN, for spellings."""
        if self.char_cnn:
            return self.char_cnn.forward(words)
        return self.embedding.forward(words) * INPUT_GAIN

    def input_term(self, words: Tensor) -> Tensor:
        """What `step` needs of each word. It is the same in every context."""
        return self.cells[0].input_term(self.embed(words))

    def step(self, input_term: Tensor, state: Tensor) -> Tensor:
        """The state of all layers, `[batch, width]`, after each row reads one word."""
        before = state.chunk(len(self.cells), 1)
        after = [self.cells[0].step(input_term, before[0])]
        for cell, layer_state in zip(self.cells[1:], before[1:], strict=True):
            after.append(cell.step(cell.input_term(after[-1][:, : cell.width]), layer_state))
        return torch.cat(after, 1) if len(after) > 1 else after[0]

    def output(self, state: Tensor) -> Tensor:
        """The top layer's output, within a state of all layers."""
        top = state.shape[1] - self.cells[-1].state_size
        return state[:, top : top + self.cells[-1].width]

    def contexts(self, outputs: Tensor) -> Tensor:
        """What the softmax sees of the top layer's outputs: `[rows, shape.context]`."""
        return outputs if self.projection is None else linear(outputs, self.projection)

    def logp(self, contexts: Tensor, words: Tensor) -> Tensor:
        """ln P(`words[i]` | `contexts[i]`), for outputs' numbers."""
        of_head, in_cluster = self.softmax.forward(self.output_embedding, contexts, words)
        return of_head + in_cluster

    def forward(
        self,
        words: Tensor,
        state: Tensor,
        dropout: float = 0.0,
        word_dropout: float = 0.0,
        spellings: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The context after each of `[time, batch]` words, flattened, and the last state.

        With a character CNN, the words are rows of `spellings`.
        """
        if spellings is None:
            signal = self.embed(words.flatten())
        else:
            distinct, places = torch.unique(words.flatten(), return_inverse=True)
            signal = self.embed(spellings[distinct]).index_select(0, places)
        signal = signal.unflatten(0, words.shape)
        if word_dropout:
            signal = signal * nn.functional.dropout(torch.ones_like(signal[..., :1]), word_dropout)
        after = []
        for cell, layer_state in zip(self.cells, state.chunk(len(self.cells), 1), strict=True):
            signal, last = cell(signal, layer_state, dropout)
            after.append(last)
        contexts = self.contexts(drop_units(signal, dropout).flatten(0, 1))
        return contexts, torch.cat(after, 1).to(state.dtype)


def _layer(shape: Shape, inputs: int) -> Layer:
    if shape.cell == FEEDFORWARD:
        return Feedforward(inputs, shape.hidden, shape.window, direct=shape.direct)
    if shape.cell == CONV:
        return GatedConvolution(inputs, shape.hidden, shape.window)
    return CELL_TYPES[shape.cell](inputs, shape.hidden)
