"""`TokenScorer`, which steers a beam search, and the text that it reads from tokens.

A scorer sees what tokens spell, and not which tokens they are. So it serves letters, subwords and
byte-level BPE alike, and finds a word however that was split. The text is read as *symbols*: code
points in lower case, with `BREAK` for spaces and punctuation, and on both sides of each character
of a script without spaces.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import regex
from numpy.typing import NDArray

from rescore.text.characters import unspaced_runs
from rescore.text.normalize import as_typed, lower_case
from rescore.utils.arrays import Bytes, Floats, Ints
from rescore.utils.compiled import inlined

BREAK, APOSTROPHE = ord(" "), ord("'")
_SKIPPED = 0
_CODE_POINTS = 0x32400  # to the last ideograph; the rest are read as breaks
_NO_LETTERS = regex.compile(r"[^\p{L}\p{M}\p{N}]+")
_INVISIBLE = regex.compile(r"\p{Cf}+")

Records: TypeAlias = NDArray[Any]
_SLOT = np.dtype([("key", np.int64), ("index", np.int32), ("score", np.float32)], align=True)
_HASH_FACTOR = np.uint64(0x2545F4914F6CDD1D)


class TokenScorer(ABC):
    """Scores the growing hypotheses of a search. `one + other` is a scorer too.

    A state is a row of integers, which the search copies with its hypothesis. A gain is in natural
    logs, and is added to the recogniser's score for pruning and ranking. It may hold a look-ahead
    that a later gain takes back, so only the sum up to `finish` is a text's true score.
    """

    @abstractmethod
    def start(self) -> Ints:
        """`[1, width]`: the state before any token."""

    @abstractmethod
    def advance(self, states: Ints, tokens: Ints) -> tuple[Floats, Ints]:
        """Tries `tokens`, `[beams, candidates]`, after `states`, `[beams, width]`.

        Returns the gains, `[beams, candidates]`, and the states, `[beams, candidates, width]`.
        """

    @abstractmethod
    def finish(self, states: Ints) -> Floats:
        """`[beams]`: the gains of ending the text in `states`."""

    def __add__(self, other: "TokenScorer") -> "TokenScorer":
        return ScorerSum([self, other])


class ScorerSum(TokenScorer):
    """Its members' states lie side by side. With no members, every gain is 0."""

    def __init__(self, members: Iterable[TokenScorer] = ()) -> None:
        self._members = list(members)
        edges = np.cumsum([0, *(each.start().shape[1] for each in self._members)]).tolist()
        self._columns = [slice(*span) for span in itertools.pairwise(edges)]

    def start(self) -> Ints:
        return np.hstack([np.empty((1, 0), np.int64), *(each.start() for each in self._members)])

    def advance(self, states: Ints, tokens: Ints) -> tuple[Floats, Ints]:
        gains, after = np.zeros(tokens.shape), np.empty((*tokens.shape, states.shape[1]), np.int64)
        for member, columns in zip(self._members, self._columns, strict=True):
            own, after[..., columns] = member.advance(states[:, columns], tokens)
            gains += own
        return gains, after

    def finish(self, states: Ints) -> Floats:
        pairs = zip(self._members, self._columns, strict=True)
        return sum((each.finish(states[:, own]) for each, own in pairs), np.zeros(len(states)))


