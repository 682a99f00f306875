"""Listing the n-grams of hash tables, which hold a key for each and not its words.

A bigram's key and either of its words give the other word. A longer n-gram is a context and a
suffix that overlap in all but one word each, so such pairs from the order below are tried. Its key
is the XOR of a left half from its context and a right half from its suffix.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from rescore.lm.ngram.header import DAMAGED
from rescore.lm.ngram.tables import (
    KEY_FACTOR,
    LARGEST_WEIGHT,
    NONE,
    SIGN,
    WORD_FACTOR,
    Cells,
    NgramTables,
    fetch_ahead,
    home_slots,
    probe,
    slot_keys,
)
from rescore.parallel.threads import made_ahead
from rescore.train.ngram.arpa import Part, write_sections
from rescore.train.ngram.workspace import Workspace
from rescore.utils.arrays import Bools, Floats, Hashes, Ints
from rescore.utils.compiled import in_place, inlined
from rescore.utils.errors import InputError
from rescore.utils.intrinsics import eight_bytes, prefetch

_KEY_INVERSE, _WORD_INVERSE = (np.uint64(pow(int(x), -1, 2**64)) for x in (KEY_FACTOR, WORD_FACTOR))
_ROWS_TOGETHER, _PAIRS_TOGETHER, _WORDS_TOGETHER, _ROWS_AHEAD = 1 << 16, 512, 128, 16
_BIGRAM_GROUPS = 16
_FIRST_ROUND, _ROUND_GROWTH = 16, 3  # how many of each context's suffixes are tried
_TOLERANCE = 1e-3  # of what an average n-gram of the context leaves for backing off
_KEYS_PER_WORD, _SMALL_FILTER = 4, (1 << 16) - 1  # a filter is words of 64 bits
_LN_10 = np.log(10)


class _Order(NamedTuple):
    """The n-grams of one length, sorted by words. A context is a row of the order below."""

    context: Ints
    last_word: Cells
    weights: Cells


class _Parts(NamedTuple):
    """The n-grams of one length as parts of longer ones.

    As suffixes they have places: by context, and then roughly by falling probability.
    """

    left: Hashes  # by row
    overlap: Ints  # by row: that of its own suffix, which is the context of those that may follow
    starts: Ints  # for each overlap, the first place of those
    right: Hashes  # by place
    suffixes: Cells  # by place: its row, its last word and its weight


# Some n-grams: the row of each one's context above the 32 bits of its suffix's place, and weights.
_Found = tuple[Ints, Cells]


def write_as_arpa(tables: NgramTables, source: Path, output: Path, threads: int = 1) -> list[int]:
    """Writes the tables that were read from `source`, and returns the count of each order."""
    workspace = Workspace(int(tables.places[:, 1].max()), threads=threads)
    words = [word.decode(errors="surrogateescape") for word in tables.spellings]
    longer = (slot_keys(tables.slots(length)) for length in range(2, tables.order + 1))
    counts = [len(words), *map(int, map(np.count_nonzero, longer))]
    orders: list[_Order] = []

    def section(order: _Order, count: int) -> list[Part]:
        if len(order.context) != count:
            raise InputError(DAMAGED, source)
        orders.append(order)
        return [partial(_entries, orders.copy(), part) for part in _slices(count)]

    # Each order is written while the next is sought.
    with made_ahead(_listed(tables, source, workspace), int(threads > 1)) as listed:
        write_sections(output, words, tables.form, counts, map(section, listed, counts), workspace)
    return counts


def _listed(tables: NgramTables, path: Path, workspace: Workspace) -> Iterator[_Order]:
    """Each order in turn. That of a damaged table may lack some n-grams."""
    ids, weights = tables.entries(1)
    empty = np.zeros(len(ids), np.int32)
    yield (order := _Order(empty, ids.astype(np.uint32), _checked(weights, path)))
    suffixes = np.column_stack([ids, ids, weights[:, 0]]).astype(np.uint32)
    parts = _Parts((ids + 1) * WORD_FACTOR, empty, empty, ids * KEY_FACTOR, suffixes)
    for length in range(2, tables.order + 1):
        search = _bigrams if length == 2 else _longer_ngrams
        found = search(tables.slots(length), order, parts, workspace)
        order, parts = _joined(found, parts, workspace, is_longest=length == tables.order)
        _checked(order.weights, path)
        yield order


def _checked(weights: Cells, path: Path) -> Cells:
    log10 = weights.view("<f4")
    if not -LARGEST_WEIGHT <= log10.min(initial=0) <= log10.max(initial=0) <= LARGEST_WEIGHT:
        raise InputError(DAMAGED, path)
    return weights


def _slices(rows: int) -> list[slice]:
    """There is always one."""
    return [slice(at, min(at + _ROWS_TOGETHER, rows)) for at in range(0, rows or 1, _ROWS_TOGETHER)]


def _entries(orders: list[_Order], part: slice, has_backoff: bool) -> tuple[Cells, Floats, Floats]:
    """That part of the last of these orders."""
    weights, rows = orders[-1].weights[part], np.arange(part.start, part.stop)
    words = np.empty((len(weights), len(orders)), np.uint32)
    for column, order in reversed(list(enumerate(orders))):
        words[:, column], rows = order.last_word.take(rows), order.context.take(rows)
    log10 = weights.view("<f4")
    return words, -np.abs(log10[:, 0]), log10[:, 1] if has_backoff else log10[:0, 0]


def _joined(
    groups: list[list[_Found]], below: _Parts, workspace: Workspace, *, is_longest: bool
) -> tuple[_Order, _Parts]:
    """Each group has the n-grams of later contexts than the one before. It uses them up."""
    ends = np.cumsum([0, *(sum(len(pairs) for pairs, _ in group) for group in groups)])
    size, width = ends[-1], groups[0][0][1].shape[1]
    contexts, overlaps = (np.empty(size, np.int32) for _ in range(2))
    order = _Order(contexts, np.empty(size, np.uint32), np.empty((size, width), np.uint32))
    starts, (left, right) = np.zeros(len(below.left) + 1, np.int32), np.empty((2, size), np.uint64)
    parts = _Parts(left, overlaps, starts, right, np.empty((size, 3), np.uint32))

    def fill(number: int) -> None:
        pairs, weights = map(np.concatenate, zip(*groups[number], strict=True))
        groups[number].clear()
        if not len(pairs):
            return
        part, context, places = slice(*ends[number : number + 2]), pairs >> 32, pairs & 0xFFFFFFFF
        suffixes, local = below.suffixes.take(places, 0), context - context.min()
        rows = _sorting(local << len(below.left).bit_length() | suffixes[:, 0])
        contexts[part] = context = context.take(rows)
        order.last_word[part] = last_word = suffixes[:, 1].take(rows)
        order.weights[part] = weights = weights.take(rows, 0)
        if is_longest:
            return
        overlaps[part], left[part] = suffixes[:, 0].take(rows), below.left.take(context)
        keys = left[part] ^ below.right.take(places.take(rows))
        starts[context[0] + 1 : context[-1] + 2] = np.bincount(local)
        # The high bits of a weight grow with its size, and its sign puts what is no suffix last.
        rows = _sorting((context - context[0]) << 14 | weights[:, 0] >> 18)
        right[part] = keys.take(rows) * KEY_FACTOR
        columns = part.start + rows, last_word.take(rows), weights[:, 0].take(rows)
        for column, values in enumerate(columns):
            parts.suffixes[part, column] = values

    list(workspace.map(fill, range(len(groups))))
    np.cumsum(starts, out=starts)
    return order, parts


def _sorting(keys: Ints) -> Ints:
    """An argsort. Sorting keys with their places packed in is several times as fast."""
    bits = len(keys).bit_length()
    if int(keys.max()).bit_length() + bits > 63:
        return np.argsort(keys)
    packed = keys << bits | np.arange(len(keys))
    packed.sort()
    return packed & (1 << bits) - 1


def _bigrams(
    slots: Cells, unigrams: _Order, parts: _Parts, workspace: Workspace
) -> list[list[_Found]]:
    """Nearly every bigram has a frequent word, so those are tried first. <s> has no probability."""
    cost = np.abs(unigrams.weights[:, 0].view("<f4"))
    words = np.argsort(np.where(cost < 99, cost, 0)).astype(np.uint64)
    low_halves = parts.left[words].astype(np.uint32), parts.right[words].astype(np.uint32)

    def solved(part: slice) -> _Found:
        filled = slots[part].take(np.flatnonzero(slot_keys(slots[part])), 0)
        pairs = np.full(len(filled), NONE)
        _solve(slot_keys(filled).copy(), words, *low_halves, pairs)
        rows = np.argsort(pairs)[np.count_nonzero(pairs == NONE) :]
        return pairs.take(rows), filled.take(rows, 0)[:, 2:]

    found = list(workspace.map(solved, _slices(len(slots))))
    # Any part of a hash table is a fair sample, so the first shows where to cut even groups.
    sample = found[0][0]
    cuts = sample[:: len(sample) // _BIGRAM_GROUPS + 1] >> 32 << 32
    groups: list[list[_Found]] = [[] for _ in range(len(cuts) + 1)]
    for pairs, weights in found:
        at = np.searchsorted(pairs, cuts)
        pieces = zip(np.split(pairs, at), np.split(weights, at), strict=True)
        for group, piece in zip(groups, pieces, strict=True):
            group.append(piece)
    return groups


@in_place
def _solve(keys: Hashes, words: Hashes, as_first: Cells, as_last: Cells, pairs: Ints) -> None:
    """Fills in each bigram's two words. Many words are ruled out at once by the low 32 bits."""
    size, one, low = np.uint64(len(words)), np.uint64(1), np.uint32
    for row in range(len(keys)):
        key = keys[row]
        for start in range(0, len(words), _WORDS_TOGETHER):
            tried = range(np.uint64(start), np.uint64(min(start + _WORDS_TOGETHER, len(words))))
            least = low(size + one)
            for at in tried:
                least = min(least, low((low(key) ^ as_first[at]) * low(_KEY_INVERSE)))
                least = min(least, low((low(key) ^ as_last[at]) * low(_WORD_INVERSE)))
            if least > size:
                continue
            for at in tried:
                word = words[at]
                last = (key ^ (word + one) * WORD_FACTOR) * _KEY_INVERSE
                first = (key ^ word * KEY_FACTOR) * _WORD_INVERSE - one
                if last < size or first < size:
                    first, last = (word, last) if last < size else (first, word)
                    pairs[row] = first << np.uint64(32) | last
                    break
            if pairs[row] != NONE:
                break


