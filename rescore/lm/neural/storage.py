"""Saving and loading networks."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rescore.lm.neural.description import KIND, VERSION, check_norms, take_description
from rescore.lm.neural.model import RnnModel
from rescore.lm.neural.network import Network
from rescore.lm.neural.sharding import own_part
from rescore.lm.neural.tensor_file import TensorFile
from rescore.parallel.shards import WHOLE, Shards

_FILE = TensorFile(KIND, VERSION)
_FEWEST_MAPPED = 1 << 19  # weights


def save_rnn(model: RnnModel, path: Path, *, half: bool = False, run: str = "") -> None:
    """With `half`, weights are stored in 16 bits. They are always used in 32."""
    header = {
        "shape": asdict(model.network.shape),
        "bands": [asdict(band) for band in model.network.bands],
        **asdict(model.form),
        "run": run,
    }
    weights = model.network.state_dict()
    tensors = {name: weight.half() if half else weight for name, weight in weights.items()}
    spellings = bytearray("\n".join(model.vocabulary.words).encode())
    tensors["words"] = torch.from_numpy(np.frombuffer(spellings, np.uint8))
    tensors["counts"] = torch.from_numpy(model.vocabulary.counts)
    _FILE.write(path, header, tensors)


def run_that_made(path: Path) -> str:
    with _FILE.read(path) as (header, _):
        return str(header.get("run", ""))


def load_rnn(path: Path, shards: Shards = WHOLE) -> RnnModel:
    """Weights of 32 bits stay in the mapped file, so all processes share them."""
    with _FILE.read(path) as (header, tensors):
        shape, bands, vocabulary, form = take_description(header, tensors)
        weights = {name: _in_fp32(own_part(name, x, bands, shards)) for name, x in tensors.items()}
        check_norms([weight.norm() for weight in weights.values()])
        network = Network.holding(weights, shape, bands, shards)
        return RnnModel(network.eval(), vocabulary, form)


def _in_fp32(weight: Tensor) -> Tensor:
    """Small ones are copied, since the rounding of small products depends on their alignment."""
    return weight.to(torch.float32, copy=weight.numel() < _FEWEST_MAPPED)
