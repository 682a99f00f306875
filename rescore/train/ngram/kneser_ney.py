"""The estimate (Chen and Goodman 1998; Heafield et al. 2013)."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rescore.arrays import Bools, Floats, Ints
from rescore.errors import InputError
from rescore.lm.counts.trie import END_ID, START_ID, UNKNOWN_ID
from rescore.lm.text_form import TextForm
from rescore.train.corpus import Corpus
from rescore.train.ngram.counts import Counts, count_ngrams, ngram_vocabulary

logger = logging.getLogger(__name__)

FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)


@dataclass(frozen=True)
class Ngrams:
    """One order of a model, linked to the order below as `Counts` are."""

    first: Ints
    suffix: Ints
    probability: Floats
    backoff: Floats  # 1 where the n-gram is no context
    is_context: Bools


@dataclass(frozen=True)
class BackoffModel:
    words: list[str]
    orders: list[Ngrams]
    form: TextForm

    @property
    def counts(self) -> list[int]:
        return [len(order.first) for order in self.orders]


def estimate(
    corpus: Corpus,
    order: int,
    prune: Sequence[int] = (0,),
    *,
    caution: float = 0.0,
    is_quiet: bool = False,
) -> BackoffModel:
    """`prune[n - 1]` drops the n-grams seen that often or less. Its last value repeats.

    `caution` moves each discount that share of the way to its whole count. It is for text whose
    counts flatter it. Such text seldom has the counts that discounts need, so no warning is given.
    """
    if len(prune) > order or list(prune) != sorted(prune):
        raise InputError("give at most one pruning threshold for each order, and none that falls")
    tables = count_ngrams(corpus, order)
    thresholds = [*prune, *[prune[-1]] * (order - len(prune))]
    kept = [table.raw > threshold for table, threshold in zip(tables, thresholds, strict=True)]
    kept[0] |= tables[0].raw == 0  # words of a fixed vocabulary that the text lacks
    kept[0][[UNKNOWN_ID, START_ID, END_ID]] = True

    probabilities = [np.array([1 / (np.count_nonzero(kept[0]) - 1)], np.float32)]
    backoffs, fell_back = [], []
    for n, (table, keep) in enumerate(zip(tables, kept, strict=True)):
        adjusted = _adjusted_counts(tables, n)
        if (discounts := _discounts(_counts_of_counts(tables, n, adjusted))) is None:
            fell_back.append(str(n + 1))
        taken = np.array([0, *(discounts or FALLBACK_DISCOUNTS)])
        taken += caution * (np.arange(len(taken)) - taken)
        discounted = adjusted - taken[adjusted.clip(max=3)]
        probability, backoff = _interpolate(table, adjusted, discounted * keep, probabilities[-1])
        probabilities.append(probability)
        backoffs.append(backoff)
    if fell_back and not (caution or is_quiet):
        logger.warning(
            "the text is too small or too repetitive to estimate the discounts of order %s; "
            "using the default discounts 0.5, 1 and 1.5 there",
            ", ".join(fell_back),
        )
    probabilities[1][START_ID] = 1
    backoffs.append(np.ones(len(tables[-1].raw), np.float32))

    vocabulary = ngram_vocabulary(corpus)
    words = [vocabulary[number] for number in np.flatnonzero(kept[0])]
    orders = _without_pruned(tables, kept, probabilities[1:], backoffs[1:])
    return BackoffModel(words, orders, corpus.form)


def _adjusted_counts(tables: list[Counts], n: int) -> Ints:
    """How many words an n-gram follows; its raw count where no longer n-gram can say."""
    table = tables[n]
    if n + 1 == len(tables):
        return table.raw
    followed = np.bincount(tables[n + 1].suffix, minlength=len(table.raw))
    return np.where(table.first == START_ID, table.raw, followed) if n else followed


def _counts_of_counts(tables: list[Counts], n: int, adjusted: Ints) -> list[int]:
    """How many n-grams have an adjusted count of 1, 2, 3 and 4."""
    histogram = np.bincount(adjusted.clip(max=5), minlength=6)
    # lmplz enters an order's last n-gram with its raw count. Doing so too gives the same model.
    if len(adjusted) and _ends_the_last_ngram(tables, n):
        histogram[min(adjusted[-1], 5)] -= 1
        histogram[min(tables[n].raw[-1], 5)] += 1
    counts: list[int] = histogram[1:5].tolist()
    return counts


def _ends_the_last_ngram(tables: list[Counts], n: int) -> bool:
    pairs = itertools.pairwise(tables[: n + 1])
    return all(longer.suffix[-1] == len(shorter.raw) - 1 for shorter, longer in pairs)


def _discounts(seen: list[int]) -> tuple[float, ...] | None:
    if 0 in seen[:3]:
        return None
    scale = seen[0] / (seen[0] + 2 * seen[1])
    discounts = tuple(k - (k + 1) * scale * seen[k] / seen[k - 1] for k in (1, 2, 3))
    # A discount of zero could leave a context with nothing for the words that it has not seen.
    return discounts if min(discounts) > 0 else None


def _interpolate(
    table: Counts, adjusted: Ints, discounted: Floats, shorter: Floats
) -> tuple[Floats, Floats]:
    """This order's probabilities, and the back-off weights of its contexts."""
    total = np.bincount(table.context, adjusted, minlength=len(shorter))
    spent = np.bincount(table.context, discounted, minlength=len(shorter))
    total[total == 0] = 1
    backoff = (1 - spent / total).astype(np.float32)
    probability = (discounted / total[table.context]).astype(np.float32)
    probability += backoff[table.context] * shorter[table.suffix]
    return probability, backoff


def _without_pruned(
    tables: list[Counts], kept: list[Bools], probabilities: list[Floats], backoffs: list[Floats]
) -> list[Ngrams]:
    # Thresholds never fall, so the suffix and the context of a kept n-gram are kept too.
    orders = []
    word_numbers = np.cumsum(kept[0], dtype=np.int32) - 1
    for n, (table, keep) in enumerate(zip(tables, kept, strict=True)):
        is_context = np.zeros(len(keep), bool)
        if n + 1 < len(tables):
            is_context[tables[n + 1].context[kept[n + 1]]] = True
        rows = slice(None) if keep.all() else keep
        first, suffix = table.first[rows], table.suffix[rows]
        if not kept[0].all():
            first = word_numbers[first]
        if n and not kept[n - 1].all():
            suffix = (np.cumsum(kept[n - 1], dtype=np.int32) - 1)[suffix]
        orders.append(
            Ngrams(first, suffix, probabilities[n][rows], backoffs[n][rows], is_context[rows])
        )
    return orders
