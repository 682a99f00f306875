"""Writing a model in KenLM's probing layout, which `kenlm` maps without parsing."""

import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rescore.arrays import Bytes, Floats, Hashes
from rescore.lm.ngram.header import (
    KEY_FACTOR,
    WORD_FACTOR,
    binary_header,
    binary_stamp,
    table_slots,
)
from rescore.train.ngram.kneser_ney import BackoffModel
from rescore.writing import write_bytes

_MURMUR_FACTOR = 0xC6A4A7935BD1E995
_64_BITS = (1 << 64) - 1


def write_probing(model: BackoffModel, path: Path) -> None:
    spellings = [word.encode() for word in model.words]
    with write_bytes(path) as file:
        file.write(binary_header([len(order.first) for order in model.orders]))
        file.write(struct.pack("<II", 0, len(spellings)))
        # <unk> is word 0, which is what a failed look-up gives, so the table leaves it out.
        hashes = np.array([_murmur64(word) for word in spellings[1:]], np.uint64)
        ids = np.arange(1, len(spellings), dtype="<u4")
        file.write(_hash_table(hashes, [ids], table_slots(len(spellings))).data)

        file.write(np.stack(_weights(model, 0), 1).astype("<f4").data)
        file.write(binary_stamp(model.form))
        keys = np.arange(len(spellings), dtype=np.uint64)
        for n, order in enumerate(model.orders[1:], 1):
            keys = keys[order.suffix] * KEY_FACTOR
            keys ^= (order.first + 1).astype(np.uint64) * WORD_FACTOR
            file.write(_hash_table(keys, _weights(model, n), table_slots(len(keys))).data)
        file.write(b"\0".join(spellings) + b"\0")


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
