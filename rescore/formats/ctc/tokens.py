"""A CTC model's tokens: which is the blank, which begin words, and what each spells."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from rescore.arrays import Bools, Ints
from rescore.errors import InputError, quote
from rescore.formats.vocabulary import Vocabulary, is_placeholder
from rescore.lattice.lattice import RESERVED_WORDS

_BLANKS = ("<blank>", "<blk>", "<|blank|>", "<ctc_blank>", "[blank]", "<b>", "<eps>", "")
_PADS = ("<pad>", "[pad]")
WORD_BREAK = -1  # in place of a column


@dataclass(frozen=True, eq=False)
class Tokens:
    """One for each column. The blank spells nothing, nor do tokens such as `<s>` and `<unk>`."""

    names: tuple[str, ...]
    blank: int
    texts: tuple[bytes, ...]  # in UTF-8, since a token may be part of a character
    starts_word: Bools  # a delimiter does, and spells nothing
    is_spoken: Bools
    ends_word: Bools  # the next spoken token then starts one, as where `@@` marks the others
    splits_characters: bool  # its words of Chinese and the like are written without spaces
    vocabulary: Vocabulary

    def words(self, columns: Ints) -> tuple[list[str], Ints]:
        """A lattice's `words`, and the number of each word that a WORD_BREAK begins."""
        texts = (*self.texts, b"\n")
        text = b"".join(map(texts.__getitem__, columns.tolist())).decode(errors="replace")
        spoken = text.split("\n")[1:]
        numbers = {word: at for at, word in enumerate(dict.fromkeys(spoken), len(RESERVED_WORDS))}
        return [*RESERVED_WORDS, *numbers], np.fromiter(map(numbers.__getitem__, spoken), np.int64)

    def __reduce__(self) -> tuple[Any, ...]:
        """Each utterance is pickled by itself, and all of them get one table back."""
        return tokens_for, (self.vocabulary, len(self.names), self.blank)


def without_placeholders(names: tuple[str, ...], columns: int) -> tuple[str, ...]:
    """A list may end in special tokens that the model has no columns for."""
    end = len(names)
    while end > columns and is_placeholder(names[end - 1]):
        end -= 1
    return names[:end]


@lru_cache(maxsize=8)
def tokens_for(vocabulary: Vocabulary, columns: int, blank: str | int | None) -> Tokens:
    """It has a token for each column, or lacks only the blank, which is then the last."""
    names = vocabulary.names
    column = _given_blank(names, columns, blank) if blank is not None else None
    if columns > len(names):
        column = len(names) if column is None else column
        names = (*names[:column], _BLANKS[0], *names[column:])
    elif column is None:
        lower = [name.lower() for name in names]
        usual = (*_BLANKS, (vocabulary.blank or "").lower(), *_PADS)
        column = next((lower.index(name) for name in usual if name in lower), None)
    if column is None:
        advice = vocabulary.advice and f"{vocabulary.advice}, or "
        raise InputError(
            f"no token is named as the blank; {advice}give its name or column with --blank"
        )
    # The blank may be named like a mark, such as `_`.
    spoken = replace(vocabulary, names=(*names[:column], "", *names[column + 1 :]))
    texts = tuple(text.strip() for text in spoken.spellings)
    is_spoken = np.array(list(map(bool, texts)))
    return Tokens(
        names,
        column,
        texts,
        np.array([text.startswith(b" ") for text in spoken.spellings]),
        is_spoken,
        np.array([text.endswith(b" ") for text in spoken.spellings]) & is_spoken,
        spoken.splits_characters,
        replace(vocabulary, names=names),
    )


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
