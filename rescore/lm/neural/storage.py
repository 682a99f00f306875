"""Saving and loading networks."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from rescore.lm.neural.model import RnnModel
from rescore.lm.neural.network import Network
from rescore.lm.neural.shape import Band, Shape
from rescore.lm.neural.tensor_file import TensorFile
from rescore.lm.neural.vocabulary import Vocabulary
from rescore.lm.text_form import TextForm

_FILE = TensorFile("network", version=2)


def save_rnn(model: RnnModel, path: Path, *, half: bool = False, run: str = "") -> None:
    """With `half`, weights are stored in 16 bits. They are always used in 32."""
    header = {
        "shape": asdict(model.network.shape),
        "bands": [asdict(band) for band in model.network.bands],
        "version": model.form.format_version,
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


def load_rnn(path: Path) -> RnnModel:
    with _FILE.read(path) as (header, tensors):
        words = tensors.pop("words").numpy().tobytes().decode().split("\n")
        counts = tensors.pop("counts").numpy().copy()
        shape, bands = Shape(**header["shape"]), [Band(**band) for band in header["bands"]]
        outputs = sum(band.words for band in bands)
        if not (outputs <= len(words) == len(counts) and shape.layers <= len(tensors)):
            raise ValueError("its sizes disagree")
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise ValueError("a weight is not a number")
        # No memory is taken on the header's word: the file's own tensors become the weights.
        with torch.device("meta"):
            network = Network(shape, bands)
        weights = {name: each.to(torch.float32, copy=True) for name, each in tensors.items()}
        network.load_state_dict(weights, assign=True)
        vocabulary = Vocabulary(words, counts, outputs)
        form = TextForm(
            int(header["rules_version"]),
            bool(header.get("in_pieces")),
            bool(header.get("is_reversed")),
        )
        return RnnModel(network.eval(), vocabulary, form)
