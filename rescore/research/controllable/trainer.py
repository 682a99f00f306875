"""Algorithm 1 of Hu et al. (2017): a variational autoencoder, and then wake-sleep training."""

import logging
import math
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rescore.lm.neural.storage import TensorFile
from rescore.research.controllable.data import TrainingData
from rescore.research.controllable.model import ControllableModel
from rescore.research.controllable.networks import Networks, Sentences, Sizes
from rescore.research.controllable.settings import (
    AUTOENCODER,
    DISCRIMINATORS,
    WAKE_SLEEP,
    ControllableSettings,
    Moment,
    Schedule,
)
from rescore.train.neural.optimizer import blank_moments
from rescore.train.neural.starting import check_same_run
from rescore.utils.arrays import Ints
from rescore.utils.errors import InputError

logger = logging.getLogger(__name__)

_FILE = TensorFile("controllable checkpoint", version=1)
_SECONDS_BETWEEN_CHECKPOINTS = 60
_CLIP = 10.0
_BATCHES_FOR_PRIOR = 100
_ENTROPY_WEIGHT = 0.1  # beta

Terms = dict[str, Tensor]  # for the log


@dataclass
class TrainingState:
    """All that a checkpoint holds."""

    networks: Networks
    moments: dict[str, dict[str, Tensor]]  # the optimiser's, by weight
    settings: dict[str, Any]  # a checkpoint continues only the run that these describe
    step: int = 0

    def save(self, path: Path) -> None:
        """Writes a checkpoint."""
        _FILE.write(path, {"settings": self.settings, "step": self.step}, self._tensors())

    @torch.no_grad()
    def restore(self, path: Path) -> None:
        """Takes on the state in a checkpoint, which must be from a run with the same settings."""
        with _FILE.read(path) as (header, tensors):
            check_same_run(header["settings"], self.settings, path)
            if (step := int(header["step"])) < 0:
                raise ValueError("its step is negative")
            for name, tensor in self._tensors().items():
                tensor.copy_(tensors[name])
            self.step = step

    def _tensors(self) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for name, weight in self.networks.named_parameters():
            tensors[f"now/{name}"] = weight
            tensors |= {f"optimizer/{name}/{moment}": x for moment, x in self.moments[name].items()}
        return tensors


