"""The training loop."""

import copy
import hashlib
import json
import logging
import math
import time
from collections.abc import Generator, Iterator
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch

from rescore.lm.interface import END, WordTable
from rescore.lm.mixture import Mixing, Mixture
from rescore.lm.neural.description import RARE
from rescore.lm.neural.embedding import spell
from rescore.lm.neural.layers import Elman
from rescore.lm.neural.linear import has_fast_bf16
from rescore.lm.neural.model import RnnModel
from rescore.lm.pieces import PieceModel
from rescore.metrics.perplexity import perplexity
from rescore.parallel.executor import Executor, Layout
from rescore.text.normalize import UNKNOWN_WORD
from rescore.train.corpus import Corpus
from rescore.train.neural.optimizer import Schedule, blank_moments
from rescore.train.neural.options import Hyperparameters
from rescore.train.neural.replica import Blueprint, Replica, Round, RoundStats, open_replicas
from rescore.train.neural.starting import TrainingState, shape_settings
from rescore.utils.arrays import Ints
from rescore.utils.errors import InputError

logger = logging.getLogger(__name__)

_MOST_STEPS_BETWEEN_VALIDATIONS = 3900
_MOST_VALIDATED_EPOCHS = 15
_PASSAGE_TOKENS = 512
_FURTHEST_SENTENCE_START = 64


@dataclass(frozen=True)
class Progress:
    """Where training stands after a round."""

    epoch: float
    epochs: int
    words_per_second: float
    seconds_left: float
    gradient_norm: float
    spectral_radius: float | None  # of an Elman network, at the latest checkpoint
    training_perplexity: float
    validation_perplexity: float | None  # the latest
    has_validated: bool  # just now