@dataclass
class _Contexts:
    """Consecutive contexts. `rows` are those that may have more n-grams than are `found`."""

    rows: Ints
    found: list[_Found]
    sums: Floats  # over each one's n-grams so far: of 1, their probabilities and their suffixes'


def _longer_ngrams(
    slots: Cells, below: _Order, parts: _Parts, workspace: Workspace
) -> list[list[_Found]]:
    """The n-grams in a table, in groups by context.

    There are billions of pairs, so they are tried in rounds, the likeliest suffixes first. A
    context drops out once its probabilities sum to one. A Bloom filter of the keys that are left
    turns most pairs away, and is soon small enough to stay in the cache.
    """
    slots = slots.copy()  # NumPy's large pages are quicker to read at random than a mapped file
    keys, is_left = slot_keys(slots), slot_keys(slots) != 0
    backoffs, ranges = below.weights[:, 1].view("<f4"), _slices(len(below.context))
    found = [[(np.empty(0, np.int64), slots[:0, 2:].copy())] for _ in ranges]
    if is_left.all():  # with no empty slot, a search for a missing key would read the whole table
        return found

    def contexts_in(part: slice, found: list[_Found]) -> _Contexts:
        rows = part.start + np.flatnonzero(below.weights[part, 1] != SIGN)
        return _Contexts(rows, found, np.zeros((len(rows), 3)))

    def attempt(bloom: Hashes, ranks: range, contexts: _Contexts) -> _Contexts:
        rows, sums = contexts.rows, contexts.sums
        spans, has_more = np.empty((3, len(rows)), np.int64), np.empty(len(rows), bool)
        longest = _find_spans(parts, rows, ranks.start, ranks.stop, spans, has_more)
        room, done = 2 * _ROWS_TOGETHER + longest, 0
        pairs, tried = np.empty(room, np.int64), np.empty(room, np.uint64)
        left, starts, stops = spans[0].view(np.uint64), spans[1], spans[2]
        while done < len(rows):
            done, count = _match(left, parts.right, starts, stops, bloom, done, pairs, tried)
            homes = home_slots(tried[:count], len(slots))
            weights = np.empty((count, slots.shape[1] - 2), np.uint32)
            count = _accept(slots, is_left, tried, homes, pairs, weights)
            _add_up(pairs[:count], weights, parts.suffixes, rows, has_more, sums)
            contexts.found.append((pairs[:count].copy(), weights[:count]))
        more = np.flatnonzero(has_more)
        rows, sums = rows.take(more), sums.take(more, 0)
        backoff, (counts, own, lower) = np.exp(backoffs[rows].astype(float) * _LN_10), sums.T
        missing = np.abs(1 - own - backoff * (1 - lower))
        stays = np.flatnonzero((counts == 0) | (missing * counts > _TOLERANCE * backoff))
        return _Contexts(rows.take(stays), contexts.found, sums.take(stays, 0))

    # The second pass is for a model that is not normalised, or has n-grams that add nothing.
    for ranks in range(_FIRST_ROUND), range(len(parts.right)):
        groups: Iterable[_Contexts] = map(contexts_in, ranges, found)
        while groups and is_left.any():
            tried = workspace.map(partial(attempt, _filter(keys, is_left), ranks), groups)
            groups = [group for group in tried if len(group.rows)]
            ranks = range(ranks.stop, ranks.stop * _ROUND_GROWTH)
    return found


