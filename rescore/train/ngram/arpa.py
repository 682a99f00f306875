"""Writing a model as ARPA text."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rescore.lm.model_file import TextForm
from rescore.lm.ngram.arpa import arpa_comment
from rescore.lm.ngram.tables import Cells
from rescore.train.ngram.kneser_ney import BackoffModel, Ngrams
from rescore.train.ngram.workspace import Workspace
from rescore.utils.arrays import Bytes, Floats, Hashes, Ints
from rescore.utils.compiled import compiled_for_threads, inlined
from rescore.utils.writing import write_bytes

# It gives some n-grams' words, log10 probabilities and, if asked, log10 back-offs.
Part = Callable[[bool], tuple[Cells, Floats, Floats]]

_LINES_TOGETHER = 1 << 15
_SCALE = 10**7  # seven decimals
_WHOLES = 1000  # no log10 of a float is as large
_LONGEST_NUMBER = 16
_TAB, _NEWLINE = b"\t\n"


def write_arpa(model: BackoffModel, path: Path) -> None:
    """Writes an estimated model, with seven decimals. It is compressed if its name says so."""

    def parts(blocks: Iterable[Ngrams]) -> Iterator[Part]:
        for ngrams in blocks:
            for start in range(0, len(ngrams.words), _LINES_TOGETHER):
                yield partial(_in_log10, ngrams, slice(start, start + _LINES_TOGETHER))

    orders = map(parts, model.orders())
    write_sections(path, model.words, model.form, model.counts, orders, model.workspace)


def write_sections(
    path: Path,
    words: list[str],
    form: TextForm,
    counts: list[int],
    orders: Iterable[Iterable[Part]],
    workspace: Workspace,
) -> None:
    """Writes an ARPA file from each order's parts, which the workspace's threads call."""
    with write_bytes(path) as file:
        sizes = (f"ngram {n}={count}\n" for n, count in enumerate(counts, 1))
        file.write(f"{arpa_comment(form)}\\data\\\n{''.join(sizes)}".encode())
        spellings = _Spellings(words)
        for n, parts in enumerate(orders, 1):
            file.write(f"\n\\{n}-grams:\n".encode())
            lines = partial(spellings.lines, has_backoff=n < len(counts))
            file.writelines(workspace.map(lines, parts))
        file.write(b"\n\\end\\\n")


def _in_log10(ngrams: Ngrams, rows: slice, has_backoff: bool) -> tuple[Cells, Floats, Floats]:
    weights = (
        ngrams.probability[rows].clip(max=1),
        ngrams.backoff[rows if has_backoff else slice(0)],
    )
    log10, backoff = (np.log10(each, dtype=np.float64) for each in weights)
    return ngrams.words[rows], log10, backoff


class _Spellings:
    """Of the numbers' whole parts, with and without a sign, and then of the words."""

    def __init__(self, words: list[str]) -> None:
        encoded = [f"{sign}{whole}".encode() for whole in range(_WHOLES) for sign in ("", "-")]
        encoded += (f"{word} ".encode(errors="surrogateescape") for word in words)
        self._letters = _at_each_byte(bytearray(b"".join(encoded) + bytes(_LONGEST_NUMBER)))
        self._starts = np.cumsum([0, *map(len, encoded)]).astype(np.uint64)
        # A number's point and decimals are eight bytes, each half of which is looked up.
        halves = [b".%03d\0\0\0\0" % n for n in range(1000)]
        halves += (b"\0\0\0\0%04d" % n for n in range(10_000))
        self._decimals = np.frombuffer(bytearray(b"".join(halves)), np.uint64)

    def lines(self, part: Part, *, has_backoff: bool) -> memoryview:
        words, *weights = part(has_backoff)
        logp, backoff = map(_scaled, weights)
        text = np.empty(_most_bytes(words, self._starts), np.uint8)
        tables = self._letters, self._starts, self._decimals
        return text[: _format(logp, words, backoff, *tables, _at_each_byte(text), text)].data


def _at_each_byte(buffer: bytearray | Bytes) -> Hashes:
    """The eight bytes from each on. Copying those at once is far quicker than a loop of letters."""
    return np.ndarray(len(buffer) - 7, np.uint64, buffer, strides=(1,))


def _scaled(log10: Floats) -> Ints:
    scaled: Ints = np.rint(np.multiply(log10, _SCALE, dtype=np.float64)).astype(np.int64)
    return scaled.clip(1 - _WHOLES * _SCALE, _WHOLES * _SCALE - 1)


@compiled_for_threads
def _most_bytes(words: Cells, starts: Hashes) -> int:
    size: Any = 2 * _LONGEST_NUMBER * (len(words) + 1)
    for row in range(len(words)):
        for column in range(words.shape[1]):
            entry = words[row, column] + 2 * _WHOLES
            size += np.int64(starts[entry + 1] - starts[entry])
    return int(size)


@compiled_for_threads
def _format(
    logp: Ints,
    words: Cells,
    backoff: Ints,
    letters: Hashes,
    starts: Hashes,
    decimals: Hashes,
    wide: Hashes,
    text: Bytes,
) -> int:
    """Returns the length of the lines. `wide` is `text`, eight bytes at a time."""
    at, one = np.uint64(0), np.uint64(1)
    for row in range(len(words)):
        at = _number(logp[row], letters, starts, decimals, wide, at)
        text[at] = _TAB
        at += one
        for column in range(words.shape[1]):
            at = _spelled(words[row, column] + 2 * _WHOLES, letters, starts, wide, at)
        if len(backoff):
            text[at - one] = _TAB
            at = _number(backoff[row], letters, starts, decimals, wide, at) + one
        text[at - one] = _NEWLINE
    return int(np.int64(at))


@inlined
def _number(
    scaled: int, letters: Hashes, starts: Hashes, decimals: Hashes, wide: Hashes, at: Any
) -> Any:
    size = np.uint64(abs(scaled))
    whole, part = size // np.uint64(_SCALE), size % np.uint64(_SCALE)
    at = _spelled(2 * int(np.int64(whole)) + (scaled < 0), letters, starts, wide, at)
    high, low = part // np.uint64(10_000), part % np.uint64(10_000)
    wide[at] = decimals[high] | decimals[low + np.uint64(1000)]
    return at + np.uint64(8 * (scaled != 0))


@inlined
def _spelled(entry: int, letters: Hashes, starts: Hashes, wide: Hashes, at: Any) -> Any:
    """It may write past the entry's end, where the next one then goes."""
    start, eight = starts[np.uint64(entry)], np.uint64(8)
    length, done = starts[np.uint64(entry + 1)] - start, eight + eight
    wide[at], wide[at + eight] = letters[start], letters[start + eight]
    while done < length:
        wide[at + done] = letters[start + done]
        done += eight
    return at + length
