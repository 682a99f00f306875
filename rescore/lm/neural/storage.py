"""Saving and loading networks, whole or as the rows that one rank holds."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from rescore.lm.model_file import ArrayFile
from rescore.lm.neural.description import KIND, VERSION, check_norms, take_description
from rescore.lm.neural.model import RnnModel
from rescore.lm.neural.network import Network
from rescore.lm.neural.shape import Cluster
from rescore.parallel.executor import WHOLE, Shards

_FEWEST_MAPPED = 1 << 19  # weights


class TensorFile(ArrayFile):
    """An `ArrayFile` of torch's tensors."""

    framework = "pt"

    def _packed(self, arrays: Mapping[str, Tensor], metadata: dict[str, str]) -> bytes:
        packed = {name: tensor.detach().cpu().contiguous() for name, tensor in arrays.items()}
        return safetensors.torch.save(packed, metadata)


_FILE = TensorFile(KIND, VERSION)


def save_rnn(model: RnnModel, path: Path, *, half: bool = False, run: str = "") -> None:
    """Writes a network, with `half` in 16 bits. `run` is the digest of its training's settings."""
    header = {
        "shape": asdict(model.network.shape),
        "bands": [asdict(cluster) for cluster in model.network.clusters],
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
    """The `run` that a network was saved with, or ""."""
    with _FILE.read(path) as (header, _):
        return str(header.get("run", ""))


def load_rnn(path: Path, shards: Shards = WHOLE) -> RnnModel:
    """Opens a network. Large weights of 32 bits stay mapped, so all processes share them."""
    with _FILE.read(path) as (header, tensors):
        shape, clusters, vocabulary, form = take_description(header, tensors)
        weights = {
            name: _in_fp32(own_part(name, x, clusters, shards)) for name, x in tensors.items()
        }
        check_norms([weight.norm() for weight in weights.values()])
        network = Network.holding(weights, shape, clusters, shards)
        return RnnModel(network.eval(), vocabulary, form)


def _in_fp32(weight: Tensor) -> Tensor:
    """Small ones are copied, since the rounding of small products depends on their alignment."""
    return weight.to(torch.float32, copy=weight.numel() < _FEWEST_MAPPED)


def own_spans(name: str, clusters: Sequence[Cluster], shards: Shards) -> list[slice] | None:
    """The rows of the named weight that this rank holds. None if every rank holds it whole."""
    rows = [shards.rows(cluster.words) for cluster in clusters]
    if cluster := re.search(r"\.band([0-9]+)\.vectors$", name):
        return [slice(rows[int(cluster[1])].start, rows[int(cluster[1])].stop)]
    if name == "softmax.bias":
        firsts = itertools.accumulate((cluster.words for cluster in clusters), initial=0)
        return [slice(at + own.start, at + own.stop) for at, own in zip(firsts, rows, strict=False)]
    if name in ("softmax.band_vectors", "softmax.band_bias"):
        return [slice(0, len(clusters) - 1 if shards.is_last else 0)]
    return None


def own_part(name: str, whole: Tensor, clusters: Sequence[Cluster], shards: Shards) -> Tensor:
    """This rank's rows of a weight: a view if it can be, so a mapped file's others go unread."""
    if shards.count == 1 or not whole.dim() or not (spans := own_spans(name, clusters, shards)):
        return whole
    return torch.cat([whole[span] for span in spans]) if len(spans) > 1 else whole[spans[0]]


def put_back(
    name: str, whole: Tensor, part: Tensor, clusters: Sequence[Cluster], shards: Shards
) -> None:
    """Copies what `own_part` gave a rank back into the whole weight."""
    if not whole.dim() or not (spans := own_spans(name, clusters, shards)):
        whole.copy_(part)
        return
    for span, rows in zip(spans, part.split([len(whole[span]) for span in spans]), strict=True):
        whole[span] = rows
