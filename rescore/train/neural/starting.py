"""Where training starts: a new network, a stored one, or the checkpoint of a killed run."""

from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rescore.lm.neural.description import Vocabulary
from rescore.lm.neural.model import RnnModel
from rescore.lm.neural.network import Network
from rescore.lm.neural.shape import Shape
from rescore.lm.neural.storage import TensorFile
from rescore.lm.pieces import RESERVED
from rescore.train.corpus import Corpus
from rescore.train.neural.optimizer import Schedule
from rescore.train.neural.options import Hyperparameters
from rescore.train.pieces import choose_pieces, in_pieces
from rescore.utils.errors import InputError

_FILE = TensorFile("checkpoint", version=2)
# The settings that older checkpoints lack, as their runs had them.
_UNLESS_STORED = {
    "weight_dropout": 0.0,
    "word_dropout": 0.0,
    "average": 0.0,
    "precision": "fp32",
    "char_cnn": False,
}


def fresh_model(corpus: Corpus, shape: Shape, options: Hyperparameters) -> RnnModel:
    """An untrained network, with the corpus's vocabulary and seeded random weights."""
    vocabulary = Vocabulary.from_counts(corpus.words, corpus.counts(), options.min_count)
    network = Network(shape, shape.clusters(vocabulary.outputs))
    counts = np.bincount(vocabulary.output, vocabulary.counts).astype(np.int64)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(options.seed)
        network.initialise(torch.from_numpy(counts))
    return RnnModel(network, vocabulary, corpus.form)


def in_form_of(model: RnnModel, corpus: Corpus) -> Corpus:
    """The corpus in that model's direction, letter case and unit."""
    known = model.vocabulary.ids
    corpus = corpus.reversed() if model.form.is_reversed else corpus
    corpus = corpus.respelled(model.vocabulary.in_usual_case)
    if model.form.in_pieces:
        pieces = [*known, *choose_pieces(corpus, "char")]
        corpus = in_pieces(corpus, [piece for piece in pieces if piece not in RESERVED])
    return corpus


def extended_model(model: RnnModel, corpus: Corpus, min_count: int) -> RnnModel:
    """A copy of the model that also knows the corpus's words, for fine-tuning.

    New words get outputs if they occur `min_count` times, and otherwise join the rare class.
    """
    old, network = model.vocabulary, model.network
    seen = Counter(dict(zip(corpus.words, corpus.counts().tolist(), strict=True)))
    counts = seen.copy()
    counts.update(dict(zip(old.words, old.counts.tolist(), strict=True)))
    kept = dict.fromkeys(old.words[: old.outputs])
    added = [word for word, count in seen.items() if count >= min_count and word not in kept]
    words = list(dict.fromkeys([*kept, *added, *old.words, *corpus.words]))
    vocabulary = Vocabulary(
        words, np.array([counts[word] for word in words]), len(kept) + len(added)
    )

    last = network.clusters[-1]
    grown = Network(
        network.shape, [*network.clusters[:-1], replace(last, words=last.words + len(added))]
    )
    weights = network.state_dict()
    for name, weight in grown.state_dict().items():
        if len(weight) > len(weights[name]):
            # A new word starts as the mean of the rarest tenth of the last cluster.
            typical = weights[name][-max(last.words // 10, 1) :].mean(0, keepdim=True)
            weights[name] = torch.cat([weights[name], *[typical] * len(added)])
    grown.load_state_dict(weights)
    return RnnModel(grown, vocabulary, corpus.form)


def shape_settings(shape: Shape) -> dict[str, Any]:
    """The fields by which stored checkpoints and an ensemble's networks know their run."""
    unused = () if shape.window or shape.char_cnn else ("window", "direct", "char_cnn")
    return {name: value for name, value in asdict(shape).items() if name not in unused}


@dataclass
class TrainingState:
    """All that a checkpoint holds."""

    network: Network
    average: Network  # of the weights so far; `network` itself in a run without averaging
    moments: dict[str, dict[str, Tensor]]  # the optimiser's, by weight
    schedule: Schedule
    settings: dict[str, Any]  # a checkpoint continues only the run that these describe
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @torch.no_grad()
    def update_average(self, share: float) -> None:
        """Moves the averaged weights that share of the way to the present ones."""
        for mean, weight in zip(self.average.parameters(), self.network.parameters(), strict=True):
            mean.lerp_(weight, share)

    def save(self, path: Path) -> None:
        """Writes a checkpoint."""
        tensors = {f"best/{name}": weight for name, weight in self.best_weights.items()}
        if self.average is not self.network:
            tensors |= {f"average/{name}": mean for name, mean in self.average.named_parameters()}
        for name, weight in self.network.named_parameters():
            tensors[f"now/{name}"] = weight
            for moment, value in self.moments[name].items():
                tensors[f"optimizer/{name}/{moment}"] = value
        _FILE.write(path, {"settings": self.settings, "schedule": asdict(self.schedule)}, tensors)

    def restore(self, path: Path) -> None:
        """Takes on the state in a checkpoint, which must be from a run with the same settings."""
        with _FILE.read(path) as (header, tensors):
            check_same_run(
                _UNLESS_STORED | header["settings"], _UNLESS_STORED | self.settings, path
            )
            self.schedule = Schedule(**header["schedule"])
            self.network.load_state_dict(self._under("now/", tensors))
            if self.average is not self.network:
                self.average.load_state_dict(self._under("average/", tensors))
            self.best_weights = self._under("best/", tensors)
            for name, moments in self.moments.items():
                moments.update(self._under(f"optimizer/{name}/", tensors))

    def _under(self, prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        return {
            name.removeprefix(prefix): tensor.to(self.network.device, copy=True)
            for name, tensor in tensors.items()
            if name.startswith(prefix)
        }


def check_same_run(stored: dict[str, Any], settings: dict[str, Any], checkpoint: Path) -> None:
    """Refuses a checkpoint whose `stored` settings are not those of this run."""
    if changed := [name for name in stored if stored[name] != settings.get(name)]:
        raise InputError(
            f"this checkpoint is from a run with another {', '.join(changed)}; "
            "repeat that run's command to resume it, or add --restart",
            checkpoint,
        )
