"""Spelling a recogniser's words as a pretrained model's text did."""

from typing import Any

from rescore.lm.pieces import PieceModel
from rescore.lm.pretrained.model import TokenModel
from rescore.text.words import UNKNOWN_WORD, lower_case, plain_words


class PretrainedModel(PieceModel):
    def __init__(self, tokens: TokenModel, tokenizer: Any) -> None:
        super().__init__(tokens)
        self.tokenizer = tokenizer

    def knows(self, word: str) -> bool:
        """It is given no punctuation but the full stop that ends each sentence."""
        return plain_words(word) == [word]

    def split(self, forms: tuple[str, ...]) -> list[str]:
        """A word without case takes the case with fewer tokens, which restores most names'."""
        word = forms[0]
        if word in (lower_case(word), word.upper()):
            word = lower_case(word)
            is_pronoun = word.partition("'")[0] == "i"
            forms = (word.capitalize(),) if is_pronoun else (word, word.capitalize())
        else:
            forms = (word,)
        splits = (self.tokenizer.tokenize(f" {form}", split_special_tokens=True) for form in forms)
        return min(splits, key=len) or [UNKNOWN_WORD]
