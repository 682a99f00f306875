"""Gradients that vanish and explode in an Elman network, and two remedies."""

import math

import numpy as np
import torch
import treebank
from torch import Tensor, nn

from benchmarks.measure import print_header, print_row
from rescore.lm.neural.network import Network
from rescore.lm.neural.shape import Shape

_UNITS, _WORDS, _BATCH, _WINDOW, _STEPS = 64, 500, 16, 60, 150
_DISTANCES = (1, 10, 30, 59)
# A sigmoid's slope is at most 1/4, so a gain of 4 is the least that can keep a gradient.
_STARTS = (("normal", 1), ("orthogonal", 1), ("normal", 4), ("orthogonal", 4), ("normal", 16))


def main() -> None:
    _, words, counts = np.unique(
        treebank.penn["train"].split()[: _BATCH * (_WINDOW * _STEPS + 1)],
        return_inverse=True,
        return_counts=True,
    )
    ranks = torch.from_numpy(np.argsort(np.argsort(-counts))[words].clip(max=_WORDS - 1))
    text = ranks.view(_BATCH, -1).T
    print_header(
        [
            "Start",
            *(f"{distance} back" for distance in _DISTANCES),
            "Perplexity, unclipped",
            "Clipped at 1",
        ]
    )
    for kind, gain in _STARTS:
        norms = _norms_back_in_time(_network(kind, gain, text), text[: _WINDOW + 1])
        print_row(
            f"{kind}, gain {gain}",
            *(f"{norms[distance] / norms[0]:.1g}" for distance in _DISTANCES),
            *(f"{_after_sgd(_network(kind, gain, text), text, x):.3g}" for x in (math.inf, 1.0)),
        )


@torch.no_grad()
def _network(kind: str, gain: float, text: Tensor) -> Network:
    """The biases centre each unit, so that only the matrix decides what a gradient does."""
    torch.manual_seed(1)
    shape = Shape("elman", hidden=_UNITS, embedding=_UNITS, softmax="flat")
    network = Network(shape, shape.clusters(_WORDS))
    network.initialise(text.flatten().bincount(minlength=_WORDS))
    cell = network.cells[0]
    if kind == "normal":
        nn.init.normal_(cell.recurrent_weight, std=_UNITS**-0.5)
    cell.recurrent_weight.mul_(gain)
    cell.bias.copy_(-cell.recurrent_weight.sum(1) / 2)
    return network


def _norms_back_in_time(network: Network, text: Tensor) -> list[float]:
    """Of the last word's loss, with respect to each state before it."""
    states = [network.blank_state(_BATCH)]
    for words in text[:-1]:
        states.append(network.step(network.input_term(words), states[-1]))
    loss = -network.logp(network.contexts(states[-1]), text[-1]).sum()
    return [each.double().norm().item() for each in torch.autograd.grad(loss, states[:0:-1])]


def _after_sgd(network: Network, text: Tensor, clip: float) -> float:
    """The perplexity of the last tenth of the windows, each scored before it is learned from."""
    optimizer, losses = torch.optim.SGD(network.parameters(), lr=1.0), []
    state = network.blank_state(_BATCH)
    for words, targets in zip(text[:-1].split(_WINDOW), text[1:].split(_WINDOW), strict=True):
        contexts, state = network(words, state.detach())
        loss = -network.logp(contexts, targets.flatten()).mean()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), clip)
        optimizer.step()
        losses.append(loss.item())
    return math.exp(np.mean(losses[-_STEPS // 10 :]))


if __name__ == "__main__":
    main()
