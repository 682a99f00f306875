"""The training loop."""

import hashlib
import logging
import math
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch

from rescore.errors import InputError
from rescore.lm.mixture import Mixing, Mixture
from rescore.lm.neural.model import RnnModel
from rescore.lm.neural.network import Network
from rescore.lm.neural.shape import Shape
from rescore.lm.neural.vocabulary import RARE, Vocabulary
from rescore.lm.table import WordTable
from rescore.metrics.perplexity import perplexity
from rescore.train.corpus import Corpus
from rescore.train.neural.batches import Passages
from rescore.train.neural.checkpoint import TrainingState
from rescore.train.neural.options import Options
from rescore.train.neural.schedule import Schedule

logger = logging.getLogger(__name__)

# Most word vectors are seen seldom, so they take longer steps than the layers.
_WORD_VECTOR_RATE = 4.0
_MOST_TOKENS_BETWEEN_VALIDATIONS = 8_000_000


@dataclass(frozen=True)
class Progress:
    epoch: float
    epochs: int
    words_per_second: float
    seconds_left: float
    training_perplexity: float
    validation_perplexity: float | None  # the latest
    has_validated: bool  # just now


class Trainer:
    def __init__(
        self, corpus: Corpus, valid: list[list[str]], shape: Shape, options: Options
    ) -> None:
        self.options = options
        vocabulary = Vocabulary.from_counts(corpus.words, corpus.counts(), options.min_count)
        outputs = vocabulary.output[[vocabulary.ids.get(word, RARE) for word in corpus.words]]
        tokens = outputs.astype(np.int32)[corpus.tokens]
        self._passages = Passages(tokens, options.batch_size, options.bptt, options.seed)
        self._valid_table = WordTable(any_case=True)
        self._valid = [self._valid_table.add(sentence) for sentence in valid]

        network = Network(shape, shape.bands(vocabulary.outputs))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(options.seed)
            network.initialise(torch.from_numpy(np.bincount(tokens, minlength=vocabulary.outputs)))
        self.model = RnnModel(network, vocabulary, corpus.rules_version)
        self._rounds = options.epochs * self._passages.rounds_per_epoch
        settings = {
            "training text": _digest(corpus.tokens.tobytes(), "\n".join(corpus.words).encode()),
            "validation text": _digest("\n".join(map(" ".join, valid)).encode()),
            **asdict(shape),
            **asdict(options),
        }
        schedule = Schedule(self._rounds * self._passages.steps_per_round)
        self._state = TrainingState(network, _optimizer(network, options), schedule, {}, settings)
        logger.info(
            "%s tokens; %s words, %s of them in the rare class; %s weights; "
            "batch size %d, dropout %g",
            f"{len(tokens):,}",
            f"{len(vocabulary.ids):,}",
            f"{len(vocabulary.words) - vocabulary.outputs:,}",
            f"{sum(weight.numel() for weight in network.parameters()):,}",
            options.batch_size,
            options.dropout,
        )

    @property
    def best_perplexity(self) -> float | None:
        return self._state.schedule.best_perplexity

    def train(self, checkpoint: Path, checkpoint_seconds: float = 60) -> Iterator[Progress]:
        """Resumes from `checkpoint` if it exists. At the end, `model` has the best weights."""
        state, passages = self._state, self._passages
        if checkpoint.exists():
            state.restore(checkpoint)
        first_round = state.schedule.step // passages.steps_per_round
        if first_round:
            logger.info(
                "resuming from %s, at epoch %.2f",
                checkpoint,
                first_round / passages.rounds_per_epoch,
            )
        began = saved = time.monotonic()
        latest = self.best_perplexity
        for done in range(first_round + 1, self._rounds + 1):
            if state.schedule.failures_in_a_row >= self.options.patience:
                logger.info("stopping early: validation perplexity no longer falls")
                break
            loss = self._train_round(done - 1)
            if validates := self._validates_after(done):
                latest = self._validate()
            if validates or time.monotonic() - saved >= checkpoint_seconds:
                state.save(checkpoint)
                saved = time.monotonic()
            seconds_per_round = (time.monotonic() - began) / (done - first_round)
            yield Progress(
                epoch=done / passages.rounds_per_epoch,
                epochs=self.options.epochs,
                words_per_second=passages.tokens_per_round / seconds_per_round,
                seconds_left=(self._rounds - done) * seconds_per_round,
                training_perplexity=math.exp(loss),
                validation_perplexity=latest,
                has_validated=validates,
            )
        state.network.load_state_dict(state.best_weights)

    def _train_round(self, number: int) -> float:
        """Truncated back-propagation through time. Returns the mean loss."""
        network, optimizer = self._state.network.train(), self._state.optimizer
        layers, losses = network.blank_state(self._passages.batch), []
        with torch.random.fork_rng(devices=[]):
            # Seeding each round makes a resumed run equal to one that was never stopped.
            torch.manual_seed(self.options.seed * self._rounds + number)
            for words, targets in self._passages.windows(number):
                factor = self._state.schedule.next_factor()
                for group in optimizer.param_groups:
                    group["lr"] = group["peak_lr"] * factor
                contexts, layers = network(words, layers.detach(), self.options.dropout)
                loss = -network.logp(contexts, targets.flatten()).mean()
                optimizer.zero_grad()
                torch.autograd.backward(loss)
                torch.nn.utils.clip_grad_norm_(
                    network.parameters(), self.options.clip, foreach=True
                )
                optimizer.step()
                losses.append(loss.item())
        mean = sum(losses) / len(losses)
        if not mean < 100:  # NaN fails this too
            raise InputError(
                "training diverged; run again with --restart and a lower --learning-rate"
            )
        return mean

    def _validates_after(self, rounds_done: int) -> bool:
        per_epoch = self._passages.rounds_per_epoch
        checks = math.ceil(
            per_epoch * self._passages.tokens_per_round / _MOST_TOKENS_BETWEEN_VALIDATIONS
        )
        return rounds_done * checks // per_epoch > (rounds_done - 1) * checks // per_epoch

    def _validate(self) -> float:
        network = self._state.network.eval()
        alone = Mixture([self.model], Mixing((1.0,), raw_unk=True))
        result = perplexity(alone, self._valid, self._valid_table).with_oov
        if self._state.schedule.record(result):
            self._state.best_weights = {name: w.clone() for name, w in network.state_dict().items()}
        return result


def _optimizer(network: Network, options: Options) -> torch.optim.Optimizer:
    vectors, matrices, biases = [], [], []
    for name, weight in network.named_parameters():
        if name.endswith("vectors"):
            vectors.append(weight)
        elif weight.dim() > 1:
            matrices.append(weight)
        else:
            biases.append(weight)
    rate, decay = options.learning_rate, options.weight_decay
    groups = [
        {
            "params": vectors,
            "peak_lr": rate * _WORD_VECTOR_RATE,
            "weight_decay": decay / _WORD_VECTOR_RATE,
        },
        {"params": matrices, "peak_lr": rate, "weight_decay": decay},
        {"params": biases, "peak_lr": rate, "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, betas=(0.9, 0.99), eps=1e-9, fused=True)


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()
