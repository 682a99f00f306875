"""Writing a model in KenLM's probing layout, which `kenlm` maps without parsing."""

import itertools
import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from zlib_ng import zlib_ng

from rescore.lm.model_file import TextForm
from rescore.lm.ngram.header import CHECKSUM, binary_header, binary_stamp, table_slots
from rescore.lm.ngram.tables import Cells, NgramTables, longer_keys, slot_cells
from rescore.train.ngram.kneser_ney import BackoffModel, Ngrams
from rescore.train.ngram.workspace import Buckets, Workspace
from rescore.utils.arrays import Hashes, Ints
from rescore.utils.writing import write_bytes

_Entries = tuple[Hashes, Cells]  # some n-grams' keys, and a row of weights for each

_MURMUR_FACTOR = 0xC6A4A7935BD1E995
_64_BITS = (1 << 64) - 1


def write_probing(model: BackoffModel, path: Path) -> None:
    """Writes an estimated model as a `.bin`."""

    def entries(ngrams: Ngrams) -> _Entries:
        keys = ngrams.words[:, -1].astype(np.uint64)
        for words in ngrams.words.T[-2::-1]:
            keys = longer_keys(keys, words.view(np.int32))
        return keys, _weights(ngrams, is_longest=ngrams.words.shape[1] == len(model.counts))

    orders = (model.workspace.map(entries, blocks) for blocks in model.orders())
    spellings = [word.encode() for word in model.words]
    _write(path, model.counts, _body(spellings, model.form, model.counts, orders, model.workspace))


def write_tables(tables: NgramTables, path: Path) -> list[int]:
    """Writes loaded tables as a `.bin`, and returns the number of n-grams of each order."""
    lengths = range(1, tables.order + 1)
    counts = [len(tables.entries(length)[0]) for length in lengths]
    workspace = Workspace(max(counts))

    def blocks(keys: Hashes, weights: Cells) -> Iterator[_Entries]:
        for start in range(0, len(keys), size := workspace.block):
            yield keys[start : start + size], weights[start : start + size]

    orders = (blocks(*tables.entries(length)) for length in lengths)
    _write(path, counts, _body(tables.spellings, tables.form, counts, orders, workspace))
    return counts


def _write(path: Path, counts: Sequence[int], body: Iterable[bytes | memoryview]) -> None:
    with write_bytes(path) as file:
        header = binary_header(counts)
        file.write(header + CHECKSUM.pack(0))
        checksum = zlib_ng.crc32(header)
        for part in body:
            file.write(part)
            checksum = zlib_ng.crc32(part, checksum)
        file.seek(len(header))
        file.write(CHECKSUM.pack(checksum))


def _body(
    spellings: list[bytes],
    form: TextForm,
    counts: list[int],
    orders: Iterator[Iterator[_Entries]],
    workspace: Workspace,
) -> Iterator[bytes | memoryview]:
    yield struct.pack("<II", 0, len(spellings))
    # <unk> is word 0, which is what a failed look-up gives, so the table leaves it out.
    hashes = np.array([_murmur64(word) for word in spellings[1:]], np.uint64)
    ids = np.arange(1, len(spellings), dtype=np.uint32)[:, None]
    yield from _hash_table([(hashes, ids)], table_slots(len(spellings)), 3, workspace)
    yield from (weights.tobytes() for _, weights in next(orders))
    yield binary_stamp(form)
    for length, blocks in enumerate(orders, 2):
        slots, width = table_slots(counts[length - 1]), slot_cells(length, len(counts))
        yield from _hash_table(blocks, slots, width, workspace)
    yield b"\0".join(spellings) + b"\0"


def _weights(ngrams: Ngrams, *, is_longest: bool) -> Cells:
    """log10 probabilities and back-offs. Their sign bits tell KenLM which n-grams extend."""
    logp = -np.abs(np.log10(ngrams.probability))
    if is_longest:
        return logp.view(np.uint32)[:, None]
    backoff = np.where(ngrams.is_context, np.log10(ngrams.backoff), np.float32(-0.0))
    return np.stack([np.where(ngrams.is_suffix, -logp, logp), backoff], 1).view(np.uint32)


def _hash_table(
    blocks: Iterable[_Entries], slots: int, width: int, workspace: Workspace
) -> Iterator[memoryview]:
    """Linear probing without a loop: in order of home slot, each key takes the first free one.

    The table is made a range of slots at a time, and keys that run past one go on to the next.
    """

    def with_homes(entries: _Entries) -> Cells:
        keys, weights = entries
        rows = np.empty((len(keys), 1 + width), np.uint32)
        rows[:, 0], rows[:, 3:] = keys % np.uint64(slots), weights
        rows[:, 1], rows[:, 2] = keys, keys >> np.uint64(32)
        return rows

    def by_home(bucket: int) -> tuple[Cells, Ints]:
        """Its entries, and their slots if none came from the range before."""
        rows = buckets.rows(bucket)
        # Sorting home and rank packed in one integer is several times as fast as an argsort.
        rank = np.arange(len(rows))
        packed = np.sort((rows[:, 0] - np.int64(buckets.ranges[bucket].start)) << 32 | rank)
        slot = np.maximum.accumulate((packed >> 32) - rank) + rank
        return rows[:, 1:].take(packed & 0xFFFFFFFF, 0), slot

    nothing = np.empty(0, np.uint64), np.empty((0, width - 2), np.uint32)
    buckets = Buckets(workspace, with_homes, itertools.chain([nothing], blocks), slots)
    # A range has far more free slots than keys run into it, so those never reach its end.
    cells, slot = by_home(len(buckets.ranges) - 1)
    wrapped, carried = cells[slot >= len(buckets.ranges[-1])], cells[:0]
    overflow, ordered = len(wrapped), workspace.map(by_home, range(len(buckets.ranges)))
    for places, (cells, slot) in zip(buckets.ranges, ordered, strict=True):
        cells = np.concatenate([carried, cells, np.zeros((1, width), np.uint32)])
        slot = np.maximum(np.append(np.arange(len(carried)), slot), np.arange(len(cells) - 1))
        inside = np.searchsorted(slot, len(places))
        entry = np.full(len(places), -1)
        entry[slot[:inside]] = np.arange(inside)
        table, carried = cells.take(entry, 0), cells[inside:-1]
        if len(wrapped):
            free = np.flatnonzero(entry < 0)[: len(wrapped)]
            table[free], wrapped = wrapped[: len(free)], wrapped[len(free) :]
        yield table.data
    assert len(carried) == overflow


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
