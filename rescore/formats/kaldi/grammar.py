"""Kaldi's `G.fst` and `G.carpa`, as arrays."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from rescore.formats.kaldi.openfst import (
    ArchiveError,
    Buffer,
    FstHeader,
    read_header,
    read_vector_body,
)
from rescore.utils.arrays import Floats, Ints
from rescore.utils.errors import InputError
from rescore.utils.reading import MAX_DOCUMENT_LENGTH, open_bytes

CONST_ARPA_MAGIC = b"\0B<ConstArpaLm> "
_MOST_ARCS = MAX_DOCUMENT_LENGTH // 16
_MOST_ORDERS = 16


@dataclass(frozen=True)
class Acceptor:
    """An FST projected on its output labels.

    `final` is `[states]`, and `first_arc` is `[states + 1]`. It indexes `label`, `cost` and
    `target`, which are `[arcs]`.
    """

    start: int
    final: Floats
    first_arc: Ints
    label: Ints
    cost: Floats
    target: Ints
    backoff_input: int  # what the back-off arcs read, which is #0's id; or 0


def read_acceptor(path: Path) -> Acceptor:
    """Reads a binary `G.fst` of standard arcs, in a vector or const FST."""
    with open_bytes(path) as file:
        buffer = Buffer(file)
        try:
            header = read_header(buffer, _MOST_ARCS)
            if (
                header.arc_type != "standard"
                or header.container not in ("vector", "const")
                or header.is_aligned
            ):
                raise ArchiveError(
                    "expected standard arcs in a vector or const FST; "
                    "`fstconvert --fst_type=vector` makes one"
                )
            final, counts, arcs = (_vector if header.container == "vector" else _const)(
                buffer, header
            )
        except ArchiveError as error:
            raise InputError(str(error), path) from error
    label, target, cost = (
        arcs[:, 1].astype(np.int64),
        arcs[:, 3].astype(np.int64),
        arcs.view("<f4")[:, 2],
    )
    is_whole = header.start >= 0 and (counts >= 0).all() and counts.sum() == len(arcs)
    if (
        not is_whole
        or not (final > -np.inf).all()
        or ((target < 0) | (target >= header.states) | (label < 0) | ~(cost > -np.inf)).any()
    ):
        raise InputError("the FST is empty or damaged", path)
    first_arc = np.concatenate([[0], np.cumsum(counts)])
    final, cost = final.astype(np.float64), cost.astype(np.float64)
    backoff_input = int(arcs[label == 0, 0].max(initial=0))
    return Acceptor(header.start, final, first_arc, label, cost, target, backoff_input)


def _vector(buffer: Buffer, header: FstHeader) -> tuple[Floats, Ints, Ints]:
    """Each state's final cost and number of arcs; and rows of input, output, cost and target."""
    body = read_vector_body(buffer, header.states, 1, False, _MOST_ARCS)
    states, arcs = body.weight[body.is_final], body.weight[~body.is_final]
    return (
        body.cells.view("<f4")[states],
        body.cells[states + 1],
        body.cells[arcs[:, None] + np.arange(-2, 2)],
    )


def _const(buffer: Buffer, header: FstHeader) -> tuple[Floats, Ints, Ints]:
    if not 0 <= header.arcs <= _MOST_ARCS:
        raise ArchiveError(f"it declares {header.arcs:,} arcs")
    states = np.frombuffer(buffer.take(20 * header.states), "<i4").reshape(-1, 5)
    arcs = np.frombuffer(buffer.take(16 * header.arcs), "<i4").reshape(-1, 4)
    return states.view("<f4")[:, 0], states[:, 2], arcs


@dataclass(frozen=True)
class ConstArpa:
    """A trie. A node in `cells` is a log-probability, a back-off, a count, and sorted children.

    A child is a word and a link: if even, the float log-probability of a leaf; if odd, twice the
    distance to its node plus one, or that for minus its place in `overflow`.
    """

    sentence_start: int
    sentence_end: int
    unknown: int  # -1 if there is none
    order: int
    cells: Ints
    unigrams: Ints  # each word's node, or -1
    overflow: Ints


def read_const_arpa(path: Path) -> ConstArpa:
    """Maps a `G.carpa` into memory, since it can be far larger than what a run touches."""
    try:
        with path.open("rb") as file:
            _expect(file, CONST_ARPA_MAGIC + b"<LmInfo> ")
            start, end, unknown, order = (_integer(file) for _ in range(4))
            _expect(file, b"</LmInfo> <LmStates> ")
            cells = _array(file, path, "<i4")
            _expect(file, b"</LmStates> <LmUnigram> ")
            unigrams = _array(file, path, "<i8") - 1
            _expect(file, b"</LmUnigram> <LmOverflow> ")
            overflow = _array(file, path, "<i8") - 1
            _expect(file, b"</LmOverflow> </ConstArpaLm>")
        if not (
            0 < order <= _MOST_ORDERS
            and min(start, end, unknown + 1) >= 0
            and max(start, end, unknown) < len(unigrams)
        ):
            raise ValueError
    except (ValueError, OverflowError, IndexError, struct.error) as error:
        raise InputError("the G.carpa is truncated or damaged", path) from error
    return ConstArpa(start, end, unknown, order, cells, unigrams, overflow)


def _expect(file: BinaryIO, text: bytes) -> None:
    if file.read(len(text)) != text:
        raise ValueError


def _integer(file: BinaryIO) -> int:
    return int.from_bytes(file.read(file.read(1)[0]), "little", signed=True)


def _array(file: BinaryIO, path: Path, dtype: str) -> Ints:
    if not 0 <= (size := _integer(file)) <= path.stat().st_size:
        raise ValueError
    values = (
        np.asarray(np.memmap(path, dtype, "r", file.tell(), (size,)))
        if size
        else np.empty(0, dtype)
    )
    file.seek(values.nbytes, 1)
    return values
