"""All that a killed run needs to go on as if nothing had happened."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rescore.errors import InputError
from rescore.lm.neural.network import Network
from rescore.lm.neural.shape import Shape
from rescore.lm.neural.tensor_file import TensorFile
from rescore.train.neural.schedule import Schedule

_FILE = TensorFile("checkpoint", version=2)
_UNLESS_STORED = {
    "weight_dropout": 0.0,
    "word_dropout": 0.0,
    "average": 0.0,
    "precision": "fp32",
    "char_cnn": False,
}


def shape_settings(shape: Shape) -> dict[str, Any]:
    """The fields by which stored checkpoints and an ensemble's networks know their run."""
    unused = () if shape.window or shape.char_cnn else ("window", "direct", "char_cnn")
    return {name: value for name, value in asdict(shape).items() if name not in unused}


@dataclass
class TrainingState:
    network: Network
    average: Network  # of the weights so far; `network` itself in a run without averaging
    moments: dict[str, dict[str, Tensor]]  # the optimiser's, by weight
    schedule: Schedule
    settings: dict[str, Any]  # a checkpoint continues only the run that these describe
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @torch.no_grad()
    def update_average(self, share: float) -> None:
        for mean, weight in zip(self.average.parameters(), self.network.parameters(), strict=True):
            mean.lerp_(weight, share)

    def save(self, path: Path) -> None:
        tensors = {f"best/{name}": weight for name, weight in self.best_weights.items()}
        if self.average is not self.network:
            tensors |= {f"average/{name}": mean for name, mean in self.average.named_parameters()}
        for name, weight in self.network.named_parameters():
            tensors[f"now/{name}"] = weight
            for moment, value in self.moments[name].items():
                tensors[f"optimizer/{name}/{moment}"] = value
        _FILE.write(path, {"settings": self.settings, "schedule": asdict(self.schedule)}, tensors)

    def restore(self, path: Path) -> None:
        with _FILE.read(path) as (header, tensors):
            stored, ours = _UNLESS_STORED | header["settings"], _UNLESS_STORED | self.settings
            if changed := [name for name in stored if stored[name] != ours.get(name)]:
                raise InputError(
                    f"this checkpoint is from a run with another {', '.join(changed)}; "
                    "repeat that run's command to resume it, or add --restart",
                    path,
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
