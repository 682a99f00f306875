"""From a recogniser's tokens to the words that the models score."""

from collections.abc import Sequence
from typing import Any

from rescore.lm.interface import LanguageModel
from rescore.lm.table import UNKNOWN, WordTable
from rescore.text.words import is_non_speech, is_unknown_token, lower_case, plain_words


class Speller:
    """A token that some model knows, in any letter case, is scored whole.

    Any other loses its punctuation, which may leave no word or several. Non-speech is no word.
    """

    def __init__(self, model: LanguageModel[Any]) -> None:
        self.table = WordTable(any_case=True)
        self._model = model
        self._spelled: dict[str, list[int]] = {}

    def spell(self, tokens: Sequence[str]) -> list[list[int]]:
        """The table entries for each token of one utterance."""
        # Text all in capitals has no case to match: a cased model's "THE" is a rare word.
        if all(token == token.upper() or not token[0].isalpha() for token in tokens):
            tokens = [lower_case(token) for token in tokens]
        for token in tokens:
            if token not in self._spelled:
                self._spelled[token] = self._spell(token)
        return [self._spelled[token] for token in tokens]

    def _spell(self, token: str) -> list[int]:
        if is_unknown_token(token):
            return [UNKNOWN]
        if not token or is_non_speech(token):
            return []
        is_known = any(map(self._model.knows, self.table.forms(token)))
        return self.table.add([token] if is_known else plain_words(token))
