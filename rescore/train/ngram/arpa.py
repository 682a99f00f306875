"""Writing a model as ARPA text."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rescore.arrays import Bytes, Floats, Ints
from rescore.lm.ngram.arpa_header import arpa_comment
from rescore.train.ngram.kneser_ney import BackoffModel
from rescore.writing import write_bytes

_BLOCK = 1 << 15
_DECIMALS = 7


def write_arpa(model: BackoffModel, path: Path) -> None:
    with write_bytes(path) as file:
        sizes = (f"ngram {n}={len(order.first)}\n" for n, order in enumerate(model.orders, 1))
        file.write(f"{arpa_comment(model.form)}\\data\\\n{''.join(sizes)}".encode())
        spellings = _Spellings(model.words)
        for n in range(len(model.orders)):
            file.write(f"\n\\{n + 1}-grams:\n".encode())
            for block in _entries(model, n, spellings):
                file.write(block)
        file.write(b"\n\\end\\\n")


class _Spellings:
    """NumPy puts lines together from byte ranges: Python's formatting is too slow for them."""

    def __init__(self, words: list[str]) -> None:
        encoded = [f"{word} ".encode(errors="surrogateescape") for word in words]
        self._letters = np.frombuffer(b"".join(encoded), np.uint8)
        self._lengths = np.array([len(word) for word in encoded], np.int32)
        self._starts = np.cumsum(self._lengths, dtype=np.int32) - self._lengths

    def lines(self, probability: Floats, words: list[Ints], backoff: Floats | None) -> bytes:
        before = _log_digits(probability.clip(max=1), "\t")
        after = _log_digits(backoff, "\n") if backoff is not None else before[:0]
        pool = np.concatenate([self._letters, before.ravel(), after.ravel()])
        count, width = before.shape
        numbers = len(self._letters) + width * np.arange(count, dtype=np.int32)
        widths = np.full(count, width, np.int32)
        pieces = [(numbers, widths), *((self._starts[word], self._lengths[word]) for word in words)]
        if backoff is not None:
            pieces.append((numbers + before.size, widths))

        starts, lengths = (np.stack(column, 1).ravel() for column in zip(*pieces, strict=True))
        ends = np.cumsum(lengths, dtype=np.int32)
        text = pool[
            np.repeat(starts - ends + lengths, lengths) + np.arange(ends[-1], dtype=np.int32)
        ]
        last_spaces = ends[len(words) :: len(pieces)] - 1
        text[last_spaces] = ord("\n" if backoff is None else "\t")
        return bytes(text[text != 0])


def _entries(model: BackoffModel, n: int, spellings: _Spellings) -> Iterator[bytes]:
    order = model.orders[n]
    for start in range(0, len(order.first), _BLOCK):
        block = slice(start, start + _BLOCK)
        words, rows = [order.first[block]], order.suffix[block]
        for shorter in reversed(model.orders[:n]):
            words.append(shorter.first[rows])
            rows = shorter.suffix[rows]
        backoff = order.backoff[block] if n + 1 < len(model.orders) else None
        yield spellings.lines(order.probability[block], words, backoff)


def _log_digits(values: Floats, ending: str) -> Bytes:
    """Each value's log10 as a row of characters, in which a zero byte stands for none."""
    log10 = np.log10(values, dtype=np.float64)
    scaled = np.rint(np.abs(log10) * 10**_DECIMALS).astype(np.uint32)
    rows = np.tile(
        np.frombuffer(f"-000.{'0' * _DECIMALS}{ending}".encode(), np.uint8), (len(scaled), 1)
    )
    is_zero = scaled == 0
    rows[is_zero | (log10 > 0), 0] = 0
    leading = [(column, scaled < 10 ** (_DECIMALS + 3 - column)) for column in (1, 2)]
    for column in (*range(_DECIMALS + 4, 4, -1), 3, 2, 1):
        scaled, digit = np.divmod(scaled, np.uint32(10))
        rows[:, column] += digit.astype(np.uint8)
    for column, is_blank in leading:
        rows[is_blank, column] = 0
    rows[is_zero, 4:-1] = 0
    return rows