def _filter(keys: Hashes, is_left: Bools) -> Hashes:
    count = int(np.count_nonzero(is_left))
    words = max(count // _KEYS_PER_WORD, min(count, _SMALL_FILTER))
    bloom = np.zeros(1 << words.bit_length(), np.uint64)
    for part in _slices(len(keys)):
        _fill(bloom, keys[part][np.flatnonzero(is_left[part])])
    return bloom


@in_place
def _fill(bloom: Hashes, keys: Hashes) -> None:
    for row in range(len(keys)):
        prefetch(bloom, _bloom_bits(bloom, keys[min(row + 2 * _ROWS_AHEAD, len(keys) - 1)])[0])
        word, first, second = _bloom_bits(bloom, keys[row])
        bloom[word] |= np.uint64(1) << first | np.uint64(1) << second


@inlined
def _bloom_bits(bloom: Hashes, key: Any) -> tuple[Any, Any, Any]:
    """A word of the filter, and two of its bits."""
    word = key >> np.uint64(24) & np.uint64(len(bloom) - 1)
    return word, key & np.uint64(63), key >> np.uint64(58)


@inlined
def _passes(bloom: Hashes, key: Any) -> Any:
    word, first, second = _bloom_bits(bloom, key)
    return bloom[word] >> first & bloom[word] >> second & np.uint64(1)


@in_place
def _find_spans(
    parts: _Parts, rows: Ints, low: int, high: int, spans: Ints, has_more: Bools
) -> int:
    """Each context's left half, and the places at which its suffixes of those ranks start and stop.

    Returns the longest such span.
    """
    longest = 0
    for at in range(len(rows)):
        prefetch(parts.starts, parts.overlap[rows[min(at + 2 * _ROWS_AHEAD, len(rows) - 1)]])
        overlap = parts.overlap[rows[at]]
        first, end = parts.starts[overlap], parts.starts[overlap + 1]
        spans[0, at], spans[1, at] = parts.left[rows[at]], first + low
        spans[2, at], has_more[at] = min(first + high, end), first + high < end
        longest = max(longest, spans[2, at] - spans[1, at])
    return longest


@in_place
def _match(
    left: Hashes,
    right: Hashes,
    starts: Ints,
    stops: Ints,
    bloom: Hashes,
    done: int,
    pairs: Ints,
    keys: Hashes,
) -> tuple[int, int]:
    """Lists each `i << 32 | j` with `starts[i] <= j < stops[i]` whose key passes, and that key.

    It goes on from `i = done` until `pairs` is full, and returns the next `i` and their number.
    Reads of the filter must overlap, so no branch waits for one. Long spans are tested into a mask.
    Short ones are listed whole, and tested once their words of the filter have arrived.
    """
    tested = count = np.uint64(0)
    one = np.uint64(1)
    while done < len(left) and np.int64(count) + stops[done] - starts[done] <= len(pairs):
        prefetch(right, starts[min(done + 2 * _ROWS_AHEAD, len(left) - 1)])
        half, is_short = left[done], stops[done] - starts[done] <= _FIRST_ROUND
        for start in range(starts[done], stops[done], 64):
            size, mask = np.uint64(min(stops[done] - start, 64)), np.uint64(0)
            if is_short:
                mask = (one << size) - one
            else:
                for at in range(size):
                    mask |= _passes(bloom, half ^ right[np.uint64(start) + at]) << at
            while mask:
                place = np.uint64(start) + trailing_zeros(mask)
                pairs[count], keys[count] = done << 32 | np.int64(place), half ^ right[place]
                prefetch(bloom, _bloom_bits(bloom, keys[count])[0])
                mask, count = mask & mask - one, count + one
        done += 1
        if count - tested > _PAIRS_TOGETHER or done == len(left):
            for at in range(tested, count):
                pairs[tested], keys[tested] = pairs[at], keys[at]
                tested += _passes(bloom, keys[at])
            count = tested
    return done, int(np.int64(count))


@in_place
def _accept(
    slots: Cells, is_left: Bools, keys: Hashes, homes: Ints, pairs: Ints, weights: Cells
) -> int:
    """Keeps the pairs whose keys are left in the table, with their weights, and counts them."""
    count, width = 0, slots.shape[1]
    for row in range(len(homes)):
        fetch_ahead(slots, 0, width, homes, row)
        prefetch(is_left, homes[min(row + _ROWS_AHEAD, len(homes) - 1)])
        slot = probe(slots, 0, len(slots), width, keys[row], homes[row])
        if eight_bytes(slots, slot * width) == keys[row] and is_left[slot]:
            is_left[slot], pairs[count] = False, pairs[row]
            weights[count, 0], weights[count, width - 3] = slots[slot, 2], slots[slot, width - 1]
            count += 1
    return count


@in_place
def _add_up(
    pairs: Ints, weights: Cells, suffixes: Cells, rows: Ints, has_more: Bools, sums: Floats
) -> None:
    """Adds n-grams to their contexts' `sums`, and puts each context's row in its pair."""
    for at in range(len(pairs)):
        later = pairs[min(at + _ROWS_AHEAD, len(pairs) - 1)]
        if has_more[later >> 32]:
            prefetch(suffixes, 3 * (later & 0xFFFFFFFF) + 2)
        context, place = pairs[at] >> 32, pairs[at] & 0xFFFFFFFF
        pairs[at] = rows[context] << 32 | place
        if has_more[context]:
            sums[context, 0] += 1
            sums[context, 1] += _probability(weights[at, 0])
            sums[context, 2] += _probability(suffixes[place, 2])


@inlined
def _probability(cell: Any) -> Any:
    return np.exp(-abs(np.uint32(cell).view(np.float32)) * np.float32(_LN_10))
