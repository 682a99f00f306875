"""Text as characters, for `--unit char`, and for the scripts that put no spaces between words."""

import regex

from rescore.text.comparison import Comparison
from rescore.text.normalize import is_non_speech, is_unknown_token

UNITS = ("word", "char")

# Stored models rely on this list. It ends with the punctuation of these scripts.
_UNSPACED = regex.compile(
    r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
    r"\u3001-\u303f\u30fb\u30fc\uff01-\uff0f\uff1a-\uff20])"
)


def is_unspaced(letter: str) -> bool:
    return bool(_UNSPACED.fullmatch(letter))


def unspaced_runs(text: str) -> list[slice]:
    """Where `text` is in such a script."""
    return [slice(*match.span()) for match in regex.finditer(f"{_UNSPACED.pattern}+", text)]


def split_unspaced(token: str) -> list[str]:
    """Each character of such a script stands alone, and what lies between them stays whole."""
    if token.isascii() or is_non_speech(token):
        return [token]
    return [part for part in _UNSPACED.split(token) if part]


def without_needless_spaces(text: str) -> str:
    return regex.sub(f"(?<={_UNSPACED.pattern}) (?={_UNSPACED.pattern})", "", text)


class ByCharacter(Comparison):
    """Its words are characters, so spaces do not count. A token that is no speech is one."""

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
