"""A class-based model: Kneser-Ney over classes, times each word's share of its class.

The exchange algorithm finds the classes: each word in turn moves to the one that suits a bigram
model best.

The criterion is the leaving-one-out likelihood of Kneser and Ney (1993), so that a rare word does
not go to a class only to make its own few bigrams look familiar.
"""

import logging

import numpy as np

from rescore.lm.counts.model import Backoff, CountModel, Lexicon, Trie
from rescore.lm.interface import END, UNKNOWN
from rescore.train.corpus import Corpus, renumbered
from rescore.train.ngram.counts import ngram_ids
from rescore.train.ngram.kneser_ney import Ngrams, estimate
from rescore.utils.arrays import Floats, Ints
from rescore.utils.compiled import compiled

logger = logging.getLogger(__name__)

# The classes were chosen to make this very text's n-grams recur, so its own discounts are too low.
_EXTRA_DISCOUNT = 0.6

_MOST_PASSES = 12
_SETTLED = 0.01  # the share of the words that still move
_DISCOUNT = 0.75
_TABULATED = 1 << 16

# Where each word's entries begin; and for each entry, the other word and the bigram's count.
Neighbours = tuple[Ints, Ints, Ints]


def estimate_with_classes(corpus: Corpus, of_word: Ints, order: int) -> CountModel:
    """Estimates a class-based model, in which `of_word` gives each word's class."""
    names = [*corpus.words[:2], *map(str, range(2, of_word.max() + 1))]
    in_classes = Corpus(names, renumbered(corpus.tokens, of_word))
    orders = [
        list(blocks)
        for blocks in estimate(in_classes, order, extra_discount=_EXTRA_DISCOUNT).orders()
    ]
    trie, blocks = _trie_of(orders), [block for blocks in orders for block in blocks]
    backoff = Backoff(
        np.log(np.concatenate([each.probability for each in blocks])),
        np.log(np.concatenate([each.backoff for each in blocks])),
    )
    counts = corpus.counts().clip(1)
    log_share = np.log(counts / np.bincount(of_word, counts)[of_word]).astype(np.float32)
    lexicon = Lexicon(corpus.words, ngram_ids(in_classes)[of_word], log_share)
    return CountModel(lexicon, trie, backoff, corpus.form)


def _trie_of(orders: list[list[Ngrams]]) -> Trie:
    """Each order is sorted by suffix, so its distinct suffixes come as those of the order below."""
    firsts, suffixes, below = [], [], np.zeros(1, np.int64)
    for length, blocks in enumerate(orders, 1):
        words = np.concatenate([np.empty((0, length), np.int32), *(each.words for each in blocks)])
        is_new = np.diff(words[:, 1:], axis=0, prepend=words[:1, 1:]).any(1)
        firsts.append(words[:, 0])
        suffixes.append(below[np.cumsum(is_new)])
        below = np.flatnonzero(np.concatenate([[], *(each.is_suffix for each in blocks)]))
    return Trie.from_orders(firsts, suffixes)


def find_classes(corpus: Corpus, classes: int) -> Ints:
    """Each word's class, of which END and UNKNOWN are those of `</s>` and `<unk>`.

    The other words share `classes` more, but for those that the text lacks, which join `<unk>`.
    """
    counts = corpus.counts()
    movable = np.argsort(-counts[2:], kind="stable")[: np.count_nonzero(counts[2:])] + 2
    classes = min(classes, len(movable))
    # The two special classes come last here, and first in the result.
    start = np.full(len(counts), classes + UNKNOWN)
    start[END] = classes + END
    start[movable] = np.arange(len(movable)).clip(max=classes - 1)
    found = exchange(_bigrams(corpus), start, movable, classes) if classes else start
    return ((found + 2) % (classes + 2)).astype(np.int32)


def _bigrams(corpus: Corpus) -> tuple[Ints, Ints, Ints]:
    """A sentence's start is the END before it, so each word is as often first as second."""
    keys = np.roll(corpus.tokens, 1).astype(np.int64) * len(corpus.words) + corpus.tokens
    distinct, counts = np.unique(keys, return_counts=True)
    first, second = np.divmod(distinct, len(corpus.words))
    return first, second, counts