class Trainer:
    """Trains new networks of the sizes `start`, or goes on with trained ones."""

    def __init__(
        self,
        data: TrainingData,
        start: Sizes | Networks,
        options: ControllableSettings,
        device: torch.device,
        rules_version: int = 0,
    ) -> None:
        """Networks that are trained already get only wake-sleep training."""
        self._data, self._options, self._rules_version = data, options, rules_version
        torch.manual_seed(options.seed)
        values = [len(each.values) for each in data.labelled.values()]
        networks = Networks(len(data.words), start, values) if isinstance(start, Sizes) else start
        settings = asdict(networks.sizes) | asdict(options) | data.checksums()
        settings |= {
            "rules_version": rules_version,
            "init": networks is start and _checksum(networks),
        }
        self._networks = networks.to(device)
        labelled = max(sum(map(len, each.sentences)) for each in data.labelled.values())
        self.schedule = Schedule.suiting(
            options, len(data.starts), labelled, is_trained=networks is start
        )
        self._longest = int(data.lengths.max())
        self._epoch, self._batches = 0, self._batches_of(0)

        moments = {name: blank_moments(weight) for name, weight in networks.named_parameters()}
        self._adam = torch.optim.Adam(networks.parameters(), betas=(0.9, 0.99), fused=True)
        self._adam.state.update({x: moments[name] for name, x in networks.named_parameters()})
        self.state = TrainingState(networks, moments, settings)

    def train(self, checkpoint: Path) -> ControllableModel:
        """Runs the schedule, from `checkpoint` if that exists, and saves there every minute."""
        state, saved, history = self.state, time.monotonic(), defaultdict[str, list[float]](list)
        if checkpoint.exists():
            state.restore(checkpoint)
            logger.info("resuming from %s, at step %d", checkpoint, state.step)
        while state.step < self.schedule.steps:
            now = self.schedule.at(state.step)
            for name, value in self._step(now).items():
                history[name].append(value.item())
            state.step += 1
            if now.step + 1 == now.steps or time.monotonic() - saved > _SECONDS_BETWEEN_CHECKPOINTS:
                state.save(checkpoint)
                means = ", ".join(f"{name} {fmean(x):.2f}" for name, x in history.items())
                logger.info("%s, step %d/%d: %s", now.phase, now.step + 1, now.steps, means)
                history.clear()
                saved = time.monotonic()
        return ControllableModel(
            self._networks, self._data.words, self._priors(), self._rules_version
        )

    def _step(self, now: Moment) -> Terms:
        """Each loss reaches only the networks that it trains, so one step serves them all."""
        options, networks = self._options, self._networks
        generator = np.random.default_rng([options.seed, 0, self.state.step])
        torch.manual_seed(generator.integers(1 << 62))
        terms: Terms = {}
        loss = torch.zeros((), device=networks.device)
        if now.phase != AUTOENCODER:
            terms["labels"] = self._labelled_loss(generator)
            loss = loss + terms["labels"]
        if now.phase != DISCRIMINATORS:
            terms["reconstruction"], divergences = autoencoder_losses(
                networks, self._next_batch(), options.word_dropout
            )
            # Without free nats (Kingma et al. 2016), the generator learns to ignore z.
            charged = divergences.clamp(min=options.free_nats / len(divergences)).sum()
            terms["KL"] = divergences.sum()
            loss = loss + terms["reconstruction"] + now.kl_weight * charged
        if now.phase == WAKE_SLEEP:
            made = generate(networks, options.batch_size, self._longest, now.temperature)
            terms["attributes"], terms["independence"] = generator_losses(networks, made)
            loss = loss + options.attribute_weight * terms["attributes"]
            loss = loss + options.independence_weight * terms["independence"]
            loss = loss + options.sleep_weight * sleep_loss(networks, made)
        self._adam.zero_grad()
        loss.backward()
        if not math.isfinite(torch.nn.utils.clip_grad_norm_(networks.parameters(), _CLIP)):
            raise InputError("the training diverged; add --restart, with a lower --learning-rate")
        self._adam.param_groups[0]["lr"] = options.learning_rate * now.rate
        self._adam.step()
        return terms

    def _labelled_loss(self, generator: np.random.Generator) -> Tensor:
        """Equation 9."""
        device, parts = self._networks.device, []
        pairs = zip(self._networks.discriminators, self._data.labelled.values(), strict=True)
        for discriminator, labelled in pairs:
            rows, values = labelled.draw(self._options.batch_size, generator)
            logp = discriminator(Sentences.of(rows, device), is_learning=True)
            parts.append(functional.nll_loss(logp, torch.from_numpy(values).to(device)))
        return torch.stack(parts).sum()

    def _next_batch(self) -> Sentences:
        epoch, at = divmod(self.state.step - self.schedule.discriminators, len(self._batches))
        if epoch != self._epoch:
            self._epoch, self._batches = epoch, self._batches_of(epoch)
        return self._sentences(self._batches[at])

    def _batches_of(self, epoch: int) -> list[Ints]:
        generator = np.random.default_rng([self._options.seed, 1, epoch])
        return self._data.batches(self._options.batch_size, generator)

    def _sentences(self, numbers: Ints) -> Sentences:
        return Sentences.of(self._data.sentences(numbers), self._networks.device)

    @torch.no_grad()
    def _priors(self) -> dict[str, dict[str, float]]:
        """How common the discriminators find each value in the text."""
        batches = list(map(self._sentences, self._batches_of(0)[:_BATCHES_FOR_PRIOR]))
        priors = {}
        pairs = zip(self._data.labelled.items(), self._networks.discriminators, strict=True)
        for (name, labelled), discriminator in pairs:
            shares = torch.cat(list(map(discriminator, batches))).exp().mean(0).tolist()
            priors[name] = {x: round(y, 3) for x, y in zip(labelled.values, shares, strict=True)}
        return priors


