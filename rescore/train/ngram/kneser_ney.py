"""The estimate (Chen and Goodman 1998; Heafield et al. 2013), a block at a time.

N-grams are discounted in order of context, and interpolated in order of suffix: by last word, then
by the word before, and so on. The second is also the order of the contexts of the n-grams above.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from rescore.lm.counts.model import START_ID
from rescore.lm.model_file import TextForm
from rescore.lm.ngram.tables import Cells
from rescore.train.corpus import Corpus
from rescore.train.ngram.counts import (
    ENDS_CONTEXT,
    FIRST_EXTENSION,
    FOLLOWED,
    KEPT,
    KEPT_CONTEXT,
    SUFFIX,
    AdjustedCounts,
    count_adjusted,
    ngram_vocabulary,
)
from rescore.train.ngram.workspace import DEFAULT_MEMORY, Buckets, Reader, Store, Stored, Workspace
from rescore.utils.arrays import Bools, Bytes, Floats, Ints
from rescore.utils.compiled import compiled_for_threads
from rescore.utils.errors import InputError

logger = logging.getLogger(__name__)

FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)
# A discounted row is an n-gram's place in order of suffix, its words, and then these.
_FLAGS, _DISCOUNTED, _LEFT_OVER = -3, -2, -1
_NO_CONTEXT = -1.0  # in place of a back-off weight


@dataclass(frozen=True)
class Ngrams:
    """A block of n-grams of one order, with their probabilities and back-off weights."""

    words: Cells  # a row for each
    probability: Floats
    backoff: Floats  # 1 where the n-gram is no context
    is_context: Bools
    is_suffix: Bools


@dataclass(frozen=True)
class BackoffModel:
    """A model to write. `orders()` gives each order's blocks, to read before those of the next."""

    words: list[str]
    counts: list[int]
    form: TextForm
    orders: Callable[[], Iterator[Iterator[Ngrams]]]
    workspace: Workspace


@dataclass(frozen=True)
class _Discounted:
    buckets: Buckets
    backoffs: list[Stored]  # of the kept n-grams of the order below that a word follows


def estimate(
    corpus: Corpus,
    order: int,
    prune: Sequence[int] = (0,),
    *,
    extra_discount: float = 0.0,
    is_quiet: bool = False,
    memory: int = DEFAULT_MEMORY,
    threads: int = 1,
) -> BackoffModel:
    """Estimates an interpolated modified Kneser-Ney model of that order.

    `prune[n - 1]` drops the n-grams seen that often or less. Its last value repeats.

    `extra_discount` moves each discount that share of the way to its whole count. It is for text
    whose counts flatter it. Such text seldom has the counts that discounts need, so no warning is
    given.
    """
    if len(prune) > order or list(prune) != sorted(prune):
        raise InputError("give at most one pruning threshold for each order, and none that falls")
    workspace = Workspace(len(corpus.tokens), memory, threads)
    tables = count_adjusted(corpus, [*prune, *[prune[-1]] * (order - len(prune))], workspace)
    discounts = [discounts_of(table.counts_of_counts) for table in tables]
    if None in discounts and not (extra_discount or is_quiet):
        logger.warning(
            "the text is too small or too repetitive to estimate the discounts of order %s; "
            "using the default discounts 0.5, 1 and 1.5 there",
            ", ".join(str(n) for n, found in enumerate(discounts, 1) if not found),
        )
    taken = np.array([[0, *(found or FALLBACK_DISCOUNTS)] for found in discounts])
    taken += extra_discount * (np.arange(taken.shape[1]) - taken)

    kept = tables[0].kept_by_word > 0
    vocabulary = ngram_vocabulary(corpus)
    words = [vocabulary[number] for number in np.flatnonzero(kept)]
    numbers = (np.cumsum(kept) - 1).astype(np.uint32)
    counts = [int(table.kept_by_word.sum()) for table in tables]
    discounted = list(map(partial(_discounted, workspace, numbers), tables, taken))
    orders = partial(_interpolated, workspace, discounted, len(words))
    return BackoffModel(words, counts, corpus.form, orders, workspace)


def discounts_of(seen: list[int]) -> tuple[float, ...] | None:
    """The discounts for counts of 1, 2 and more, from how many n-grams have counts of 1 to 4.

    None if those are too few to estimate them.
    """
    if 0 in seen[:3]:
        return None
    scale = seen[0] / (seen[0] + 2 * seen[1])
    discounts = tuple(k - (k + 1) * scale * seen[k] / seen[k - 1] for k in (1, 2, 3))
    # A discount of zero could leave a context with nothing for the words that it has not seen.
    return discounts if min(discounts) > 0 else None


