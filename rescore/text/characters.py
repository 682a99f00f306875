"""Text as characters, for `--unit char`, and for the scripts that put no spaces between words."""

import regex

from rescore.text.normalize import is_non_speech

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
