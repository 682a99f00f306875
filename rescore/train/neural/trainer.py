"""The training loop."""

import copy
import hashlib
import json
import logging
import math
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rescore.errors import InputError
from rescore.lm.mixing import Mixing
from rescore.lm.mixture import Mixture
from rescore.lm.neural.hardware import has_fast_bf16
from rescore.lm.neural.model import RnnModel
from rescore.lm.neural.vocabulary import RARE
from rescore.lm.pieces import PieceModel
from rescore.lm.table import WordTable
from rescore.metrics.perplexity import perplexity
from rescore.text.words import UNKNOWN_WORD
from rescore.train.corpus import Corpus
from rescore.train.neural.batches import Passages
from rescore.train.neural.checkpoint import TrainingState
from rescore.train.neural.optimizer import Optimizer
from rescore.train.neural.options import Options
from rescore.train.neural.schedule import Schedule

logger = logging.getLogger(__name__)

_MOST_STEPS_BETWEEN_VALIDATIONS = 3900
_MOST_VALIDATED_EPOCHS = 15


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
    """It changes `model`'s weights, on the device that holds them."""

    def __init__(
        self,
        model: RnnModel,
        corpus: Corpus,
        valid: list[list[str]],
        options: Options,
        *,
        is_fine_tuning: bool = False,
    ) -> None:
        self.model, self.options = model, options
        vocabulary, network = model.vocabulary, model.network
        outputs = vocabulary.output[[vocabulary.ids.get(word, RARE) for word in corpus.words]]
        tokens = outputs.astype(np.int32)[corpus.tokens]
        self._passages = Passages(tokens, options.batch_size, options.bptt, options.seed)
        self._valid_table = WordTable(any_case=True)
        self._valid = [self._valid_table.add(each) for each in _as_read(model, valid)]
        self._is_fine_tuning = is_fine_tuning
        self._in_bf16 = options.precision == "bf16" or (
            options.precision == "auto" and has_fast_bf16(network.device)
        )
        self._rounds = options.epochs * self._passages.rounds_per_epoch
        settings = {
            "training text": _digest(corpus.tokens.tobytes(), "\n".join(corpus.words).encode()),
            "validation text": _digest("\n".join(map(" ".join, valid)).encode()),
            "vocabulary": _digest("\n".join(vocabulary.words).encode()),
            **asdict(network.shape),
            **asdict(options),
        }
        if is_fine_tuning:
            weights = (weight.detach().cpu().numpy().tobytes() for weight in network.parameters())
            settings["starting network"] = _digest(*weights)
        self.run = _digest(json.dumps(settings).encode())
        self._state = TrainingState(
            network,
            copy.deepcopy(network) if options.average else network,
            Optimizer(network, options),
            Schedule(self._rounds * self._passages.steps_per_round),
            settings,
        )
        logger.info(
            "%s tokens; %s %s, %s of them in the rare class; %s weights; "
            "batch size %d, dropout %g, %s",
            f"{len(tokens):,}",
            f"{len(vocabulary.ids):,}",
            "pieces" if model.form.in_pieces else "words",
            f"{len(vocabulary.words) - vocabulary.outputs:,}",
            f"{sum(weight.numel() for weight in network.parameters()):,}",
            options.batch_size,
            options.dropout,
            "bf16" if self._in_bf16 else "fp32",
        )

    @property
    def best_perplexity(self) -> float | None:
        return self._state.schedule.best_perplexity

    def train(self, checkpoint: Path, checkpoint_seconds: float = 60) -> Iterator[Progress]:
        """Resumes from `checkpoint` if it exists. At the end, `model` has the best weights."""
        state, passages = self._state, self._passages
        if checkpoint.exists():
            state.restore(checkpoint)
        elif self._is_fine_tuning:
            logger.info("before training, the validation perplexity is %.1f", self._validate())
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
            if self.options.average:
                state.update_average(
                    max(1 / done, min(1 / (self.options.average * self._rounds), 1))
                )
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
        state.network.eval().load_state_dict(state.best_weights)

    def _train_round(self, number: int) -> float:
        """Truncated back-propagation through time. Returns the mean loss."""
        state, device = self._state, self._state.network.device
        layers, losses = state.network.train().blank_state(self._passages.batch), []
        with torch.random.fork_rng(devices=[] if device.type == "cpu" else [device]):
            # Seeding each round makes a resumed run equal to one that was never stopped.
            torch.manual_seed(self.options.seed * self._rounds + number)
            for words, targets in self._passages.windows(number, device):
                with torch.autocast(device.type, torch.bfloat16, enabled=self._in_bf16):
                    contexts, layers = self._read(words, layers.detach())
                    loss = -state.network.logp(contexts, targets.flatten()).mean()
                state.optimizer.step(loss, state.schedule.next_factor())
                losses.append(loss.detach())
        mean = torch.stack(losses).mean().item()
        if not mean < 100:  # NaN fails this too
            raise InputError(
                "training diverged; run again with --restart and a lower --learning-rate"
            )
        return mean

    def _read(self, words: Tensor, layers: Tensor) -> tuple[Tensor, Tensor]:
        """Weight dropout (Merity et al. 2018) thins the recurrent matrices for a whole window."""
        network, options = self._state.network, self.options
        thinned = {
            name: torch.nn.functional.dropout(weight, options.weight_dropout)
            for name, weight in network.named_parameters()
            if options.weight_dropout and name.endswith("recurrent_weight")
        }
        arguments = words, layers, options.dropout, options.word_dropout
        read: tuple[Tensor, Tensor] = torch.func.functional_call(network, thinned, arguments)
        return read

    def _validates_after(self, rounds_done: int) -> bool:
        epochs, per_epoch = self.options.epochs, self._passages.rounds_per_epoch
        steps = per_epoch * self._passages.steps_per_round
        checks = min(epochs, _MOST_VALIDATED_EPOCHS)
        if steps > _MOST_STEPS_BETWEEN_VALIDATIONS:
            checks = epochs * math.ceil(steps / _MOST_STEPS_BETWEEN_VALIDATIONS)
        return rounds_done * checks // self._rounds > (rounds_done - 1) * checks // self._rounds

    def _validate(self) -> float:
        network = self._state.average.eval()
        alone = Mixture([RnnModel(network, self.model.vocabulary)], Mixing((1.0,), raw_unk=True))
        result = perplexity(alone, self._valid, self._valid_table).with_oov
        if self._state.schedule.record(result):
            self._state.best_weights = {name: w.clone() for name, w in network.state_dict().items()}
        return result


def _as_read(model: RnnModel, sentences: list[list[str]]) -> list[list[str]]:
    """In the model's direction and unit."""
    if model.form.is_reversed:
        sentences = [words[::-1] for words in reversed(sentences)]
    if not model.form.in_pieces:
        return sentences
    split, forms = cache(PieceModel(model).split), WordTable(any_case=True).forms
    return [
        [x for word in words for x in ([word] if word == UNKNOWN_WORD else split(forms(word)))]
        for words in sentences
    ]


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()
