"""The conventions by which transcripts can be compared, and the choice among them."""

from collections.abc import Iterable

from rescore.errors import InputError
from rescore.text.characters import ByCharacter
from rescore.text.comparison import Comparison
from rescore.text.english import English, EnglishByCharacter
from rescore.text.normalize import lower_case
from rescore.text.words import BOUNDARIES, is_non_speech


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
