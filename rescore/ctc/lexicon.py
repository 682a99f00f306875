"""The prefixes of all known words, each with the best score that it can still reach.

That is unigram look-ahead (Steinbiss et al. 1994). Spellings are matched as folded UTF-8, so one
lexicon suits characters and any set of subwords.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import regex
from numpy.typing import NDArray

from rescore.arrays import Bytes, Floats
from rescore.compiled import compiled, inlined
from rescore.text.normalize import lower_case

Records = NDArray[Any]

EMPTY_PREFIX = 1
UNKNOWN = 0  # the number of every word that is not in the lexicon
_SLOT = np.dtype([("key", np.int64), ("index", np.int32), ("score", np.float32)], align=True)
_HASH_FACTOR = np.uint64(0x2545F4914F6CDD1D)
_PUNCTUATION = regex.compile(r"(?!')\p{P}")
_NEWLINE = ord("\n")


def folded(text: str) -> str:
    return _PUNCTUATION.sub("", lower_case(text).replace("’", "'"))


def prefix_table(words: Sequence[str], scores: Floats) -> Records:
    """`words` are folded, and numbered from 1. A prefix's `index` is the word that it spells."""
    text = np.frombuffer("\n".join([*words, ""]).encode(errors="replace"), np.uint8)
    prefixes = hash_table(len(text) * 2 // 3)
    _add_prefixes(prefixes, text, scores)
    return prefixes


def hash_table(entries: int) -> Records:
    """With open addressing. An empty slot has the key 0."""
    return np.zeros(2 << entries.bit_length(), _SLOT)


@inlined
def hashed(key: int, value: int) -> int:
    # In unsigned numbers, since the compiler assumes that signed ones do not overflow.
    mixed = np.uint64(key) * _HASH_FACTOR + np.uint64(value)
    return int(np.int64((mixed ^ mixed >> np.uint64(32)) * _HASH_FACTOR)) | 1


@inlined
def find(table: Records, key: int) -> int:
    """The key's slot, or the empty one where it belongs."""
    slot = key >> 32 & len(table) - 1
    while table[slot]["key"] != key and table[slot]["key"] != 0:
        slot = slot + 1 & len(table) - 1
    return slot


@compiled
def _add_prefixes(prefixes: Records, text: Bytes, scores: Floats) -> None:
    word, key = 1, EMPTY_PREFIX
    for byte in text:
        if byte == _NEWLINE:
            prefixes[find(prefixes, key)]["index"] = word
            word, key = word + 1, EMPTY_PREFIX
            continue
        key = hashed(key, byte)
        slot = prefixes[find(prefixes, key)]
        if slot["key"] == 0 or slot["score"] < scores[word]:
            slot["key"], slot["score"] = key, scores[word]
