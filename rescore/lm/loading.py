"""Opening any model: a file by its content, and a pretrained one by its name."""

from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rescore.lm.interface import LanguageModel
from rescore.lm.mixture import Reversed
from rescore.lm.model_file import (
    BINARY_MAGIC,
    CONTROLLABLE,
    is_safetensors,
    read_magic,
    stored_kind,
)
from rescore.lm.names import ON_CPU, ModelName, Placement, Plugin, Pretrained
from rescore.lm.ngram.arpa import read_arpa, read_arpa_header
from rescore.lm.ngram.header import (
    DAMAGED,
    FORMAT_VERSION,
    NgramHeader,
    read_binary_header,
    table_offsets,
    table_slots,
)
from rescore.lm.ngram.probing import ProbingModel
from rescore.lm.ngram.tables import NgramTables
from rescore.lm.pieces import RESERVED, PieceModel
from rescore.lm.plugin import ForeignModel
from rescore.text.normalize import RULES_VERSION, SENTENCE_END, SENTENCE_START, UNKNOWN_WORD
from rescore.utils.errors import InputError

if TYPE_CHECKING:
    from rescore.lm.counts.joint import JointModel
    from rescore.lm.counts.model import CountModel
    from rescore.lm.neural.light import LightLstm
    from rescore.lm.neural.model import RnnModel
    from rescore.lm.ngram.kenlm_model import KenlmModel

# A larger binary is mapped, and mostly never read. `rescore info` verifies any.
_LARGEST_VERIFIED = 1 << 27
_NOT_WORDS = RESERVED | {UNKNOWN_WORD.upper()}


def load_model(name: ModelName, placement: Placement = ON_CPU) -> LanguageModel[Any]:
    """Opens whatever `--lm` names, as a model of words."""
    if isinstance(name, Plugin):
        return ForeignModel(name)
    if isinstance(name, Pretrained):
        if not find_spec("transformers"):
            raise InputError(f"{name} needs `transformers`; install rescore with its [hf] extra")
        from rescore.lm.pretrained.loading import load_pretrained

        return load_pretrained(name, placement)
    stored = (placement.avoids_torch and _light(name)) or load_file(name, placement)
    if stored.form.rules_version > RULES_VERSION:
        raise InputError("this model's normalisation needs a newer release of rescore", name)
    model: LanguageModel[Any] = PieceModel(stored) if stored.form.in_pieces else stored
    return Reversed(model) if stored.form.is_reversed else model


def load_file(
    path: Path, placement: Placement = ON_CPU
) -> "KenlmModel | ProbingModel | CountModel | JointModel | RnnModel":
    """Opens a model file by its content. The model scores in its own unit and direction."""
    head = read_magic(path)
    if head == BINARY_MAGIC:
        return _load_binary(path)
    if not is_safetensors(head):
        return ProbingModel(_parse_tables(path), path, sums_as_kenlm=True)
    if (kind := stored_kind(path)) == CONTROLLABLE:
        message = "a controllable model scores no text; give it to `sample`, with no other model"
        raise InputError(message, path)
    if kind == "count model":
        from rescore.lm.counts.storage import load_count_model

        return load_count_model(path)
    from rescore.lm.neural.linear import find_device
    from rescore.lm.neural.storage import load_rnn

    model = load_rnn(path, placement.shards)
    model.network.to(find_device(placement.device)).freeze(placement.precision)
    return model


def needs_torch(name: ModelName) -> bool:
    """Whether this seems to be a network or a pretrained model. It is quick, and never raises."""
    with suppress(OSError):
        if isinstance(name, Path) and name.is_file():
            return stored_kind(name) == "network"
    return isinstance(name, Pretrained)


def listed_words(model: Any, name: ModelName) -> list[str]:
    """The words or pieces of a stored model, without `<s>`, `</s>` and `<unk>`."""
    if not isinstance(name, Path):
        raise InputError(f"{name} cannot be sampled: it does not list its words")
    words = getattr(model, "vocabulary", model).words  # a network's, or an n-gram model's
    if not (listed := [word for word in words if word and word not in _NOT_WORDS]):
        raise InputError("this model knows no words", name)
    return listed


def _light(path: Path) -> "LightLstm | None":
    if not needs_torch(path):
        return None
    from rescore.lm.neural.light import load_light

    return load_light(path)


def _load_binary(path: Path) -> "KenlmModel | ProbingModel":
    header = read_binary_header(path)
    if path.stat().st_size <= _LARGEST_VERIFIED:
        header.verify(path)
    if header.format_version:
        return ProbingModel(map_tables(path, header), path)
    if not find_spec("kenlm"):
        raise InputError(
            "a binary of KenLM's own needs `pip install kenlm`, which compiles on Python 3.11 and "
            "3.12; or give the ARPA file that it was built from",
            path,
        )
    from rescore.lm.ngram.kenlm_model import KenlmModel

    return KenlmModel(path, header)


def read_tables(path: Path) -> NgramTables:
    """The tables of an ARPA file or of our own `.bin`, which is verified whatever its size."""
    magic = read_magic(path)
    if is_safetensors(magic):
        raise InputError("this is no back-off n-gram model, so ARPA cannot hold it", path)
    if magic != BINARY_MAGIC:
        return _parse_tables(path)
    header = read_binary_header(path)
    header.verify(path)
    if not header.format_version:
        message = "a binary of KenLM's own cannot be converted; use the ARPA file it was built from"
        raise InputError(message, path)
    return map_tables(path, header)


def map_tables(path: Path, header: NgramHeader) -> NgramTables:
    """The tables of our own `.bin`, mapped into memory and not read."""
    counts = _supported(header, path).counts
    *starts, end = table_offsets(counts)
    data = np.asarray(np.memmap(path, np.uint8, "r"))
    spellings = data[end:].tobytes().split(b"\0")[:-1]
    boundaries = SENTENCE_START.encode(), SENTENCE_END.encode()
    if len(spellings) != counts[0] or not all(word in spellings[1:] for word in boundaries):
        raise InputError(DAMAGED, path)
    places = np.column_stack([np.array(starts) // 4, list(map(table_slots, counts))])
    return NgramTables(spellings, header.form, data[:end].view("<u4"), places)


def _parse_tables(path: Path) -> NgramTables:
    return read_arpa(path, _supported(read_arpa_header(path), path))


def _supported(header: NgramHeader, path: Path) -> NgramHeader:
    if header.format_version > FORMAT_VERSION:
        raise InputError("this model needs a newer release of rescore", path)
    return header
