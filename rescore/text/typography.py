"""Marks that typesetting replaces, and that a keyboard has one key for."""

import re

_TYPED = {
    **dict.fromkeys("\u2018\u2019\u02bc\uff07", "'"),
    **dict.fromkeys("\u2010\u2011\u2212\ufe63\uff0d", "-"),
    "\u00ad": "",  # a soft hyphen
}
_TYPESET = re.compile(f"[{''.join(_TYPED)}]")


def plain_marks(text: str) -> str:
    """Apostrophes and hyphens as they are typed."""
    return text if text.isascii() else _TYPESET.sub(lambda mark: _TYPED[mark[0]], text)
