"""A CTC model's tokens: which is the blank, which begin words, and what each spells."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from rescore.arrays import Bools, Ints
from rescore.errors import InputError, quote
from rescore.lattice.lattice import RESERVED_WORDS
from rescore.text.words import is_non_speech, is_unknown_token

_BLANKS = ("<blank>", "<blk>", "<ctc_blank>", "[blank]", "<b>", "<eps>", "")
_PADS = ("<pad>", "[pad]")
_DELIMITERS = ("|", " ", "<space>")
_WORD_START, _WORD_GOES_ON = "▁", "##"  # SentencePiece's mark, and WordPiece's
_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
_DISAMBIGUATION = re.compile(r"#\d+")  # icefall lists these, and they have no column
WORD_BREAK = -1  # in place of a column


@dataclass(frozen=True, eq=False)
class Tokens:
    """One for each column. The blank spells nothing, nor do tokens such as `<s>` and `<unk>`."""

    names: tuple[str, ...]
    blank: int
    texts: tuple[bytes, ...]  # in UTF-8, since a token may be part of a character
    starts_word: Bools  # a delimiter does, and spells nothing
    is_spoken: Bools

    def words(self, columns: Ints) -> tuple[list[str], Ints]:
        """A lattice's `words`, and the number of each word that a WORD_BREAK begins."""
        texts = (*self.texts, b"\n")
        text = b"".join(map(texts.__getitem__, columns.tolist())).decode(errors="replace")
        spoken = text.split("\n")[1:]
        numbers = {word: at for at, word in enumerate(dict.fromkeys(spoken), len(RESERVED_WORDS))}
        return [*RESERVED_WORDS, *numbers], np.fromiter(map(numbers.__getitem__, spoken), np.int64)

    def __reduce__(self) -> tuple[Any, ...]:
        """Each utterance is pickled by itself, and all of them get one table back."""
        return tokens_for, (self.names, len(self.names), self.blank)


def without_placeholders(names: tuple[str, ...], columns: int) -> tuple[str, ...]:
    """A list may end in special tokens that the model has no columns for."""
    end = len(names)
    while end > columns and _is_placeholder(names[end - 1]):
        end -= 1
    return names[:end]


@lru_cache(maxsize=8)
def tokens_for(names: tuple[str, ...], columns: int, blank: str | int | None) -> Tokens:
    """`names` has one for each column, or lacks only the blank, which is then the last."""
    column = _given_blank(names, columns, blank) if blank is not None else None
    if columns > len(names):
        column = len(names) if column is None else column
        names = (*names[:column], _BLANKS[0], *names[column:])
    elif column is None:
        lower = [name.lower() for name in names]
        column = next((lower.index(name) for name in (*_BLANKS, *_PADS) if name in lower), None)
    if column is None:
        raise InputError("no token is named as the blank; give its name or column with --blank")
    texts, starts_word = zip(*_spellings((*names[:column], "", *names[column + 1 :])), strict=True)
    return Tokens(names, column, texts, np.array(starts_word), np.array(list(map(bool, texts))))


def has_blank(names: tuple[str, ...]) -> bool:
    return any(name.lower() in _BLANKS for name in names)


def _given_blank(names: tuple[str, ...], columns: int, blank: str | int) -> int:
    if blank in names and columns == len(names):
        return names.index(blank)
    if re.fullmatch(r"-?\d{1,9}", str(blank)) and -columns <= int(blank) < columns:
        return int(blank) % columns
    if blank in names:
        raise InputError(f"the matrix has {columns} columns, but there are {len(names)} tokens")
    raise InputError(f"the blank {quote(blank)} is no token, and none of the {columns} columns")


def _spellings(names: tuple[str, ...]) -> list[tuple[bytes, bool]]:
    """Each token's text, and whether it begins a word."""
    if any(name.startswith(_WORD_START) for name in names):
        return [(_text(x.removeprefix(_WORD_START)), x.startswith(_WORD_START)) for x in names]
    if any(name.startswith(_WORD_GOES_ON) for name in names):
        texts = [_text(name.removeprefix(_WORD_GOES_ON)) for name in names]
        pairs = zip(texts, names, strict=True)
        return [(text, bool(text) and not x.startswith(_WORD_GOES_ON)) for text, x in pairs]
    if any(name in _DELIMITERS for name in names):
        return [(b"", True) if name in _DELIMITERS else (_text(name), False) for name in names]
    # Nothing marks words, as in a model of Chinese characters, so each token is one.
    return [(text, bool(text)) for text in map(_text, names)]


def _text(name: str) -> bytes:
    if byte := _BYTE.fullmatch(name):
        return bytes.fromhex(byte[1]).strip()
    return b"" if _is_special(name) else "".join(name.split()).encode(errors="replace")


def _is_special(name: str) -> bool:
    return is_non_speech(name) or is_unknown_token(name)


def _is_placeholder(name: str) -> bool:
    return bool(_DISAMBIGUATION.fullmatch(name)) or name in ("<s>", "</s>")
