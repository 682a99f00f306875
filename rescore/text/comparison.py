"""Which differences between a transcript and its reference are not errors."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import ClassVar

import regex

from rescore.text.normalize import (
    BOUNDARIES,
    is_non_speech,
    is_unknown_token,
    lower_case,
    plain_marks,
    plain_words,
)

_OPENS = re.compile(r"^\W*'\w")
_CLOSES = re.compile(r"\w'\W*$")
_PUNCTUATED = re.compile("[,.:;!?]")
_QUOTATION = re.compile(r"(?<!\w)'(\w(?:[^']|\b'\b)*+)'(?!\w)")
_LONG_NON_SPEECH = re.compile(r"(?<!\S)\[[^][ ]* [^][]*\][^\w ]*(?!\S)")
# These are spoken, so a token with one loses only the punctuation around it.
_SYMBOL = regex.compile(r"[\p{Sc}%+#&@]|^-\d")
_BREAK = re.compile(r"[\u2012-\u2015…]|--+|\.{3}")
_AROUND = regex.compile(
    r"^[\p{Ps}\p{Pi}\"']+|(?<![\p{Pe}\p{Pf}\"',.:;!?])[\p{Pe}\p{Pf}\"',.:;!?]+$"
)


@dataclass(frozen=True)
class Comparison:
    unit: ClassVar[str] = "word"
    needs_sentences: ClassVar[bool] = False  # if so, `words_of` only approximates `words`

    verbatim: bool = False
    ignore_non_speech: bool = False
    _words_of: dict[str, list[str]] = field(default_factory=dict, compare=False, repr=False)

    def __str__(self) -> str:
        spelling = "case and punctuation " + ("count" if self.verbatim else "ignored")
        return f"{spelling}; non-speech tokens {'ignored' if self.ignore_non_speech else 'count'}"

    def words(self, tokens: Iterable[str]) -> list[str]:
        return [word for token in self.in_context(tokens) for word in self.words_of(token)]

    def in_context(self, tokens: Iterable[str]) -> list[str]:
        """As many tokens, without what shows only across several: quotation, `[loud noise]`."""
        text = " ".join(tokens := list(tokens))
        if self.ignore_non_speech:
            text = _LONG_NON_SPEECH.sub(lambda match: " " * match[0].count(" "), text)
        if not self.verbatim and _PUNCTUATED.search(text):
            text = _QUOTATION.sub(r"\1", plain_marks(text))
        return text.split(" ") if tokens else []

    def words_of(self, token: str) -> list[str]:
        if token not in self._words_of:
            self._words_of[token] = self._normalise(token)
        return self._words_of[token]

    def _normalise(self, token: str) -> list[str]:
        if not token or token in BOUNDARIES or (self.ignore_non_speech and is_non_speech(token)):
            return []
        if self.verbatim:
            return [token]
        token = plain_marks(token)
        if is_non_speech(token) or is_unknown_token(token):
            words = [token]
        elif _SYMBOL.search(token):
            if len(pieces := _BREAK.split(token)) > 1:
                return [word for piece in pieces for word in Comparison._normalise(self, piece)]
            words = [_AROUND.sub("", token)]
        elif words := plain_words(token, compounds=True):
            # A lone apostrophe at an edge is spelling, as in 'em and boys'. A pair is quotation.
            opens, closes = _OPENS.search(token), _CLOSES.search(token)
            if opens and not closes:
                words[0] = f"'{words[0]}"
            elif closes and not opens:
                words[-1] = f"{words[-1]}'"
        return [unicodedata.normalize("NFC", lower_case(word).casefold()) for word in words]
