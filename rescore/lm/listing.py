"""The words that a model can say."""

from pathlib import Path
from typing import Any

from rescore.lm.names import ModelName
from rescore.lm.pieces import RESERVED
from rescore.text.normalize import UNKNOWN_WORD
from rescore.utils.errors import InputError

_NOT_WORDS = RESERVED | {UNKNOWN_WORD.upper()}


def listed_words(model: Any, name: ModelName) -> list[str]:
    """Those of a stored model, or its pieces, without `</s>` and `<unk>`."""
    if not isinstance(name, Path):
        raise InputError(f"{name} cannot be sampled: it does not list its words")
    words = getattr(model, "vocabulary", model).words  # a network's, or an n-gram model's
    if not (listed := [word for word in words if word and word not in _NOT_WORDS]):
        raise InputError("this model knows no words", name)
    return listed
