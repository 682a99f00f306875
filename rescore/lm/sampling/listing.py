"""The words that a model can say."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rescore.errors import InputError
from rescore.lm.counts.model import CountModel
from rescore.lm.names import ModelName
from rescore.lm.ngram.file import read_words
from rescore.lm.ngram.kenlm_model import NgramModel
from rescore.lm.ngram.probing import ProbingModel
from rescore.lm.pieces import RESERVED
from rescore.text.words import UNKNOWN_WORD

_NOT_WORDS = RESERVED | {UNKNOWN_WORD.upper()}


def listed_words(model: Any, name: ModelName) -> list[str]:
    """Those of a stored model, or its pieces, without `</s>` and `<unk>`."""
    words: Iterable[str]
    if not isinstance(name, Path):
        raise InputError(f"{name} cannot be sampled: it does not list its words")
    if isinstance(model, NgramModel):
        words = read_words(name)
    elif isinstance(model, ProbingModel):
        words = model.words
    else:
        words = model.lexicon.words if isinstance(model, CountModel) else model.vocabulary.words
    if not (listed := [word for word in words if word and word not in _NOT_WORDS]):
        raise InputError("this model knows no words", name)
    return listed