def _checksum(networks: Networks) -> int:
    return zlib.crc32(b"".join(x.numpy().tobytes() for x in networks.state_dict().values()))


class Generated(NamedTuple):
    """Sampled sentences, with the z and the values that they were asked to have."""

    sentences: Sentences
    z: Tensor
    chosen: Tensor  # sentences by attributes
    temperature: float


def autoencoder_losses(
    networks: Networks, sentences: Sentences, word_dropout: float
) -> tuple[Tensor, Tensor]:
    """Equation 4: the reconstruction's loss, and the KL divergence of each dimension of z.

    c is the discriminators' posterior. So a sentence without a clear value has no clear code.
    """
    with torch.no_grad():
        codes = [each(sentences).exp() for each in networks.discriminators]
    mean, log_variance = networks.encoder(sentences)
    z = mean + torch.randn_like(mean) * (log_variance / 2).exp()
    logits = networks.generator(sentences, torch.cat([z, *codes], 1), word_dropout)
    loss = functional.cross_entropy(logits, sentences.words[sentences.mask], reduction="sum")
    divergence = (mean.square() + log_variance.exp() - log_variance - 1) / 2
    return loss / len(z), divergence.mean(0)


def generate(networks: Networks, count: int, most_words: int, temperature: float) -> Generated:
    """Samples sentences, with z from its prior and each attribute's values equally likely."""

    def choose(logits: Tensor) -> Tensor:
        totals = (logits / temperature).softmax(1).cumsum(1)
        return torch.searchsorted(totals, torch.rand_like(totals[:, :1]) * totals[:, -1:])[:, 0]

    device = networks.device
    z = torch.randn(count, networks.sizes.latent, device=device)
    chosen = torch.stack([torch.randint(x, (count,), device=device) for x in networks.values], 1)
    sentences = networks.generator.generate(networks.condition(z, chosen), choose, most_words)
    return Generated(sentences, z, chosen, temperature)


def generator_losses(networks: Networks, generated: Generated) -> tuple[Tensor, Tensor]:
    """Equations 6 and 7: how badly the discriminators recover c, and the encoder z.

    The second is the independence constraint. Only the generator learns from either.
    """
    logits = networks.generator(
        generated.sentences, networks.condition(generated.z, generated.chosen)
    )
    sentences = replace(generated.sentences, drawn_from=(logits / generated.temperature).softmax(1))
    with _frozen(networks):
        pairs = zip(networks.discriminators, generated.chosen.T, strict=True)
        of_codes = torch.stack([functional.nll_loss(each(sentences), x) for each, x in pairs])
        mean, log_variance = networks.encoder(sentences)
    of_z = ((generated.z - mean).square() / log_variance.exp() + log_variance) / 2
    return of_codes.sum(), of_z.sum(1).mean()


def sleep_loss(networks: Networks, generated: Generated) -> Tensor:
    """Equation 10: the discriminators learn from generated sentences, and to be sure of them."""
    losses = []
    for discriminator, chosen in zip(networks.discriminators, generated.chosen.T, strict=True):
        logp = discriminator(generated.sentences, is_learning=True)
        entropy = -(logp.exp() * logp).sum(1).mean()
        losses.append(functional.nll_loss(logp, chosen) + _ENTROPY_WEIGHT * entropy)
    return torch.stack(losses).sum()


@contextmanager
def _frozen(module: nn.Module) -> Iterator[None]:
    module.requires_grad_(False)
    try:
        yield
    finally:
        module.requires_grad_(True)
