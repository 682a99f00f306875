"""Counts of n-grams: raw ones in memory, and Kneser-Ney's adjusted ones from one sort by context.

A context is read from its last word back. So those of each order come one after another, and only
the words after the current ones need be counted in memory.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rescore.lm.counts.model import END_ID, START_ID, UNKNOWN_ID
from rescore.lm.interface import END, UNKNOWN
from rescore.lm.ngram.tables import Cells
from rescore.text.normalize import SENTENCE_END, SENTENCE_START, UNKNOWN_WORD
from rescore.train.corpus import Corpus, in_chunks
from rescore.train.ngram.workspace import Store, Stored, Workspace, merge_sorted
from rescore.utils.arrays import Bools, Ints
from rescore.utils.compiled import compiled_for_threads
from rescore.utils.errors import InputError

_MAX_TOKENS = 2**31 - 1

# An n-gram's flags. A suffix is that of a kept n-gram, and a first extension is the first such.
KEPT, SUFFIX, FIRST_EXTENSION, FOLLOWED, ENDS_CONTEXT, KEPT_CONTEXT = 1, 2, 4, 8, 16, 32
# What is counted for each word and order. The last runs on from context to context.
_RAW, _ADJUSTED, _FLAGS, _KEPT_SO_FAR = range(4)
_NO_WORD = 2**32 - 1


@dataclass(frozen=True)
class Counts:
    """The distinct n-grams of one order, sorted by last word, then by the word before, and so on.

    An n-gram is its `first` word followed by n-gram `suffix` of the order below. Its `context`,
    all but the last word, is in the order below too. Below the unigrams is one empty n-gram.
    """

    first: Ints
    suffix: Ints
    context: Ints
    raw: Ints


def ngram_vocabulary(corpus: Corpus) -> list[str]:
    """The corpus's words in KenLM's order: `<unk>`, `<s>`, `</s>` and the rest."""
    return [UNKNOWN_WORD, SENTENCE_START, SENTENCE_END, *corpus.words[2:]]


def ngram_ids(corpus: Corpus) -> Ints:
    """The place in `ngram_vocabulary` of each of the corpus's words."""
    ids = np.arange(1, len(corpus.words) + 1, dtype=np.int32)
    ids[[END, UNKNOWN]] = END_ID, UNKNOWN_ID
    return ids


def _check_length(tokens: int) -> None:
    if tokens > _MAX_TOKENS:
        raise InputError(f"an n-gram model can be trained on {_MAX_TOKENS:,} tokens at most")


def count_ngrams(corpus: Corpus, order: int) -> list[Counts]:
    """The raw counts of each order, from the unigrams on, all in memory."""
    text = _with_sentence_starts(corpus)
    size = len(corpus.words) + 1
    empty = np.zeros(size, np.int32)
    raw = np.bincount(text, minlength=size).astype(np.int32)
    tables = [Counts(np.arange(size, dtype=np.int32), empty, empty, raw)]

    # `ending_at[p]` numbers the n-gram that ends at position p. `ends` lists the positions that
    # have one, in the order of those numbers, so each sort finds its keys nearly in place.
    ending_at, ends = text, np.argsort(text).astype(np.int32)
    numbers, first = text[ends], text[ends]
    for length in range(1, order):
        extends = first != START_ID
        ends, suffix = ends[extends], numbers[extends]
        first = text[ends - length]
        keys = suffix.astype(np.int64) * size + first
        by_key = np.argsort(keys)
        is_new = _run_starts(keys[by_key])
        ends, first = ends[by_key], first[by_key]
        del keys, by_key

        examples = np.flatnonzero(is_new)
        raw = np.diff(examples, append=len(ends)).astype(np.int32)
        tables.append(Counts(first[examples], suffix[examples], ending_at[ends[examples] - 1], raw))
        if length + 1 < order:
            numbers = np.cumsum(is_new, dtype=np.int32) - 1
            ending_at = np.empty_like(text)
            ending_at[ends] = numbers
    return tables


