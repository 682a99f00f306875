"""Scripts that put no spaces between words, such as those of Chinese, Japanese and Thai."""

import regex

from rescore.text.normalize import is_non_speech

UNITS = ("word", "char")

# Stored models rely on this list. It ends with the punctuation of these scripts.
_UNSPACED = regex.compile(
    r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
    r"\u3001-\u303f\u30fb\u30fc\uff01-\uff0f\uff1a-\uff20])"
)


def is_unspaced(letter: str) -> bool:
    """Whether a character is of such a script, or is its punctuation."""
    return bool(_UNSPACED.fullmatch(letter))


def unspaced_runs(text: str) -> list[slice]:
    """The stretches of `text` that are in such a script."""
    return [slice(*match.span()) for match in regex.finditer(f"{_UNSPACED.pattern}+", text)]


def split_unspaced(token: str) -> list[str]:
    """Splits a token at each character of such a script. What lies between stays whole."""
    if token.isascii() or is_non_speech(token):
        return [token]
    return [part for part in _UNSPACED.split(token) if part]


def without_needless_spaces(text: str) -> str:
    """Removes each space that stands between two characters of such a script."""
    return regex.sub(f"(?<={_UNSPACED.pattern}) (?={_UNSPACED.pattern})", "", text)