def exchange(bigrams: tuple[Ints, Ints, Ints], start: Ints, movable: Ints, classes: int) -> Ints:
    """Each word's class. `bigrams` are first words, second words and counts.

    The words in `movable` are tried in that order, and have the classes below `classes` to
    themselves. No class is left empty.
    """
    first, second, counts = bigrams
    of_word = start.astype(np.int32)
    sides = _neighbours(second, first, counts, len(start)), _neighbours(*bigrams, len(start))
    # [0, d, c] counts class d before movable class c, and [1, d, c] counts it after.
    pairs = np.zeros((2, of_word.max() + 1, classes), np.int32)
    for side, (other, own) in enumerate(((first, second), (second, first))):
        kept = of_word[own] < classes
        np.add.at(pairs[side], (of_word[other[kept]], of_word[own[kept]]), counts[kept])
    for number in range(1, _MOST_PASSES + 1):
        moved = _one_pass(sides, pairs, of_word, movable, _pair_terms(pairs))
        logger.debug("pass %d moved %d words", number, moved)
        if moved <= _SETTLED * len(movable):
            break
    return of_word


def _neighbours(own: Ints, other: Ints, counts: Ints, words: int) -> Neighbours:
    order = np.argsort(own, kind="stable")
    bounds = np.searchsorted(own[order], np.arange(words + 1))
    return bounds, other[order].astype(np.int32), counts[order].astype(np.int32)


def _pair_terms(pairs: Ints) -> Floats:
    """What a pair of classes adds to the likelihood, by its count."""
    counts = np.arange(_TABULATED)
    terms: Floats = counts * np.log(counts.clip(2) - 1 - _DISCOUNT)
    # Left out, a pair seen once is an unseen one. Those share all that the discounts set free.
    seen = int(np.count_nonzero(pairs))
    terms[1] = min(np.log(_DISCOUNT * max(seen, 1) / (pairs.size - seen + 1)), terms[2] / 2)
    return terms


@compiled
def _one_pass(
    sides: tuple[Neighbours, Neighbours], pairs: Ints, of_word: Ints, movable: Ints, terms: Floats
) -> int:
    classes, moved = pairs.shape[2], 0
    sizes, gains = pairs[0].sum(0), np.empty(classes)
    beside = np.zeros((2, pairs.shape[1]), np.int64)
    for word in movable:
        old, repeats = of_word[word], _count_beside(sides, of_word, word, beside)
        count = beside[0].sum() + repeats
        if sizes[old] == count:
            continue
        near = np.flatnonzero(beside[0] + beside[1])
        _add(pairs, beside, near, repeats, old, -1)
        sizes[old] -= count
        for new in range(classes):
            gains[new] = 2 * (_size_term(sizes[new]) - _size_term(sizes[new] + count))
        _add_pair_gains(gains, pairs, beside, near, repeats, terms)
        best = int(np.argmax(gains))
        new = best if gains[best] > gains[old] + 1e-6 else int(old)
        _add(pairs, beside, near, repeats, new, 1)
        sizes[new] += count
        of_word[word], moved = new, moved + (new != old)
    return moved


@compiled
def _count_beside(
    sides: tuple[Neighbours, Neighbours], of_word: Ints, word: int, beside: Ints
) -> int:
    """Fills in how often each class comes before and after it. Its own repeats are set apart."""
    beside[:] = 0
    repeats = 0
    for side in range(2):
        bounds, others, counts = sides[side]
        for entry in range(bounds[word], bounds[word + 1]):
            if others[entry] == word:
                repeats = counts[entry]
            else:
                beside[side, of_word[others[entry]]] += counts[entry]
    return repeats


@compiled
def _add(pairs: Ints, beside: Ints, near: Ints, repeats: int, own: int, sign: int) -> None:
    for side in range(2):
        pairs[side, own, own] += sign * repeats
        for other in near:
            pairs[side, other, own] += sign * beside[side, other]
            if other < pairs.shape[2]:
                pairs[1 - side, own, other] += sign * beside[side, other]


@compiled
def _add_pair_gains(
    gains: Floats, pairs: Ints, beside: Ints, near: Ints, repeats: int, terms: Floats
) -> None:
    for side in range(2):
        for other in near:
            added, row = beside[side, other], pairs[side, other]
            if added:
                for new in range(len(gains)):
                    gains[new] += _term(terms, row[new] + added) - _term(terms, row[new])
    # A class's pair with itself takes both sides at once, where the loop above took each alone.
    for new in range(len(gains)):
        had, before, after = pairs[0, new, new], beside[0, new], beside[1, new]
        if repeats or (before and after):
            gains[new] += _term(terms, had + before + after + repeats) + _term(terms, had)
            gains[new] -= _term(terms, had + before) + _term(terms, had + after)


@compiled
def _term(terms: Floats, count: int) -> float:
    term: float = terms[count] if count < _TABULATED else count * np.log(count - 1 - _DISCOUNT)
    return term


@compiled
def _size_term(size: int) -> float:
    term: float = size * np.log(max(size - 1, 1))
    return term