class Trainer:
    """Trains `model` in place, on the device that holds it, and validates it on `valid`."""

    def __init__(
        self,
        model: RnnModel,
        corpus: Corpus,
        valid: list[list[str]],
        options: Hyperparameters,
        *,
        is_fine_tuning: bool = False,
    ) -> None:
        self.model, self.options = model, options
        vocabulary, network = model.vocabulary, model.network
        self._ids = np.array([vocabulary.ids.get(word, RARE) for word in corpus.words])
        self._passages = _Passages(corpus.tokens, options.batch_size, options.bptt, options.seed)
        self._valid_table = WordTable(any_case=True)
        self._valid = [self._valid_table.add(each) for each in _as_read(model, valid)]
        self._is_fine_tuning = is_fine_tuning
        self._latest_perplexity: float | None = None
        self._spectral_radius = _spectral_radius(model)
        self._in_bf16 = options.precision == "bf16" or (
            options.precision == "auto" and has_fast_bf16(network.device)
        )
        self._rounds = options.epochs * self._passages.rounds_per_epoch
        settings = {
            "training text": _digest(corpus.tokens.data, "\n".join(corpus.words).encode()),
            "validation text": _digest("\n".join(map(" ".join, valid)).encode()),
            "vocabulary": _digest("\n".join(vocabulary.words).encode()),
            **shape_settings(network.shape),
            **asdict(options),
        }
        if is_fine_tuning:
            weights = (weight.detach().cpu().numpy().tobytes() for weight in network.parameters())
            settings["starting network"] = _digest(*weights)
        if corpus.form.rules_version > 1:  # the digests of earlier runs must not change
            settings["rules_version"] = corpus.form.rules_version
        self.run = _digest(json.dumps(settings).encode())
        self._state = TrainingState(
            network,
            copy.deepcopy(network) if options.average else network,
            {name: blank_moments(weight) for name, weight in network.named_parameters()},
            Schedule(self._rounds * self._passages.steps_per_round),
            settings,
        )
        logger.info(
            "%s tokens; %s %s, %s of them in the rare class; %s weights; "
            "batch size %d, dropout %g, %s",
            f"{len(corpus.tokens):,}",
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
        """The lowest on the validation text so far."""
        return self._state.schedule.best_perplexity

    def train(
        self, checkpoint: Path, layout: Layout, checkpoint_seconds: float = 60
    ) -> Generator[Progress, None, None]:
        """Trains, or resumes from `checkpoint`. At the end, `model` has the best weights."""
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
        blueprint = self._blueprint(layout.device)
        with open_replicas(blueprint, layout) as executor:
            began, done, stride = time.monotonic(), first_round, executor.workers
            while done < self._rounds and not self._has_stalled():
                end = min(done + stride, self._rounds)
                end = next(filter(self._validates_after, range(done + 1, end)), end)
                for stats in self._learn(executor, blueprint, range(done, end)):
                    done += 1
                    pace = (time.monotonic() - began) / (done - first_round)
                    if done < end:
                        yield self._progress(done, stats, pace)
                if validates := self._validates_after(done):
                    self._validate()
                state.save(checkpoint)
                self._spectral_radius = _spectral_radius(self.model)
                yield self._progress(done, stats, pace, has_validated=validates)
                stride = executor.workers * max(
                    int(checkpoint_seconds / pace / executor.workers), 1
                )
        state.network.eval().load_state_dict(state.best_weights)

    def _blueprint(self, device: str) -> Blueprint:
        network, moments = self._state.network, self._state.moments
        tensors = {
            name: {"weight": weight.detach(), **moments[name]}
            for name, weight in network.named_parameters()
        }
        words = self.model.vocabulary.words
        spellings = torch.from_numpy(spell(words)) if network.char_cnn else None
        return Blueprint(
            network.shape, network.clusters, self.options, device, self._in_bf16, tensors, spellings
        )

    def _learn(
        self, executor: Executor[Replica], blueprint: Blueprint, numbers: range
    ) -> Iterator[RoundStats]:
        """After the last round, all the processes are at rest."""
        average = self.options.average
        rounds = (
            self._round(at, reports_rows=bool(average) or at == numbers[-1]) for at in numbers
        )
        for done, (stats, rows) in enumerate(
            executor.share(Replica.learn, rounds), numbers.start + 1
        ):
            if not stats.loss < 100:  # NaN fails this too
                raise InputError(
                    "training diverged; run again with --restart and a lower --learning-rate"
                )
            blueprint.take_rows(rows)
            if average:
                self._state.update_average(max(1 / done, min(1 / (average * self._rounds), 1)))
            yield stats

    def _round(self, number: int, *, reports_rows: bool) -> Round:
        passages, schedule = self._passages, self._state.schedule
        return Round(
            self._ids[passages.text(number)],
            [schedule.next_factor() for _ in range(passages.steps_per_round)],
            self.options.seed * self._rounds + number,
            reports_rows,
        )

    def _progress(
        self, done: int, stats: RoundStats, seconds_per_round: float, *, has_validated: bool = False
    ) -> Progress:
        return Progress(
            epoch=done / self._passages.rounds_per_epoch,
            epochs=self.options.epochs,
            words_per_second=self._passages.tokens_per_round / seconds_per_round,
            seconds_left=(self._rounds - done) * seconds_per_round,
            gradient_norm=stats.gradient_norm,
            spectral_radius=self._spectral_radius,
            training_perplexity=math.exp(stats.loss),
            validation_perplexity=self._latest_perplexity or self.best_perplexity,
            has_validated=has_validated,
        )

    def _has_stalled(self) -> bool:
        if has_stalled := self._state.schedule.failures_in_a_row >= self.options.patience:
            logger.info("stopping early: validation perplexity no longer falls")
        return has_stalled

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
        self._latest_perplexity = result
        if self._state.schedule.record(result):
            self._state.best_weights = network.copied_weights()
        return result


class _Passages:
    """Each epoch cuts the text afresh into passages, and shuffles them into rounds.

    A round is a batch of passages, read side by side from a blank state, one window at a time.
    Nothing carries over between rounds, so training can resume at any of them.
    """

    def __init__(self, tokens: Ints, batch: int, window: int, seed: int) -> None:
        self._tokens, self._seed = tokens, seed
        self.batch = batch
        steps = -(-len(tokens) // (batch * window))
        self.rounds_per_epoch = -(-steps // max(_PASSAGE_TOKENS // window, 1))
        self.steps_per_round = -(-steps // self.rounds_per_epoch)
        self._length = self.steps_per_round * window
        self.tokens_per_round = batch * self._length
        self._epoch, self._cuts = 0, self._shuffled_cuts(0)

    def text(self, round_number: int) -> Ints:
        """`[time + 1, batch]`: each row but the first is the target of the one before."""
        epoch, place = divmod(round_number, self.rounds_per_epoch)
        if epoch != self._epoch:
            self._epoch, self._cuts = epoch, self._shuffled_cuts(epoch)
        cuts = self._cuts[place]
        # Scoring starts from a blank state at a sentence boundary, so passages do too.
        is_end = self._at(cuts - np.arange(_FURTHEST_SENTENCE_START + 1)[:, None]) == END
        return self._at(cuts - is_end.argmax(0) + np.arange(self._length + 1)[:, None])

    def _at(self, positions: Ints) -> Ints:
        return self._tokens[positions % len(self._tokens)]

    def _shuffled_cuts(self, epoch: int) -> Ints:
        random = np.random.default_rng([self._seed, epoch])
        size, count = len(self._tokens), self.rounds_per_epoch * self.batch
        step, rest = divmod(size, count)  # apart, since `count * size` can overflow
        cuts = np.arange(count) * step + np.arange(count) * rest // count
        return random.permutation((cuts + random.integers(size)) % size).reshape(-1, self.batch)


def _spectral_radius(model: RnnModel) -> float | None:
    matrices = [x.recurrent_weight.detach() for x in model.network.cells if isinstance(x, Elman)]
    return max((torch.linalg.eigvals(x.cpu()).abs().max().item() for x in matrices), default=None)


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


def _digest(first: bytes | memoryview, *others: bytes) -> str:
    digest = hashlib.sha256(first)
    for part in others:
        digest.update(b"\0" + part)
    return digest.hexdigest()
