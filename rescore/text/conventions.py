"""The conventions by which transcripts can be compared, and the choice among them.

One is Whisper's English normaliser (Radford et al. 2023, appendix C).
"""

from collections.abc import Callable, Iterable
from functools import cache, lru_cache

from rescore.text.characters import ByCharacter
from rescore.text.comparison import Comparison
from rescore.text.normalize import BOUNDARIES, is_non_speech, lower_case
from rescore.utils.errors import InputError, quote

# The library adds these rules to Whisper's. The last turns the noun `cause` into `because`.
_NOT_WHISPERS = (r"\bkinda\b", r"\bsorta\b", r"\bdunno\b", r"\bcause\b")


class English(Comparison):
    """Numbers and contractions span tokens, so a transcript is normalised whole."""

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


class EnglishByCharacter(English):
    unit = "char"

    def __str__(self) -> str:
        return f"characters, without spaces; {super().__str__()}"

    def _normalise(self, token: str) -> list[str]:
        return list("".join(super()._normalise(token)))


@cache
def _normaliser() -> Callable[[str], str]:
    from whisper_normalizer.english import EnglishTextNormalizer

    normaliser = EnglishTextNormalizer()
    for pattern in _NOT_WHISPERS:
        normaliser.replacers.pop(pattern, None)
    return lru_cache(1024)(normaliser)  # one utterance's transcripts are counted several times


class Sclite(Comparison):
    """As NIST's `sclite` compares: only letter case is ignored."""

    def __str__(self) -> str:
        fate = "ignored" if self.ignore_non_speech else "count"
        return f"case ignored and punctuation counts; non-speech tokens {fate}"

    def in_context(self, tokens: Iterable[str]) -> list[str]:
        return Comparison(True, self.ignore_non_speech).in_context(tokens)

    def _normalise(self, token: str) -> list[str]:
        is_silent = token in BOUNDARIES or (self.ignore_non_speech and is_non_speech(token))
        return [lower_case(token)] if token and not is_silent else []


class ScliteByCharacter(ByCharacter, Sclite):
    pass


_KINDS: dict[str | None, dict[str, type[Comparison]]] = {
    None: {"word": Comparison, "char": ByCharacter},
    "english": {"word": English, "char": EnglishByCharacter},
    "sclite": {"word": Sclite, "char": ScliteByCharacter},
}


def comparison_for(
    unit: str, normalizer: str | None, verbatim: bool, ignore_non_speech: bool
) -> Comparison:
    if normalizer and verbatim:
        raise InputError("give --normalizer or --verbatim, but not both")
    return _KINDS[normalizer][unit](verbatim, ignore_non_speech)
