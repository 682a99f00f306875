"""Opening any model file, by its content."""

from pathlib import Path
from typing import Any

from rescore.errors import InputError
from rescore.lm.interface import LanguageModel
from rescore.lm.ngram_file import load_arpa, load_binary
from rescore.lm.ngram_header import BINARY_MAGIC
from rescore.text.prose import RULES_VERSION


def load_model(path: Path) -> LanguageModel[Any]:
    if path.is_fifo():
        raise InputError("a model must be a file, not a pipe; it may be compressed ARPA", path)
    try:
        with path.open("rb") as file:
            head = file.read(len(BINARY_MAGIC))
    except OSError as error:
        raise InputError(error.strerror or str(error), path) from error

    model: LanguageModel[Any]
    if head == BINARY_MAGIC:
        model = load_binary(path)
    elif head[4:9] == b"\0\0\0\0{":  # safetensors: the header's length, then its JSON
        from rescore.lm.neural.storage import load_rnn

        model = load_rnn(path)
    else:
        model = load_arpa(path)
    if model.rules_version > RULES_VERSION:
        raise InputError("this model's normalisation needs a newer release of rescore", path)
    return model
