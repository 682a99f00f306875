"""Marks that typesetting replaces, and that a keyboard has one key for."""

import re
import unicodedata

_TYPED = {
    **dict.fromkeys("\u2018\u2019\u02bc\uff07", "'"),
    **dict.fromkeys("\u2010\u2011\u2212\ufe63\uff0d", "-"),
    "\u00ad": "",  # a soft hyphen
}
_TYPESET = re.compile(f"[{''.join(_TYPED)}]")
_LONGEST_COMPOSED = 1000  # letters; sorting a run of marks takes quadratic time


def plain_marks(text: str) -> str:
    """Apostrophes and hyphens as they are typed."""
    return text if text.isascii() else _TYPESET.sub(lambda mark: _TYPED[mark[0]], text)


def as_typed(word: str) -> str:
    """With plain marks and composed letters, as models are trained on it."""
    if word.isascii() or len(word) > _LONGEST_COMPOSED:
        return word
    return unicodedata.normalize("NFC", plain_marks(word)) or word


def as_typeset(word: str) -> tuple[str, ...]:
    """The other forms in which a model from elsewhere may hold a typed word."""
    if (word.isascii() and "'" not in word) or len(word) > _LONGEST_COMPOSED:
        return ()
    apart = unicodedata.normalize("NFD", word)
    return word.replace("'", "\u2019"), apart, apart.replace("'", "\u2019")
