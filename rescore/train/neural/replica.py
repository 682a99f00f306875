"""The network as each process of a training run holds it, and how they share the work."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from rescore.lm.neural.description import RARE
from rescore.lm.neural.network import Network
from rescore.lm.neural.shape import Cluster, Shape
from rescore.lm.neural.storage import own_part, put_back
from rescore.parallel.collectives import gathered
from rescore.parallel.executor import WHOLE, Executor, Factory, Layout, Shards
from rescore.parallel.launch import open_executor
from rescore.train.neural.optimizer import Optimizer
from rescore.train.neural.options import Hyperparameters
from rescore.utils.arrays import Ints
from rescore.utils.errors import InputError

# By a weight's name: the weight itself, under "weight", and the optimiser's moments for it.
Tensors = dict[str, dict[str, Tensor]]


@dataclass(frozen=True)
class Round:
    """One task: a batch of passages, which is read from a blank state, a window at a time."""

    text: Ints  # [time + 1, batch], of the vocabulary's ids
    factors: list[float]  # of the learning rate, for each window
    seed: int
    reports_rows: bool  # whether the leader then needs the sharded weights


@dataclass(frozen=True)
class RoundStats:
    """The means over a round's windows."""

    loss: float
    gradient_norm: float


@dataclass(frozen=True)
class Blueprint:
    """What a replica is built from. It changes these very tensors, which workers may share."""

    shape: Shape
    clusters: Sequence[Cluster]
    options: Hyperparameters
    device: str
    in_bf16: bool
    tensors: Tensors
    spellings: Tensor | None  # of the whole vocabulary, for a character CNN
    rows: Shards = WHOLE  # of the word vectors
    columns: Shards = WHOLE  # of each batch
    is_shared: bool = False  # with other workers

    def with_rows(self, rows: Shards) -> "Blueprint":
        """A copy with only one rank's rows of the word vectors."""
        own = {
            name: {
                kind: own_part(name, tensor, self.clusters, rows).to("cpu", copy=True)
                for kind, tensor in tensors.items()
            }
            for name, tensors in self.tensors.items()
        }
        return replace(self, tensors=own, rows=rows)

    def with_columns(self, columns: Shards) -> "Blueprint":
        """One for a rank that trains on its share of each batch. The leader's is no copy."""
        return replace(self.with_rows(WHOLE) if columns.rank else self, columns=columns)

    def take_rows(self, of_ranks: Sequence[Tensors]) -> None:
        """Copies the rows that each rank has trained back into these whole tensors."""
        for rank, parts in enumerate(of_ranks):
            for name, tensors in parts.items():
                for kind, part in tensors.items():
                    whole, rows = self.tensors[name][kind], Shards(rank, len(of_ranks))
                    put_back(name, whole, part.to(whole.device), self.clusters, rows)


class Replica:
    """One process's network and optimiser."""

    def __init__(self, blueprint: Blueprint) -> None:
        _prepare_process()
        self._blueprint, self._options = blueprint, blueprint.options
        self._tensors = _moved(blueprint.tensors, blueprint.device)
        moments = {name: dict(tensors) for name, tensors in self._tensors.items()}
        weights = {name: tensors.pop("weight") for name, tensors in moments.items()}
        self._network = Network.holding(
            weights, blueprint.shape, blueprint.clusters, blueprint.rows
        )
        self._optimizer = Optimizer(
            self._network, moments, self._options, blueprint.columns, blueprint.is_shared
        )
        spellings = blueprint.spellings
        self._spellings = None if spellings is None else spellings.to(blueprint.device)

    def learn(self, task: Round) -> Iterator[tuple[RoundStats, list[Tensors]]]:
        """Trains on a round by truncated back-propagation, and gathers any ranks' rows."""
        network, blueprint, device = self._network, self._blueprint, self._network.device
        own = blueprint.columns.rows(task.text.shape[1])
        text = torch.from_numpy(task.text[:, own.start : own.stop]).to(device, torch.long)
        outputs = text.where(text < sum(network.embedding.sizes), RARE)
        inputs = text if network.char_cnn else outputs
        windows = (part.split(self._options.bptt) for part in (inputs[:-1], outputs[1:]))
        layers, steps = network.blank_state(len(own)), []
        with torch.random.fork_rng(devices=[] if device.type == "cpu" else [device]):
            # Seeding each round makes a resumed run equal to one that was never stopped.
            torch.manual_seed(task.seed * blueprint.columns.count + blueprint.columns.rank)
            for words, targets, factor in zip(*windows, task.factors, strict=True):
                with torch.autocast(device.type, torch.bfloat16, enabled=blueprint.in_bf16):
                    contexts, layers = self._read(words, layers.detach())
                    loss = -network.logp(contexts, targets.flatten()).mean()
                norm = self._optimizer.step(loss * (len(own) / task.text.shape[1]), factor)
                steps.append(torch.stack([loss.detach(), norm]))
        reports = task.reports_rows and blueprint.rows.count > 1
        rows = gathered(_moved(self._tensors, "cpu")) if reports else []
        yield RoundStats(*torch.stack(steps).mean(0).tolist()), rows

    def _read(self, words: Tensor, layers: Tensor) -> tuple[Tensor, Tensor]:
        """Weight dropout (Merity et al. 2018) thins the recurrent matrices for a whole window."""
        network, options = self._network, self._options
        thinned = {
            name: torch.nn.functional.dropout(weight, options.weight_dropout)
            for name, weight in network.named_parameters()
            if options.weight_dropout and name.endswith("recurrent_weight")
        }
        arguments = words, layers, options.dropout, options.word_dropout, self._spellings
        read: tuple[Tensor, Tensor] = torch.func.functional_call(network, thinned, arguments)
        return read


def open_replicas(
    blueprint: Blueprint, layout: Layout
) -> AbstractContextManager[Executor[Replica]]:
    """Starts the replicas. Ranks split the word vectors or each batch; workers, the rounds."""
    if layout.workers > 1:
        _share_memory(blueprint)
        blueprint = replace(blueprint, is_shared=True)
    if not layout.splits_softmax and layout.ranks > blueprint.options.batch_size:
        raise InputError(f"{layout.ranks} ranks need a --batch-size of at least that")

    def factory(shards: Shards) -> Factory[Replica]:
        split = blueprint.with_rows if layout.splits_softmax else blueprint.with_columns
        return partial(Replica, split(shards))

    return open_executor(layout, factory)


def _share_memory(blueprint: Blueprint) -> None:
    """Hogwild (Recht et al. 2011): all step on the same weights and moments, without locks."""
    if blueprint.device != "cpu":
        raise InputError("--jobs trains on the CPU; for several GPUs, use torchrun")
    try:
        for tensors in blueprint.tensors.values():
            for tensor in tensors.values():
                tensor.share_memory_()
    except RuntimeError as error:
        raise InputError("--jobs needs more shared memory; enlarge /dev/shm") from error


def _moved(tensors: Tensors, device: str) -> Tensors:
    return {name: {k: x.to(device) for k, x in each.items()} for name, each in tensors.items()}


def _prepare_process() -> None:
    torch.set_flush_denormal(True)  # vanishing gradients would otherwise slow the arithmetic
    torch.backends.cuda.matmul.allow_tf32 = True
    # cuDNN copies the weights for each window, which weight dropout makes necessary anyway.
    warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous")
