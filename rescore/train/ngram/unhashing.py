"""Listing the n-grams of hash tables, which hold a key for each and not its words.

A bigram's key and either of its words give the other word. A longer n-gram is a context and a
suffix that overlap in all but one word each, so every such pair from the order below is tried.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rescore.lm.ngram.header import DAMAGED, table_slots
from rescore.lm.ngram.tables import (
    KEY_FACTOR,
    LARGEST_WEIGHT,
    NONE,
    SIGN,
    WORD_FACTOR,
    Cells,
    NgramTables,
    find,
    insert_all,
    longer_keys,
)
from rescore.train.ngram.kneser_ney import BackoffModel, Ngrams
from rescore.train.ngram.workspace import Workspace
from rescore.utils.arrays import Hashes, Ints
from rescore.utils.compiled import compiled
from rescore.utils.errors import InputError

_KEY_INVERSE, _WORD_INVERSE = (np.uint64(pow(int(x), -1, 2**64)) for x in (KEY_FACTOR, WORD_FACTOR))
_KEYS_PER_GROUP = 1 << 17
_PAIRS_PER_SWEEP = 32  # a context costs about as much in each group as this many pairs


@dataclass(frozen=True)
class _Order:
    """`context` and `suffix` are rows of the order below. Rows are sorted by their words."""

    keys: Hashes
    weights: Cells
    first: Ints
    context: Ints
    suffix: Ints

    def checked(self, path: Path) -> "_Order":
        if not (np.abs(self.weights.view("<f4")) <= LARGEST_WEIGHT).all():
            raise InputError(DAMAGED, path)
        return self


def list_ngrams(tables: NgramTables, path: Path) -> BackoffModel:
    """Recovers the words of every n-gram in the tables. `path` names them if they are damaged."""
    words = [word.decode(errors="surrogateescape") for word in tables.spellings]
    empty = np.zeros(len(words), np.int32)
    keys, weights = tables.entries(1)
    below = _Order(keys, weights, np.arange(len(words), dtype=np.int32), empty, empty)
    orders = [below.checked(path)]
    for length in range(2, tables.order + 1):
        keys, weights = tables.entries(length)
        context, suffix = (_bigram_parts if length == 2 else _overlapping_parts)(keys, below)
        if (context < 0).any():
            raise InputError(DAMAGED, path)
        rows = np.argsort(context.astype(np.int64) << 32 | suffix)
        context, suffix = context[rows], suffix[rows]
        below = _Order(keys[rows], weights[rows], below.first[context], context, suffix)
        orders.append(below.checked(path))
    counts = [len(order.first) for order in orders]
    workspace = Workspace(max(counts))

    def blocks() -> Iterator[Iterator[Ngrams]]:
        return (_blocks(orders[:n], workspace.block) for n in range(1, len(orders) + 1))

    return BackoffModel(words, counts, tables.form, blocks, workspace)


def _blocks(orders: list[_Order], size: int) -> Iterator[Ngrams]:
    """Of the last of these orders."""
    for start in range(0, len(orders[-1].first), size):
        weights = orders[-1].weights[start : start + size]
        rows, words = start + np.arange(len(weights)), []
        for order in reversed(orders):
            words.append(order.first[rows].astype(np.uint32))
            rows = order.suffix[rows]
        log10 = weights.view("<f4").astype(np.float64)
        backoff = 10 ** log10[:, 1:].sum(1)  # the highest order has none
        is_context, is_suffix = (weights[:, 1:] != SIGN).any(1), weights[:, 0] < SIGN
        yield Ngrams(np.stack(words, 1), 10 ** -np.abs(log10[:, 0]), backoff, is_context, is_suffix)


def _bigram_parts(keys: Hashes, unigrams: _Order) -> Ints:
    """Nearly every bigram has a frequent word, so those are tried first. <s> has no probability."""
    cost = np.abs(unigrams.weights[:, 0].view("<f4"))
    return _solve(keys, np.argsort(np.where(cost < 99, cost, 0)).astype(np.uint64))


def _overlapping_parts(keys: Hashes, below: _Order) -> Ints:
    """A key is the XOR of a half from its context and a half from its suffix.

    There are billions of pairs, so keys are taken in groups by their high bits. A group stays in
    the cache, and a context's half says which high bits its suffix's half must have.
    """
    contexts = np.flatnonzero(below.weights[:, 1] != SIGN)
    suffixes = np.flatnonzero(below.weights[:, 0] < SIGN)
    pairs = np.bincount(below.context[suffixes], minlength=below.suffix.max(initial=0) + 1)
    sweeps = int(pairs[below.suffix[contexts]].sum()) // (_PAIRS_PER_SWEEP * len(contexts) + 1)
    bits = min(sweeps, len(keys) // _KEYS_PER_GROUP).bit_length()

    def high(hashes: Hashes) -> Ints:
        return (hashes >> np.uint64(32)).astype(np.int64) >> 32 - bits

    def by_overlap(rows: Ints, overlaps: Ints, halves: Hashes) -> tuple[Ints, Ints, Hashes]:
        places = overlaps[rows].astype(np.int64) << bits | high(halves)
        order = np.argsort(places)
        return rows[order], places[order], halves[order]

    left = longer_keys(np.zeros(1, np.uint64), below.first[contexts])
    contexts, wanted, left = by_overlap(contexts, below.suffix, left)
    suffixes, offered, right = by_overlap(
        suffixes, below.context, below.keys[suffixes] * KEY_FACTOR
    )
    parts, groups = np.full((2, len(keys)), NONE, np.int32), high(keys)
    for group in range(1 << bits):
        rows = np.flatnonzero(groups == group)
        table = np.zeros(3 * table_slots(len(rows)), np.uint32)
        insert_all(table, 0, len(table) // 3, keys[rows], rows.astype(np.uint32)[:, None])
        spans = np.searchsorted(offered, [wanted ^ group, (wanted ^ group) + 1])
        _match(left, right, spans, keys[rows], table, parts)
    if (parts != NONE).all():
        parts[0], parts[1] = contexts[parts[0]], suffixes[parts[1]]
    return parts


@compiled
def _solve(keys: Hashes, words: Hashes) -> Ints:
    """Each bigram's two words, or -1."""
    parts, size, one = np.full((2, len(keys)), NONE, np.int32), np.uint64(len(words)), np.uint64(1)
    for row, key in enumerate(keys):
        for word in words:
            after = (key ^ (word + one) * WORD_FACTOR) * _KEY_INVERSE
            before = (key ^ word * KEY_FACTOR) * _WORD_INVERSE - one
            if after < size or before < size:
                parts[0, row], parts[1, row] = (word, after) if after < size else (before, word)
                break
    return parts


@compiled
def _match(
    left: Hashes, right: Hashes, spans: Ints, keys: Hashes, table: Cells, parts: Ints
) -> None:
    """Notes the pairs of halves that make one of `keys`. A Bloom filter turns most pairs away."""
    bloom = np.zeros(len(keys) // 3 + 1, np.uint64)
    for key in keys:
        word, mask = _bloom_bits(key, len(bloom))
        bloom[word] |= mask
    for context in range(len(left)):
        half, start = left[context], spans[0, context]
        candidates = right[start : spans[1, context]]
        for at in range(len(candidates)):
            key = half ^ candidates[at]
            word, mask = _bloom_bits(key, len(bloom))
            if bloom[word] & mask == mask:
                cell = find(table, 0, len(table) // 3, 3, key)
                if cell != NONE:
                    parts[0, table[cell]], parts[1, table[cell]] = context, start + at


@compiled
def _bloom_bits(key: Any, words: int) -> tuple[Any, Any]:
    one, low = np.uint64(1), np.uint64(63)
    word = np.uint64(np.uint32(key >> np.uint64(20))) * np.uint64(words) >> np.uint64(32)
    return word, one << (key & low) | one << (key >> np.uint64(6) & low) | one << (
        key >> np.uint64(12) & low
    )