def _with_sentence_starts(corpus: Corpus) -> Ints:
    starts = np.concatenate([[0], np.flatnonzero(corpus.tokens == END)[:-1] + 1])
    _check_length(len(corpus.tokens) + len(starts))
    return np.insert(ngram_ids(corpus)[corpus.tokens], starts, START_ID)


def _run_starts(values: Ints) -> Bools:
    starts = np.ones(len(values), bool)
    starts[1:] = values[1:] != values[:-1]
    return starts


@dataclass(frozen=True)
class AdjustedCounts:
    """Kneser-Ney's counts of one order. A row is an n-gram's words, its count and its flags.

    The count is of the words that it follows, or is raw where no longer n-gram can say. No context
    spans blocks.
    """

    blocks: deque[Stored]
    counts_of_counts: list[int]  # how many n-grams have a count of 1, 2, 3 and 4
    kept_by_word: Ints  # how many kept n-grams end in each word


def count_adjusted(
    corpus: Corpus, thresholds: Sequence[int], workspace: Workspace
) -> list[AdjustedCounts]:
    """The adjusted counts of each order. An n-gram is kept if seen over its order's threshold."""
    order, words = len(thresholds), len(corpus.words) + 1
    _check_length(len(corpus.tokens))
    limits = np.array([min(threshold, _NO_WORD) for threshold in thresholds], np.int64)
    cells, seen = np.zeros((words, order, 4), np.uint32), np.zeros((order, words), np.uint32)
    context, sizes = np.zeros(order, np.uint32), np.zeros(order, np.int64)
    histograms, last = np.zeros((order, 6), np.int64), np.zeros((order, 3), np.int64)
    stores = [Store(workspace) for _ in thresholds]
    blocks: list[deque[Stored]] = [deque() for _ in thresholds]
    ended = np.empty((order, 0), np.uint32)
    for rows in _by_context(corpus, order, workspace):
        if ended.shape[1] < (room := (len(rows) + sizes[1:].max()) * (order + 2)):
            ended = np.empty((order, room + room // 2), np.uint32)
        filled = np.zeros(order, np.int64)
        _count(rows, limits, context, cells, seen, sizes, histograms, last, ended, filled)
        for n in np.flatnonzero(filled).tolist():
            blocks[n].append(stores[n].put(ended[n, : filled[n]].reshape(-1, n + 3).copy()))

    blocks[0].append(_unigrams(cells[:, 0], limits[0]))
    histograms[0] = np.bincount(cells[:, 0, _ADJUSTED].clip(max=5), minlength=6)
    last[0, :2] = cells[-1, 0, [_RAW, _ADJUSTED]]
    # lmplz enters an order's last n-gram with its raw count. Doing so too gives the same model.
    for histogram, (raw, adjusted, begins_sentence) in zip(histograms, last, strict=True):
        histogram[min(adjusted, 5)] -= 1
        histogram[min(raw, 5)] += 1
        if begins_sentence:
            break
    kept = cells[:, :, _KEPT_SO_FAR].T.astype(np.int64)
    return list(map(AdjustedCounts, blocks, histograms[:, 1:5].tolist(), kept))


def _by_context(corpus: Corpus, order: int, workspace: Workspace) -> Iterator[Cells]:
    """A row for each token: the words before it, nearest first, and itself. Then one of no word."""
    ids = ngram_ids(corpus).astype(np.uint32)

    def texts() -> Iterator[Ints]:
        text = np.full(order, END, np.int32)
        for chunk in in_chunks(corpus.tokens, workspace.block):
            yield (text := np.concatenate([text[1 - order :], chunk]))

    def rows_of(text: Ints) -> Cells:
        words = ids[text]
        before = np.where(
            words == END_ID, np.uint32(START_ID), words
        )  # what precedes it is not read
        columns = [before[order - 1 - back : -back] for back in range(1, order)]
        return np.stack([*columns, words[order - 1 :]], 1)

    yield from merge_sorted(workspace, rows_of, texts(), len(ids).bit_length())
    yield np.full((1, order), _NO_WORD, np.uint32)


def _unigrams(cells: Cells, threshold: int) -> Cells:
    # A fixed vocabulary may have words that the text lacks.
    kept = (cells[:, _RAW] > threshold) | (cells[:, _RAW] == 0)
    kept[[UNKNOWN_ID, START_ID, END_ID]] = True
    cells[:, _KEPT_SO_FAR] = kept
    is_followed = cells[:, _RAW] > 0
    is_followed[[START_ID, END_ID]] = True, False
    flags = cells[:, _FLAGS] | KEPT * kept | FOLLOWED * is_followed
    flags[0] |= FIRST_EXTENSION
    flags[-1] |= ENDS_CONTEXT
    return np.stack([np.arange(len(cells)), cells[:, _ADJUSTED], flags], 1).astype(np.uint32)


@compiled_for_threads
def _count(
    rows: Cells,
    thresholds: Ints,
    context: Cells,
    cells: Cells,
    seen: Cells,
    sizes: Ints,
    histograms: Ints,
    last: Ints,
    ended: Cells,
    filled: Ints,
) -> None:
    """`seen[n, :sizes[n]]` are the words so far after the first `n` of `context`.

    When those change, their n-grams go to `ended[n, :filled[n]]`. `last` has the counts of each
    order's latest n-gram that ends in the last word, and whether it begins a sentence.
    """
    longest = len(context) - 1
    for row in range(len(rows)):
        same = 0
        while same < longest and rows[row, same] == context[same]:
            same += 1
        for n in range(longest, same, -1):
            at, total = np.uint64(filled[n]), 0
            for place in range(sizes[n]):
                word = seen[n, place]
                raw, adjusted = cells[word, n, _RAW], cells[word, n, _ADJUSTED]
                flags = cells[word, n, _FLAGS] | FOLLOWED * (word != END_ID)
                cells[word, n, _RAW] = cells[word, n, _ADJUSTED] = cells[word, n, _FLAGS] = 0
                total += raw
                histograms[n, min(adjusted, 5)] += 1
                if word == len(cells) - 1:
                    last[n, 0], last[n, 1], last[n, 2] = raw, adjusted, context[n - 1] == START_ID
                if raw > thresholds[n]:
                    flags |= KEPT if cells[word, n - 1, _FLAGS] else KEPT | FIRST_EXTENSION
                    cells[word, n - 1, _FLAGS] = SUFFIX
                    cells[word, n, _KEPT_SO_FAR] += 1
                if place == sizes[n] - 1:
                    # A context is seen as often as all its n-grams. <unk> and <s> always stay.
                    is_kept = total > thresholds[n - 1] or (n == 1 and context[0] <= START_ID)
                    flags |= ENDS_CONTEXT | KEPT_CONTEXT * is_kept
                for back in range(n):
                    ended[n, at] = context[n - 1 - back]
                    at += np.uint64(1)
                ended[n, at], ended[n, at + np.uint64(1)] = word, adjusted
                ended[n, at + np.uint64(2)] = flags
                at += np.uint64(3)
            filled[n], sizes[n] = at, 0
        for n in range(same, longest):
            context[n] = rows[row, n]
        word = rows[row, longest]
        if word == _NO_WORD:
            return
        for n in range(longest + 1):
            if not cells[word, n, _RAW]:
                seen[n, sizes[n]] = word
                sizes[n] += 1
                if n:
                    cells[word, n - 1, _ADJUSTED] += 1
            cells[word, n, _RAW] += 1
            if n == longest or (n and context[n - 1] == START_ID):
                cells[word, n, _ADJUSTED] += 1
                break
