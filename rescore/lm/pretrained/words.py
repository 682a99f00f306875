"""Spelling a recogniser's words as a pretrained model's text did."""

from typing import Any

from rescore.lm.pieces import PieceModel
from rescore.lm.pretrained.model import TokenModel
from rescore.text.normalize import plain_words, prose_forms
from rescore.text.words import UNKNOWN_WORD


class PretrainedModel(PieceModel):
    def __init__(self, tokens: TokenModel, tokenizer: Any) -> None:
        super().__init__(tokens)
        self.tokenizer, self._lead = tokenizer, len(tokenizer.tokenize("."))

    def knows(self, word: str) -> bool:
        """It is given no punctuation but the full stop that ends each sentence."""
        return plain_words(word) == [word]

    def split(self, forms: tuple[str, ...]) -> list[str]:
        """A word without case takes the case with fewer tokens, which restores most names'."""
        forms = prose_forms(forms[0])
        return min(map(self._tokens_of, forms), key=len) or [UNKNOWN_WORD]

    def _tokens_of(self, word: str) -> list[str]:
        """As after another word. Llama 2's tokeniser adds a space of its own before any text."""
        tokens: list[str] = self.tokenizer.tokenize(f". {word}", split_special_tokens=True)
        return tokens[self._lead :]
