"""The encoder q(z | x), the generator p(x | z, c), and the discriminators q(c | x)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rescore.lm.interface import END, UNKNOWN
from rescore.lm.neural.linear import linear
from rescore.utils.arrays import Ints

_FILTER_LENGTHS = (1, 3)
_DISCRIMINATOR_DROPOUT = 0.5
_FIRST_SPREAD = 0.1  # of word vectors


@dataclass(frozen=True)
class Sentences:
    """A batch, `[sentences, positions]`. Each row has an END, and is then padded with more."""

    words: Tensor
    # For generated sentences: the distribution that each word of `mask` was drawn from.
    drawn_from: Tensor | None = None

    @classmethod
    def of(cls, rows: Sequence[Ints], device: torch.device) -> "Sentences":
        """Pads rows of word numbers into a batch."""
        words = np.full((len(rows), max(map(len, rows)) + 1), END)
        for padded, row in zip(words, rows, strict=True):
            padded[: len(row)] = row
        return cls(torch.from_numpy(words).to(device))

    @property
    def mask(self) -> Tensor:
        """True at each row's words and its first END."""
        return torch.cat([torch.ones_like(self.words[:, :1]), self.words[:, :-1]], 1) != END

    def embedded(self, table: nn.Embedding) -> Tensor:
        """`[sentences, positions, width]`. A generated word has the gradient of its distribution.

        That is taken at the distribution's mean vector: the straight-through estimator (Bengio et
        al. 2013).
        """
        vectors: Tensor = table(self.words)
        if self.drawn_from is None:
            return vectors
        means = self.drawn_from @ table.weight.detach()
        return vectors.index_put((self.mask,), means - means.detach(), accumulate=True)


@dataclass(frozen=True)
class Sizes:
    """The widths of the networks. Stored models have these fields' names."""

    embedding: int
    hidden: int
    latent: int
    discriminator: int = 64  # the width of its word vectors, and its filters of each length


class _Encoder(nn.Module):
    """An LSTM of half the generator's width, whose outputs are pooled."""

    def __init__(self, words: int, sizes: Sizes) -> None:
        super().__init__()
        width = (sizes.hidden + 1) // 2
        self.vectors = _word_vectors(words, sizes.embedding)
        self.lstm = nn.LSTM(sizes.embedding, width, batch_first=True)
        self.output = nn.Linear(width, 2 * sizes.latent)

    def forward(self, sentences: Sentences) -> tuple[Tensor, Tensor]:
        """The mean of z, and the log of its variance."""
        states, _ = self.lstm(sentences.embedded(self.vectors))
        mean, log_variance = self.output(_pooled(states, sentences.mask)).chunk(2, 1)
        return mean, log_variance


class Generator(nn.Module):
    """An LSTM with tied word vectors. It and its output see z and c, the condition, throughout."""

    def __init__(self, words: int, sizes: Sizes, codes: int) -> None:
        super().__init__()
        condition = sizes.latent + codes
        self.vectors = _word_vectors(words, sizes.embedding)
        self.lstm = nn.LSTM(sizes.embedding + condition, sizes.hidden, batch_first=True)
        self.projection = nn.Linear(sizes.hidden + condition, sizes.embedding)
        self.bias = nn.Parameter(torch.zeros(words))

    def forward(self, sentences: Sentences, condition: Tensor, word_dropout: float = 0) -> Tensor:
        """The logits at each position of the sentences' mask."""
        before = functional.pad(sentences.words[:, :-1], (1, 0), value=END)
        if word_dropout:
            is_dropped = torch.rand(before.shape, device=before.device) < word_dropout
            before = before.masked_fill(is_dropped & (before != END), UNKNOWN)
        features, _ = self._read(before, condition, None)
        return self._logits(features[sentences.mask])

    @torch.no_grad()
    def generate(
        self,
        condition: Tensor,
        choose: Callable[[Tensor], Tensor],
        most_words: int,
        prompt: Sequence[int] = (),
    ) -> Sentences:
        """The words after the prompt. `choose` takes a word from each row of logits."""
        last = torch.tensor([END, *prompt], device=condition.device).repeat(len(condition), 1)
        state, columns, has_ended = None, list[Tensor](), last[:, 0] != END
        while len(columns) < most_words and not has_ended.all():
            features, state = self._read(last, condition, state)
            logits = self._logits(features[:, -1])
            logits[:, UNKNOWN] = -torch.inf
            if not (columns or prompt):
                logits[:, END] = -torch.inf
            columns.append(choose(logits).masked_fill(has_ended, END))
            last, has_ended = columns[-1][:, None], columns[-1] == END
        words = torch.stack(columns, 1)
        return Sentences(words if has_ended.all() else functional.pad(words, (0, 1), value=END))

    def _read(
        self, words: Tensor, condition: Tensor, state: tuple[Tensor, Tensor] | None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        condition = condition[:, None].expand(-1, words.shape[1], -1)
        outputs, after = self.lstm(torch.cat([self.vectors(words), condition], 2), state)
        return torch.cat([outputs, condition], 2), after

    def _logits(self, features: Tensor) -> Tensor:
        return linear(self.projection(features), self.vectors.weight, self.bias)


class _Discriminator(nn.Module):
    """A convolutional classifier (Kim 2014)."""

    def __init__(self, words: int, width: int, values: int) -> None:
        super().__init__()
        self.vectors = _word_vectors(words, width)
        self.filters = nn.ModuleList(nn.Linear(length * width, width) for length in _FILTER_LENGTHS)
        self.output = nn.Linear(len(_FILTER_LENGTHS) * width, values)

    def forward(self, sentences: Sentences, *, is_learning: bool = False) -> Tensor:
        """The log-probability of each value."""
        rate = _DISCRIMINATOR_DROPOUT * is_learning
        vectors = functional.dropout(sentences.embedded(self.vectors), rate)
        # A window ends at its position, so that no padding is ever seen.
        maps = [
            each(functional.pad(vectors, (0, 0, length - 1, 0)).unfold(1, length, 1).flatten(2))
            for length, each in zip(_FILTER_LENGTHS, self.filters, strict=True)
        ]
        features = _pooled(torch.cat(maps, 2), sentences.mask).relu()
        logits: Tensor = self.output(functional.dropout(features, rate))
        return logits.log_softmax(1)


class Networks(nn.Module):
    """All three parts. `values` counts each attribute's values; c joins their one-hot codes."""

    def __init__(self, words: int, sizes: Sizes, values: Sequence[int]) -> None:
        super().__init__()
        self.sizes, self.values = sizes, list(values)
        self.encoder = _Encoder(words, sizes)
        self.generator = Generator(words, sizes, sum(values))
        self.discriminators = nn.ModuleList(
            _Discriminator(words, sizes.discriminator, count) for count in values
        )

    @property
    def device(self) -> torch.device:
        """Where their weights are."""
        return self.generator.bias.device

    def condition(self, z: Tensor, chosen: Tensor) -> Tensor:
        """z and c side by side, from the values `chosen` for `[sentences, attributes]`."""
        codes = map(functional.one_hot, chosen.unbind(1), self.values)
        return torch.cat([z, *codes], 1)


def _word_vectors(words: int, width: int) -> nn.Embedding:
    return nn.Embedding(words, width, _weight=torch.empty(words, width).normal_(0, _FIRST_SPREAD))


def _pooled(states: Tensor, mask: Tensor) -> Tensor:
    return states.masked_fill(~mask[:, :, None], -torch.inf).max(1).values
