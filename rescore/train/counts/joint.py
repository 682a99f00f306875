"""Estimating a joint model of words and tags, after Filimonov and Harper (2009)."""

from collections.abc import Iterable, Sequence

import numpy as np

from rescore.lm.counts.joint import (
    BINS_OF_A_DEPTH,
    ROOT,
    BackoffPath,
    Factor,
    JointModel,
    Tree,
    paths_of,
)
from rescore.lm.counts.model import ABSENT, Lexicon
from rescore.lm.interface import END, UNKNOWN
from rescore.train.corpus import Corpus
from rescore.train.counts.interpolated import held_out_tokens, likeliest_weights
from rescore.train.ngram.kneser_ney import FALLBACK_DISCOUNTS, discounts_of
from rescore.utils.arrays import Floats, Ints

_FEWEST_IN_A_CONTEXT = 3  # rarer ones would take much room, and add next to nothing
# The tags were chosen to make this very text's events recur, so its own discounts are too low.
_EXTRA_DISCOUNT = 0.2


def estimate_joint(
    corpus: Corpus, tag_of: Ints, order: int, held_out: Iterable[list[str]]
) -> JointModel:
    """A joint model with the counts of `corpus`, and the likeliest weights for `held_out`."""
    lexicon = Lexicon(corpus.words, tag_of, -np.log(np.bincount(tag_of)[tag_of]).astype(np.float32))
    trees = [_tree(corpus.tokens, tag_of, path) for path in paths_of(order)]
    weights = np.empty((2, order * BINS_OF_A_DEPTH, len(trees)))
    model = JointModel(lexicon, order, trees, weights, corpus.form)
    ids = held_out_tokens(model, held_out)
    parent = np.arange(len(ids)) - 1
    histories, known = model.histories(model.start(), parent, ids)[parent], ids != UNKNOWN
    factors = model.estimates(histories[known], ids[known])
    for of_factor, (by_path, bins) in zip(weights, factors, strict=True):
        of_factor[:] = [likeliest_weights(by_path[:, bins == x]) for x in range(len(of_factor))]
    return model


def _tree(tokens: Ints, tag_of: Ints, path: BackoffPath) -> Tree:
    width = len(tag_of)
    contexts, firsts, longest = _contexts(tokens, tag_of, path)
    of_tags, tag_counts = _counted(longest * width + tag_of[tokens], contexts, firsts, width)
    tags = _factor(of_tags, tag_counts, firsts, width)

    firsts = firsts[: path.for_words + 2]
    while len(too_long := np.flatnonzero(longest >= firsts[-1])):
        longest[too_long] = contexts[longest[too_long]] // width
    of_words, counts = _counted(longest * width + tokens, contexts, firsts, width)
    # A word's context is the event of its tag, so the tag takes the word's place in the key.
    words = of_words % width
    keys = np.searchsorted(of_tags, of_words - words + tag_of[words]) * width + words
    by_key = np.argsort(keys, kind="stable")
    tag_firsts = np.searchsorted(of_tags, np.array(firsts) * width).tolist()
    return Tree(contexts, tags, _factor(keys[by_key], counts[by_key], tag_firsts, width))


def _contexts(tokens: Ints, tag_of: Ints, path: BackoffPath) -> tuple[Ints, list[int], Ints]:
    """Their keys; the first row of each length, and the end; and each token's longest context."""
    keys, firsts = [np.array([ABSENT], np.int64)], [ROOT, ROOT + 1]
    longest, alive = np.full(len(tokens), ROOT, np.int64), np.arange(len(tokens))
    for place in path.places:
        words = _before(tokens, place)[alive]
        asked = longest[alive] * len(tag_of) + (tag_of[words] if path.of_tags else words)
        distinct, rows, counts = np.unique(asked, return_inverse=True, return_counts=True)
        is_kept = counts >= _FEWEST_IN_A_CONTEXT
        stays = is_kept[rows]
        alive = alive[stays]
        longest[alive] = (firsts[-1] - 1 + np.cumsum(is_kept))[rows[stays]]
        keys.append(distinct[is_kept])
        firsts.append(firsts[-1] + len(keys[-1]))
    return np.concatenate(keys), firsts, longest


def _before(tokens: Ints, place: int) -> Ints:
    """The word that far back from each token. END stands for all before a sentence's start."""
    words = np.roll(tokens, 1)
    for back in range(2, place + 2):
        words = np.where(words == END, END, np.roll(tokens, back))
    return words


def _counted(seen: Ints, contexts: Ints, firsts: Sequence[int], width: int) -> tuple[Ints, Ints]:
    """The sorted events of every length, from each token's longest, and their Kneser-Ney counts.

    An event counts once for each longer one that backs off to it, and once for each token that
    has no longer context.
    """
    seen = np.sort(seen)
    bounds = np.searchsorted(seen, np.array(firsts) * width)
    events, counts, backing_off = [], [], seen[:0]
    for own in reversed(np.split(seen, bounds[1:-1])):
        distinct, times = np.unique(np.append(own, backing_off), return_counts=True)
        events.append(distinct)
        counts.append(times.astype(np.int32))
        backing_off = contexts[distinct // width] // width * width + distinct % width
    return np.concatenate(events[::-1]), np.concatenate(counts[::-1])


def _factor(events: Ints, counts: Ints, firsts: Sequence[int], width: int) -> Factor:
    rows, bounds = events // width, np.searchsorted(events, np.array(firsts[1:-1]) * width)
    taken = np.concatenate(
        [_discounts(each)[each.clip(max=3)] for each in np.split(counts, bounds)]
    )
    totals = np.bincount(rows, counts)
    discounted = (counts - taken) / totals[rows]
    backoff = np.bincount(rows, taken) / totals
    return Factor(events, discounted.astype(np.float32), backoff.astype(np.float32))


def _discounts(counts: Ints) -> Floats:
    seen = np.bincount(counts.clip(max=5), minlength=6)[1:5].tolist()
    taken = np.array([0, *(discounts_of(seen) or FALLBACK_DISCOUNTS)])
    raised: Floats = taken + _EXTRA_DISCOUNT * (np.arange(len(taken)) - taken)
    return raised
