"""How well word confidences tell the right words from the wrong ones."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rescore.lattice.timing import timed_words
from rescore.lattice.utterance import Utterance
from rescore.metrics.evaluation import scored_places, scored_words
from rescore.metrics.wer import closest_reading
from rescore.text.alignment import paired
from rescore.text.comparison import Comparison
from rescore.text.reference import Reference
from rescore.utils.arrays import Bools, Ints
from rescore.utils.compiled import compiled

# sclite's costs, and how near it lets a confidence come to 0 or 1.
_SUBSTITUTION, _GAP, _LEAST = 4, 3, 1e-7
_MOST_CELLS = 25_000_000  # above this, words are aligned by the fewest errors, as for WER
_BINS = 10


class Marks(NamedTuple):
    """Two `[words]`: the index of the token that each word comes from, and if it is correct."""

    token: Ints
    is_correct: Bools


class Bin(NamedTuple):
    """The words in one range of confidence, and the share of them that is correct."""

    words: int
    confidence: float  # their mean
    accuracy: float


def mark_path(
    reference: Reference, utterance: Utterance, path: Ints, comparison: Comparison
) -> Marks:
    """Marks the scored words of a path. As in sclite, each timed segment is aligned by itself."""
    tokens = scored_words(utterance, path, reference)
    timed = timed_words(replace(utterance, start=None), path) if reference.boundaries else []
    if not timed:
        return mark(reference, tokens, comparison)
    midpoints = np.maximum.accumulate([(word.start + word.end) / 2 for word in timed])
    times, counts = zip(*reference.boundaries, strict=True)
    cuts = np.searchsorted(midpoints[scored_places(utterance, path, reference)], times).tolist()
    marks = []
    for (first, low), (last, high) in itertools.pairwise(
        zip([0, *cuts, len(tokens)], [0, *counts, len(reference.parts)], strict=True)
    ):
        part = mark(Reference(reference.parts[low:high]), tokens[first:last], comparison)
        marks.append(part._replace(token=part.token + first))
    return Marks(*map(np.concatenate, zip(*marks, strict=True)))


def mark(reference: Reference, tokens: Sequence[str], comparison: Comparison) -> Marks:
    """Marks each word of a transcript as correct or not, by sclite's alignment.

    Its costs differ from those of WER's alignment, so it may find more words correct.
    """
    numbers: dict[str, int] = {}

    def numbered(words: Sequence[str]) -> Ints:
        return np.array([numbers.setdefault(word, len(numbers)) for word in words], np.int64)

    expected = numbered(closest_reading(reference, tokens, comparison))
    found = numbered(comparison.words(tokens))
    parts = list(map(comparison.words_of, comparison.in_context(tokens)))
    token = np.repeat(np.arange(len(parts)), np.array(list(map(len, parts)), np.int64))
    if comparison.needs_sentences:  # "twenty" and "one" may have become "21"
        ours, theirs = paired(found, numbered([word for part in parts for word in part]))
        near = np.interp(np.arange(len(found)), ours, token[theirs]) if len(ours) else 0 * found
        token = near.astype(np.int64)
    if len(expected) * len(found) <= _MOST_CELLS:
        return Marks(token, _matched(expected, found))
    return Marks(token, np.isin(np.arange(len(found)), paired(found, expected, only_equal=True)[0]))


def nce(confidence: ArrayLike, is_correct: ArrayLike) -> float | None:
    """Normalised cross-entropy, from two `[words]`. None if all are correct, or all wrong.

    1 is perfect, and 0 is as good as giving every word the accuracy.
    """
    sure, right = np.clip(confidence, _LEAST, 1 - _LEAST), np.asarray(is_correct, bool)
    if right.all() or not right.any():
        return None
    constant = np.log(np.where(right, right.mean(), 1 - right.mean())).sum()
    return float(1 - np.log(np.where(right, sure, 1 - sure)).sum() / constant)


def reliability(confidence: ArrayLike, is_correct: ArrayLike) -> list[Bin]:
    """A reliability diagram, from two `[words]`: a bin for each tenth that has any words."""
    sure, right = np.clip(confidence, 0, 1), np.asarray(is_correct, bool)
    bins = np.minimum(sure * _BINS, _BINS - 1).astype(np.int64)
    members = (bins == each for each in np.unique(bins))
    return [Bin(int(x.sum()), float(sure[x].mean()), float(right[x].mean())) for x in members]


@compiled
def _matched(expected: Ints, found: Ints) -> Bools:
    """From the end, a tie goes to a match or substitution, and then to an insertion."""
    moves = np.zeros((len(expected), len(found)), np.uint8)
    costs = np.arange(len(found) + 1) * _GAP
    for row in range(len(expected)):
        diagonal, costs[0] = costs[0], costs[0] + _GAP
        for column in range(len(found)):
            best = diagonal + (0 if expected[row] == found[column] else _SUBSTITUTION)
            diagonal = costs[column + 1]
            if costs[column] + _GAP < best:
                best, moves[row, column] = costs[column] + _GAP, 1
            if diagonal + _GAP < best:
                best, moves[row, column] = diagonal + _GAP, 2
            costs[column + 1] = best
    is_correct = np.zeros(len(found), np.bool_)
    row, column = len(expected) - 1, len(found) - 1
    while row >= 0 and column >= 0:
        move = moves[row, column]
        is_correct[column] = move == 0 and expected[row] == found[column]
        row, column = row - (move != 1), column - (move != 2)
    return is_correct
