"""Writing a model in KenLM's probing layout, which `kenlm` maps without parsing."""

import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rescore.arrays import Bytes, Floats, Hashes
from rescore.lm.ngram.header import CHECKSUM, binary_header, binary_stamp, table_slots
from rescore.lm.ngram.tables import NgramTables, longer_keys
from rescore.lm.text_form import TextForm
from rescore.train.ngram.kneser_ney import BackoffModel
from rescore.writing import write_bytes

Order = tuple[Hashes, list[NDArray[Any]]]  # the n-grams' keys, and their columns of weights

_MURMUR_FACTOR = 0xC6A4A7935BD1E995
_64_BITS = (1 << 64) - 1


def write_probing(model: BackoffModel, path: Path) -> None:
    def orders() -> Iterator[Order]:
        keys = np.arange(len(model.words), dtype=np.uint64)
        for n, order in enumerate(model.orders):
            keys = longer_keys(keys[order.suffix], order.first) if n else keys
            yield keys, _weights(model, n)

    spellings = [word.encode() for word in model.words]
    _write(path, model.counts, _body(spellings, model.form, orders()))


def write_tables(tables: NgramTables, path: Path) -> list[int]:
    """Returns the number of n-grams of each order."""
    lengths = range(1, tables.order + 1)
    counts = [len(tables.entries(length)[0]) for length in lengths]
    orders = ((keys, list(weights.T)) for keys, weights in map(tables.entries, lengths))
    _write(path, counts, _body(tables.spellings, tables.form, orders))
    return counts


def _write(path: Path, counts: Sequence[int], body: Iterable[bytes | memoryview]) -> None:
    with write_bytes(path) as file:
        header = binary_header(counts)
        file.write(header + CHECKSUM.pack(0))
        checksum = zlib.crc32(header)
        for part in body:
            file.write(part)
            checksum = zlib.crc32(part, checksum)
            del part  # before the next table is made
        file.seek(len(header))
        file.write(CHECKSUM.pack(checksum))


def _body(
    spellings: list[bytes], form: TextForm, orders: Iterator[Order]
) -> Iterator[bytes | memoryview]:
    yield struct.pack("<II", 0, len(spellings))
    # <unk> is word 0, which is what a failed look-up gives, so the table leaves it out.
    hashes = np.array([_murmur64(word) for word in spellings[1:]], np.uint64)
    ids = np.arange(1, len(spellings), dtype="<u4")
    yield _hash_table(hashes, [ids], table_slots(len(spellings))).data
    yield np.stack(next(orders)[1], 1).tobytes()
    yield binary_stamp(form)
    for keys, columns in orders:
        yield _hash_table(keys, columns, table_slots(len(keys))).data
    yield b"\0".join(spellings) + b"\0"


def _weights(model: BackoffModel, n: int) -> list[Floats]:
    """log10 probabilities and back-offs. Their sign bits tell KenLM which n-grams extend."""
    order = model.orders[n]
    logp = -np.abs(np.log10(order.probability))
    if n + 1 == len(model.orders):
        return [logp]
    is_suffix = np.zeros(len(logp), bool)
    is_suffix[model.orders[n + 1].suffix] = True
    backoff = np.where(order.is_context, np.log10(order.backoff), np.float32(-0.0))
    return [np.where(is_suffix, -logp, logp), backoff]


def _hash_table(keys: Hashes, columns: list[NDArray[Any]], slots: int) -> Bytes:
    """Linear probing without a loop: in order of home slot, each key takes the first free one."""
    rank = np.arange(len(keys))
    # Sorting home and rank packed in one integer is several times as fast as an argsort.
    packed = keys % np.uint64(slots)
    packed <<= np.uint64(32)
    packed |= rank.view(np.uint64)
    packed.sort()
    order = packed.astype(np.uint32)
    packed >>= np.uint64(32)
    slot = np.maximum.accumulate(packed.view(np.int64) - rank) + rank
    del packed, rank
    if wrapped := len(slot) - int(np.searchsorted(slot, slots)):
        free = np.ones(slots, bool)
        free[slot[:-wrapped]] = False
        slot[-wrapped:] = np.flatnonzero(free)[:wrapped]

    fields = [keys, *columns]
    table = np.zeros(
        slots, [(f"f{n}", field.dtype.newbyteorder("<")) for n, field in enumerate(fields)]
    )
    for n, field in enumerate(fields):
        table[f"f{n}"][slot] = field[order]
    return table.view(np.uint8)


def _murmur64(data: bytes) -> int:
    """MurmurHash64A with seed 0."""
    whole = len(data) - len(data) % 8
    state = len(data) * _MURMUR_FACTOR & _64_BITS
    for (block,) in struct.iter_unpack("<Q", data[:whole]):
        mixed = block * _MURMUR_FACTOR & _64_BITS
        state = (state ^ (mixed ^ mixed >> 47) * _MURMUR_FACTOR) * _MURMUR_FACTOR & _64_BITS
    if tail := data[whole:]:
        state = (state ^ int.from_bytes(tail, "little")) * _MURMUR_FACTOR & _64_BITS
    state = (state ^ state >> 47) * _MURMUR_FACTOR & _64_BITS
    return state ^ state >> 47
