"""The words whose vectors lie closest to a word's."""

from pathlib import Path

import torch

from rescore.lm.interface import WordTable
from rescore.lm.neural.model import RnnModel
from rescore.utils.errors import InputError, quote

_FIRST_WORD = 2  # after </s> and <unk>


def find_word(model: RnnModel, word: str, path: Path) -> str:
    """The model's spelling of a word. One without a vector of its own is an `InputError`."""
    if model.form.in_pieces:
        raise InputError("this network has vectors for pieces of words, and none for words", path)
    vocabulary = model.vocabulary
    forms = [form for form in WordTable(any_case=True).forms(word) if form in vocabulary.ids]
    for form in forms:
        if _FIRST_WORD <= vocabulary.ids[form] < vocabulary.outputs:
            return form
    reason = "has no vector of its own in" if forms else "is not a word of"
    raise InputError(f"{quote(word)} {reason} this network", path)


@torch.inference_mode()
def closest_words(model: RnnModel, word: str, count: int) -> list[tuple[str, float]]:
    """The closest other words, each with the cosine of its output vector to this word's."""
    vocabulary = model.vocabulary
    vectors = model.network.output_embedding(torch.arange(_FIRST_WORD, vocabulary.outputs))
    own = vocabulary.ids[word] - _FIRST_WORD
    cosines = torch.cosine_similarity(vectors, vectors[own, None])
    closest = [at for at in cosines.topk(min(count + 1, len(cosines)))[1].tolist() if at != own]
    return [(vocabulary.words[at + _FIRST_WORD], float(cosines[at])) for at in closest[:count]]