def _discounted(
    workspace: Workspace, numbers: Cells, table: AdjustedCounts, taken: Floats
) -> _Discounted:
    """It uses `table` up. `numbers` are the words' in the pruned vocabulary."""
    # Those that end in one word come in the same order by context as by suffix.
    places = np.cumsum(table.kept_by_word) - table.kept_by_word
    store, backoffs = Store(workspace), []

    def blocks() -> Iterator[Cells]:
        while table.blocks:
            counts = table.blocks.popleft()[:]
            rows = np.empty((len(counts), counts.shape[1] + 2), np.uint32)
            weights = np.empty(len(counts), np.float32)
            kept, contexts = _discount(
                counts, taken, numbers, places, rows, rows.view(np.float32), weights
            )
            backoffs.append(store.put(weights[:contexts].view(np.uint32).copy()))
            yield rows[:kept]

    buckets = Buckets(workspace, lambda rows: rows, blocks(), int(table.kept_by_word.sum()))
    return _Discounted(buckets, backoffs)


@compiled_for_threads
def _discount(
    counts: Cells,
    taken: Floats,
    numbers: Cells,
    places: Ints,
    rows: Cells,
    as_floats: Floats,
    backoffs: Floats,
) -> tuple[int, int]:
    """Fills `rows` and `backoffs` for the n-grams and contexts that are kept, and counts those."""
    n = counts.shape[1] - 2
    kept = contexts = first = total = spent = ones = twos = more = 0
    for end in range(len(counts)):
        count, flags = int(counts[end, n]), counts[end, n + 1]
        total += count
        if flags & KEPT:
            # Whole numbers sum alike in any order, so the size of the blocks changes no bit.
            spent += count
            ones, twos, more = ones + (count == 1), twos + (count == 2), more + (count > 2)
        if not flags & ENDS_CONTEXT:
            continue
        left_over = 1 - (spent - ones * taken[1] - twos * taken[2] - more * taken[3]) / total
        if flags & KEPT_CONTEXT:
            backoffs[contexts] = left_over if spent else _NO_CONTEXT
            contexts += 1
        for row in range(first, end + 1):
            if counts[row, n + 1] & KEPT:
                count, word = int(counts[row, n]), counts[row, n - 1]
                rows[kept, 0] = places[word]
                places[word] += 1
                for column in range(n):
                    rows[kept, column + 1] = numbers[counts[row, column]]
                rows[kept, n + 1] = counts[row, n + 1]
                as_floats[kept, n + 2] = (count - taken[min(count, 3)]) / total
                as_floats[kept, n + 3] = left_over
                kept += 1
        first, total, spent, ones, twos, more = end + 1, 0, 0, 0, 0, 0
    return kept, contexts


def _interpolated(
    workspace: Workspace, orders: list[_Discounted], words: int
) -> Iterator[Iterator[Ngrams]]:
    suffixes: list[Stored] = [np.array([1 / (words - 1)], np.float32).view(np.uint32)]
    for order, above in zip(orders, [*orders[1:], None], strict=True):
        shorter, suffixes = Reader(suffixes), []
        backoffs = Reader(above.backoffs) if above else None
        yield _one_order(workspace, order.buckets, shorter, backoffs, suffixes)


def _one_order(
    workspace: Workspace,
    buckets: Buckets,
    shorter: Reader,
    backoffs: Reader | None,
    suffixes: list[Stored],
) -> Iterator[Ngrams]:
    """`shorter` has the probabilities of their suffixes. Their own go to `suffixes`, if needed."""

    def in_place(bucket: int) -> tuple[Cells, Ints, Bytes, Floats, Floats]:
        rows = buckets.rows(bucket)
        order = np.empty(len(rows), np.intp)
        order[rows[:, 0] - np.intp(buckets.ranges[bucket].start)] = np.arange(len(rows))
        rows = rows.take(order, 0)
        flags, as_floats = rows[:, _FLAGS].astype(np.uint8), rows.view(np.float32)
        suffix = np.cumsum(flags & FIRST_EXTENSION > 0, dtype=np.int64)
        weights = as_floats[:, _DISCOUNTED].copy(), as_floats[:, _LEFT_OVER].copy()
        return rows[:, 1:_FLAGS].copy(), suffix, flags, *weights

    store, lower = Store(workspace), np.zeros(1, np.float32)
    placed = workspace.map(in_place, range(len(buckets.ranges)))
    for words, suffix, flags, probability, left_over in placed:
        # A block may begin among the extensions of the last one's last suffix.
        lower = np.append(lower[-1], shorter.take(suffix[-1]).view(np.float32))
        is_followed, is_suffix = flags & FOLLOWED > 0, flags & SUFFIX > 0
        if words.shape[1] == 1:
            is_start = words[:, 0] == START_ID
            probability[is_start], left_over[is_start] = 1, 0
        probability += left_over * lower[suffix]
        backoff = np.full(len(words), _NO_CONTEXT, np.float32)
        if backoffs:
            backoff[is_followed] = backoffs.take(int(is_followed.sum())).view(np.float32)
            suffixes.append(store.put(probability.view(np.uint32)[is_suffix]))
        yield Ngrams(words, probability, np.abs(backoff), backoff != _NO_CONTEXT, is_suffix)