class Spellings(NamedTuple):
    """What each token spells: token `i` has the UTF-8 of `text` from `first[i]` to `first[i + 1]`.

    A token that begins a word has a space in front. A blank or a timestamp spells nothing.
    """

    first: Ints
    text: Bytes
    folding: Ints  # each code point's symbol, which is negative in a script without spaces
    most_symbols: int  # that one token can give

    @classmethod
    def of(cls, texts: Sequence[bytes]) -> "Spellings":
        """From each token's bytes, which may begin or end inside a character."""
        return cls._of(b"".join(texts), map(len, texts))

    @classmethod
    def of_words(cls, words: Iterable[str]) -> "Spellings":
        """From whole words or phrases."""
        words = list(words)
        if (joined := "".join(words)).isascii():
            return cls._of(joined.encode(), map(len, words))
        return cls.of(
            [x.encode() if x.isascii() else as_typed(x).encode(errors="replace") for x in words]
        )

    @classmethod
    def of_lines(cls, text: bytes) -> "Spellings":
        """As `of_words`, from a word on each line. It makes strings only of those beyond ASCII."""
        codes = np.frombuffer(text + b"\n", np.uint8)
        starts = np.append(0, np.flatnonzero(codes == ord("\n")) + 1)
        lines = np.unique(np.searchsorted(starts, np.flatnonzero(codes >= 0x80), "right"))
        spans = zip(starts[lines - 1].tolist(), (starts[lines] - 1).tolist(), strict=True)
        words = [text[start:end].decode(errors="replace") for start, end in spans]
        if any(as_typed(word) != word for word in words):
            return cls.of_words(text.decode(errors="replace").split("\n"))
        joined, most = np.frombuffer(text.replace(b"\n", b""), np.uint8), int(np.diff(starts).max())
        return cls(starts - np.arange(len(starts)), joined, _folding(), most + 3)

    @classmethod
    def joined(cls, parts: Sequence["Spellings"]) -> "Spellings":
        """The tokens of each part in turn."""
        first = np.concatenate([[0], *(np.diff(part.first) for part in parts)]).cumsum()
        text = np.frombuffer(b"".join(part.text.data for part in parts), np.uint8)
        return cls(first, text, _folding(), max(part.most_symbols for part in parts))

    @classmethod
    def _of(cls, text: bytes, sizes: Iterable[int]) -> "Spellings":
        lengths = np.fromiter(itertools.chain([0], sizes), np.int64)
        most = int(lengths.max()) + 3
        return cls(lengths.cumsum(), np.frombuffer(text, np.uint8), _folding(), most)

    def room(self) -> Ints:
        """An array that holds the symbols of any one token."""
        return np.empty(self.most_symbols, np.int64)

    def checked(self, states: Ints, tokens: Ints) -> tuple[Ints, Ints]:
        """The arguments of `advance` as compiled loops need them, since those check no bounds."""
        if tokens.ndim != 2 or len(tokens) != len(states):
            raise ValueError(f"expected tokens for {len(states)} beams, not {tokens.shape}")
        if tokens.size and not 0 <= tokens.min() <= tokens.max() < len(self.first) - 1:
            raise ValueError(f"expected tokens from 0 to {len(self.first) - 2}")
        return np.array(states, np.int64, order="C"), np.array(tokens, np.int64, order="C")


@cache
def _folding() -> Ints:
    codes = np.arange(_CODE_POINTS, dtype="<u4")
    codes[0xD800:0xE000] = BREAK  # surrogates, which no text holds
    text = codes.tobytes().decode("utf-32-le")
    folding = np.frombuffer(lower_case(text).replace("ς", "σ").encode("utf-32-le"), "<i4").copy()
    for run in unspaced_runs(text):
        folding[run] *= -1
    for pattern, symbol in ((_NO_LETTERS, BREAK), (_INVISIBLE, _SKIPPED)):
        for match in pattern.finditer(text):
            folding[match.start() : match.end()] = symbol
    folding[list(map(ord, "'\u2018\u2019\u02bc"))] = APOSTROPHE
    return folding


@inlined
def spell(spellings: Spellings, token: int, pending: int, symbols: Ints) -> tuple[int, int]:
    """Writes a token's symbols. Returns how many, and the new `pending`.

    `pending` holds the bits so far of an unfinished character, times 4, plus the bytes it lacks.
    """
    count = 0
    for place in range(spellings.first[token], spellings.first[token + 1]):
        code: Any = np.int64(spellings.text[place])
        if code >= 0xC0:
            lacking = 1 + (code >= 0xE0) + (code >= 0xF0)
            pending = (code & 0x3F >> lacking) << 2 | lacking
            continue
        if code >= 0x80:
            code, lacking = pending >> 2 << 6 | code & 0x3F, (pending & 3) - 1
            if lacking:
                pending = code << 2 | lacking if lacking > 0 else 0
                continue
        pending, symbol = 0, spellings.folding[code] if code < _CODE_POINTS else BREAK
        if symbol < 0:
            symbols[count], symbols[count + 1], symbols[count + 2] = BREAK, -symbol, BREAK
            count += 3
        elif symbol != _SKIPPED:
            symbols[count] = symbol
            count += 1
    return count, pending


def hash_table(entries: int) -> Records:
    """Slots of a `key`, an `index` and a `score`, with open addressing. An empty one has key 0."""
    return np.zeros(2 << entries.bit_length(), _SLOT)


@inlined
def hashed(key: int, value: int) -> int:
    """A key for the pair, which is never 0. If one of them is a hash already, it goes first."""
    # In unsigned numbers, since the compiler assumes that signed ones do not overflow.
    mixed = np.uint64(key) * _HASH_FACTOR + np.uint64(value)
    return int(np.int64((mixed ^ mixed >> np.uint64(32)) * _HASH_FACTOR)) | 1


@inlined
def home(table: Records, key: int) -> int:
    """The first slot that the key may be in."""
    return key >> 32 & len(table) - 1


@inlined
def find(table: Records, key: int) -> int:
    """The key's slot, or the empty one where it belongs."""
    slot = home(table, key)
    while table[slot]["key"] != key and table[slot]["key"] != 0:
        slot = slot + 1 & len(table) - 1
    return slot
