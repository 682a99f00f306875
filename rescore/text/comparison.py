"""WER's conventions: which differences between a transcript and its reference do not count."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import ClassVar

import regex

from rescore.text.normalize import (
    BOUNDARIES,
    is_non_speech,
    is_unknown_token,
    lower_case,
    plain_marks,
    plain_words,
    word_key,
)
from rescore.utils.errors import InputError, quote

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
# The library adds these rules to Whisper's. The last turns the noun `cause` into `because`.
_NOT_WHISPERS = (r"\bkinda\b", r"\bsorta\b", r"\bdunno\b", r"\bcause\b")


@dataclass(frozen=True)
class Comparison:
    """The default convention, which ignores case and punctuation unless it is `verbatim`."""

    unit: ClassVar[str] = "word"
    needs_sentences: ClassVar[bool] = False  # if so, `words_of` only approximates `words`

    verbatim: bool = False
    ignore_non_speech: bool = False
    _words_of: dict[str, list[str]] = field(default_factory=dict, compare=False, repr=False)

    def __str__(self) -> str:
        spelling = "case and punctuation " + ("count" if self.verbatim else "ignored")
        return f"{spelling}; non-speech tokens {'ignored' if self.ignore_non_speech else 'count'}"

    def words(self, tokens: Iterable[str]) -> list[str]:
        """The words that are compared, for a whole transcript."""
        return [word for token in self.in_context(tokens) for word in self.words_of(token)]

    def in_context(self, tokens: Iterable[str]) -> list[str]:
        """Removes what spans several tokens: quotation marks, and tags like `[loud noise]`.

        As many tokens come back, so some may be empty.
        """
        text = " ".join(tokens := list(tokens))
        if self.ignore_non_speech:
            text = _LONG_NON_SPEECH.sub(lambda match: " " * match[0].count(" "), text)
        if not self.verbatim and _PUNCTUATED.search(text):
            text = _QUOTATION.sub(r"\1", plain_marks(text))
        return text.split(" ") if tokens else []

    def words_of(self, token: str) -> list[str]:
        """The words that are compared, for one token. There may be none, or several."""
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
            if len(parts := _BREAK.split(token)) > 1:
                return [word for part in parts for word in Comparison._normalise(self, part)]
            words = [_AROUND.sub("", token)]
        elif words := plain_words(token, compounds=True):
            # A lone apostrophe at an edge is spelling, as in 'em and boys'. A pair is quotation.
            opens, closes = _OPENS.search(token), _CLOSES.search(token)
            if opens and not closes:
                words[0] = f"'{words[0]}"
            elif closes and not opens:
                words[-1] = f"{words[-1]}'"
        return list(map(word_key, words))


class ByCharacter(Comparison):
    """Compares characters, so spaces do not count. A non-speech token is one character."""

    unit = "char"

    def __str__(self) -> str:
        return f"characters, without spaces; {super().__str__()}"

    def _normalise(self, token: str) -> list[str]:
        words = super()._normalise(token)
        if is_non_speech(token) or is_unknown_token(token):
            return words
        # Normalising takes the Thai and Lao vowel "am" apart.
        return list(
            "".join(words).replace("\u0e4d\u0e32", "\u0e33").replace("\u0ecd\u0eb2", "\u0eb3")
        )


class English(Comparison):
    """Whisper's English normaliser (Radford et al. 2023, appendix C).

    Numbers and contractions span tokens, so a transcript is normalised whole.
    """

    needs_sentences = True

    def __str__(self) -> str:
        return "Whisper's English normaliser"

    def words(self, tokens: Iterable[str]) -> list[str]:
        return self._normalise(" ".join(self.in_context(tokens)))

    def in_context(self, tokens: Iterable[str]) -> list[str]:
        if self.ignore_non_speech:  # the normaliser knows only [these], <these> and (these)
            return ["" if is_non_speech(token) else token for token in tokens]
        return list(tokens)

    def _normalise(self, token: str) -> list[str]:
        try:
            return _normaliser()(token).split()
        except (ValueError, AssertionError) as error:  # such as a number of thousands of digits
            raise InputError(f"the English normaliser cannot read {quote(token)}") from error


class _EnglishByCharacter(English):
    unit = "char"

    def __str__(self) -> str:
        return f"characters, without spaces; {super().__str__()}"

    def _normalise(self, token: str) -> list[str]:
        return list("".join(super()._normalise(token)))


class _Sclite(Comparison):
    """As NIST's `sclite` compares: only letter case is ignored."""

    def __str__(self) -> str:
        fate = "ignored" if self.ignore_non_speech else "count"
        return f"case ignored and punctuation counts; non-speech tokens {fate}"

    def in_context(self, tokens: Iterable[str]) -> list[str]:
        return Comparison(True, self.ignore_non_speech).in_context(tokens)

    def _normalise(self, token: str) -> list[str]:
        is_silent = token in BOUNDARIES or (self.ignore_non_speech and is_non_speech(token))
        return [lower_case(token)] if token and not is_silent else []


class _ScliteByCharacter(ByCharacter, _Sclite):
    pass


_KINDS: dict[str | None, dict[str, type[Comparison]]] = {
    None: {"word": Comparison, "char": ByCharacter},
    "english": {"word": English, "char": _EnglishByCharacter},
    "sclite": {"word": _Sclite, "char": _ScliteByCharacter},
}


def comparison_for(
    unit: str, normalizer: str | None, verbatim: bool, ignore_non_speech: bool
) -> Comparison:
    """The convention that `--unit`, `--normalizer` and the other two options name."""
    if normalizer and verbatim:
        raise InputError("give --normalizer or --verbatim, but not both")
    return _KINDS[normalizer][unit](verbatim, ignore_non_speech)


def compared_form(token: str) -> str:
    """The token as the default WER counts it. One that is only punctuation stays as it is."""
    if token.isascii() and token.isalpha():
        return token.lower()
    return " ".join(Comparison().words_of(token)) or token


@cache
def _normaliser() -> Callable[[str], str]:
    from whisper_normalizer.english import EnglishTextNormalizer

    normaliser = EnglishTextNormalizer()
    for pattern in _NOT_WHISPERS:
        normaliser.replacers.pop(pattern, None)
    return lru_cache(1024)(normaliser)  # one utterance's transcripts are counted several times
