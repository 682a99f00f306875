"""From a recogniser's tokens to the words that the models score."""

from collections.abc import Sequence
from typing import Any

import regex

from rescore.lm.interface import LanguageModel
from rescore.lm.mixture import Mixture
from rescore.lm.table import UNKNOWN, WordTable
from rescore.text.characters import split_unspaced
from rescore.text.normalize import SPOKEN_RULES, lower_case, plain_words, spoken_words
from rescore.text.words import is_non_speech, is_unknown_token

_SYMBOL = regex.compile(r"[\p{Sc}%&+=@°#]")


class Normalizer:
    """A token that some model knows, in any letter case, is scored whole.

    Any other loses its punctuation, which may leave no word or several. Non-speech is no word.
    A written form such as `$5` becomes the words that were said, if the models were trained so.
    With `guesses_forms`, it also does where they know those words, but not the form.
    With the unit `char`, each character of a script without spaces is a word.
    """

    def __init__(
        self, model: LanguageModel[Any], unit: str = "word", *, guesses_forms: bool = True
    ) -> None:
        self.table = WordTable(any_case=True)
        self._model, self._unit, self._guesses_forms = model, unit, guesses_forms
        self._members = model.models if isinstance(model, Mixture) else [model]
        self._is_unknown = {UNKNOWN: True}
        self._spelled: dict[tuple[str, bool], list[int]] = {}

    def spell(self, tokens: Sequence[str], *, whole: bool = False) -> list[list[int]]:
        """The table entries for each token of one utterance. With `whole`, none is taken apart."""
        # Text all in capitals has no case to match: a cased model's "THE" is a rare word.
        if all(token == token.upper() or not token[0].isalpha() for token in tokens):
            tokens = [lower_case(token) for token in tokens]
        present, entries = set(tokens), []
        for token in tokens:
            # Beside "series", "series'" is another word of the lexicon, and must not tie with it.
            bare = token.strip("'")
            key = token, whole or (bare != token and bare in present)
            if key not in self._spelled:
                self._spelled[key] = self._spell(*key)
            entries.append(self._spelled[key])
        return entries

    def _spell(self, token: str, whole: bool) -> list[int]:
        if is_unknown_token(token):
            return [UNKNOWN]
        if not token or is_non_speech(token):
            return []
        return self.table.add(
            word
            for part in self.split(token)
            for plain in ([part] if whole else self._words_of(part))
            for word in self.split(plain)
        )

    def is_unknown(self, label: int) -> bool:
        """Whether no model has that entry of the table."""
        if label not in self._is_unknown:
            forms = self.table.forms(self.table.spellings[label])
            self._is_unknown[label] = not any(
                x.knows(form) for x in self._members for form in forms
            )
        return self._is_unknown[label]

    def split(self, token: str) -> list[str]:
        return split_unspaced(token) if self._unit == "char" else [token]

    def _words_of(self, token: str) -> list[str]:
        written = [token] if self._is_known(token) else plain_words(token)
        # Dropping a symbol would lose a word.
        is_lost = self._unknown(written) or (written != [token] and _SYMBOL.search(token))
        may_speak = self._model.rules_version >= SPOKEN_RULES or (self._guesses_forms and is_lost)
        if (
            not may_speak
            or self._unit != "word"
            or (said := spoken_words(token)) == plain_words(token)
        ):
            return written
        return said if self._unknown(said) <= self._unknown(written) else written

    def _unknown(self, words: list[str]) -> int:
        return sum(not self._is_known(word) for word in words)

    def _is_known(self, token: str) -> bool:
        return any(map(self._model.knows, self.table.forms(token)))
