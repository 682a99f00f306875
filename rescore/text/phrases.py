"""Lists of names and phrases, as people type them."""

import re
from pathlib import Path

from rescore.errors import InputError
from rescore.reading import read_lines
from rescore.text.normalize import plain_words

LONGEST_PHRASE = 32  # words
_LARGEST_WEIGHT = 1000

_YEAR = r"(?!1000)[12]\d{3}\b"  # too large for a weight, as in Alien (1979)
_NUMBER = rf"(?!{_YEAR})[-+]?(?:\d+(?:\.\d*)?|\.\d+)"
_BULLET = re.compile(r"^(?:\(?\d+[.)]|[-*+•–])\s+|^\d+\t")
# A comma may be part of a number, and a tab is a space unless a weight follows.
_SEPARATOR = re.compile(rf"(?!, ?{_YEAR})(?:[;|、，；]|(?<!\d),|,(?!\d{{3}}\b))|\t(?={_NUMBER}$)")
_QUOTED = re.compile(r'"[^"]*"')
# A bare number after a space is a word, as in Apollo 11. So is the end of 3:30.
_WEIGHTED = re.compile(rf"(?!(?:.*\s)?\d+:\d+$)(.+)[:=]\s*({_NUMBER})|(.*\S)\s+\(({_NUMBER})\)")


def read_phrases(path: Path) -> dict[str, float | None]:
    """Each phrase, and the weight of each of its words if the list gives one."""
    phrases: dict[str, float | None] = {}
    for number, line in read_lines(path):
        if line.startswith(("# ", "//")):
            continue
        for phrase, weight in _entries(_BULLET.sub("", line)):
            if len(plain_words(phrase)) > LONGEST_PHRASE:
                message = f"a phrase has at most {LONGEST_PHRASE} words; give one on each line"
                raise InputError(message, path, number)
            if weight is not None and not 0 <= weight <= _LARGEST_WEIGHT:
                message = f"a weight is from 0 to {_LARGEST_WEIGHT:,}, not {weight:g}"
                raise InputError(message, path, number)
            phrases[phrase] = weight
    if not phrases:
        raise InputError("the file has no words", path)
    return phrases


def _entries(line: str) -> list[tuple[str, float | None]]:
    entries: list[tuple[str, float | None]] = []
    line = _QUOTED.sub(lambda match: " ".join(_SEPARATOR.sub(" ", match[0]).split()), line)
    for cell in (each.strip(' "[]{}') for each in _SEPARATOR.split(line)):
        if entries and entries[-1][1] is None and re.fullmatch(_NUMBER, cell):
            entries[-1] = entries[-1][0], float(cell)
        elif match := _WEIGHTED.fullmatch(cell):
            entries.append(((match[1] or match[3]).strip(' "'), float(match[2] or match[4])))
        elif plain_words(cell):
            entries.append((cell, None))
    return entries
