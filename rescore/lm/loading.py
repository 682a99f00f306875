"""Opening any model: a file by its content, and a pretrained one by its name."""

from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rescore.errors import InputError
from rescore.lm.interface import LanguageModel
from rescore.lm.names import ModelName, Plugin, Pretrained
from rescore.lm.nbest_model import Reversed
from rescore.lm.ngram.file import load_arpa, load_binary
from rescore.lm.ngram.header import BINARY_MAGIC
from rescore.lm.ngram.kenlm_model import NgramModel
from rescore.lm.ngram.probing import ProbingModel
from rescore.lm.pieces import PieceModel
from rescore.lm.placement import ON_CPU, Placement
from rescore.lm.plugin import ForeignModel
from rescore.lm.stored_kind import is_safetensors, stored_kind
from rescore.text.normalize import RULES_VERSION

if TYPE_CHECKING:
    from rescore.lm.counts.model import CountModel
    from rescore.lm.neural.model import RnnModel


def load_model(name: ModelName, placement: Placement = ON_CPU) -> LanguageModel[Any]:
    if isinstance(name, Plugin):
        return ForeignModel(name)
    if isinstance(name, Pretrained):
        if not find_spec("transformers"):
            raise InputError(f"{name} needs `transformers`; install rescore with its [hf] extra")
        from rescore.lm.pretrained.loading import load_pretrained

        return load_pretrained(name, placement.device)
    stored = load_file(name, placement)
    if stored.form.rules_version > RULES_VERSION:
        raise InputError("this model's normalisation needs a newer release of rescore", name)
    model: LanguageModel[Any] = PieceModel(stored) if stored.form.in_pieces else stored
    return Reversed(model) if stored.form.is_reversed else model


def needs_torch(name: ModelName) -> bool:
    """A guess that is quick and raises nothing: loading reports the faults."""
    with suppress(OSError):
        if isinstance(name, Path) and name.is_file():
            return stored_kind(name) == "network"
    return isinstance(name, Pretrained)


def load_file(
    path: Path, placement: Placement = ON_CPU
) -> "NgramModel | ProbingModel | CountModel | RnnModel":
    if path.is_fifo():
        raise InputError("a model must be a file, not a pipe; it may be compressed ARPA", path)
    try:
        with path.open("rb") as file:
            head = file.read(len(BINARY_MAGIC))
    except OSError as error:
        prefix, colon, _ = path.name.partition(":")
        advice = f", and no installed plugin is named {prefix}" if colon else ""
        raise InputError(f"{error.strerror or error}{advice}", path) from error

    if head == BINARY_MAGIC:
        return load_binary(path)
    if not is_safetensors(head):
        return load_arpa(path)
    if stored_kind(path) == "count model":
        from rescore.lm.counts.storage import load_count_model

        return load_count_model(path)
    from rescore.lm.neural.hardware import find_device
    from rescore.lm.neural.storage import load_rnn

    model = load_rnn(path, placement.shards)
    model.network.to(find_device(placement.device)).freeze(placement.precision)
    return model
