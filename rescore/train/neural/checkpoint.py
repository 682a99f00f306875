"""All that a killed run needs to go on as if nothing had happened."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rescore.errors import InputError
from rescore.lm.neural.network import Network
from rescore.lm.neural.tensor_file import TensorFile
from rescore.train.neural.schedule import Schedule

_FILE = TensorFile("checkpoint", version=1)


@dataclass
class TrainingState:
    network: Network
    optimizer: torch.optim.Optimizer
    schedule: Schedule
    best_weights: dict[str, Tensor]
    settings: dict[str, Any]  # a checkpoint continues only the run that these describe

    def save(self, path: Path) -> None:
        tensors = {f"best/{name}": weight for name, weight in self.best_weights.items()}
        for name, weight in self.network.named_parameters():
            tensors[f"now/{name}"] = weight
            for moment, value in self.optimizer.state[weight].items():
                tensors[f"optimizer/{name}/{moment}"] = value
        _FILE.write(path, {"settings": self.settings, "schedule": asdict(self.schedule)}, tensors)

    def restore(self, path: Path) -> None:
        with _FILE.read(path) as (header, tensors):
            stored = header["settings"]
            if changed := [name for name in stored if stored[name] != self.settings.get(name)]:
                raise InputError(
                    f"this checkpoint is from a run with another {', '.join(changed)}; "
                    "repeat that run's command to resume it, or add --restart",
                    path,
                )
            self.schedule = Schedule(**header["schedule"])
            self.network.load_state_dict(_under("now/", tensors))
            self.best_weights = _under("best/", tensors)
            for name, weight in self.network.named_parameters():
                self.optimizer.state[weight] = _under(f"optimizer/{name}/", tensors)


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        name.removeprefix(prefix): tensor.clone()
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }
