"""The Levenshtein alignment of two sequences of words, in the forms that its users need.

The items may be anything hashable, and are compared as they are, so normalise words first.
"""

import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from rapidfuzz.distance import Levenshtein

from rescore.utils.arrays import Ints

Items: TypeAlias = Sequence[Hashable]

# With a hint, the search widens from the diagonal only as far as it must (Ukkonen 1985).
_edits = partial(Levenshtein.editops, score_hint=0)


class Run(NamedTuple):
    """A stretch of each sequence. They are equal, or lie between two stretches that are."""

    is_equal: bool
    ours: slice
    theirs: slice


def edit_distance(ours: Items, theirs: Items) -> int:
    """The fewest substitutions, deletions and insertions that turn one sequence into the other."""
    return Levenshtein.distance(ours, theirs, score_hint=0)


def edit_counts(ours: Items, theirs: Items) -> tuple[int, int, int]:
    """The substitutions, deletions and insertions that turn `ours` into `theirs`."""
    counts = Counter(edit.tag for edit in _edits(ours, theirs))
    return counts["replace"], counts["delete"], counts["insert"]


def align(ours: Items, theirs: Items) -> Iterator[tuple[int | None, int | None]]:
    """The aligned indices of the two sequences, in order. None stands opposite an extra item.

    >>> list(align("the cat sat".split(), "a cat sat down".split()))
    [(0, 0), (1, 1), (2, 2), (None, 3)]
    """
    for _, start, end, first, last in _edits(ours, theirs).as_opcodes().as_list():
        yield from itertools.zip_longest(range(start, end), range(first, last))


def runs(ours: Items, theirs: Items) -> Iterator[Run]:
    """The alignment as stretches that alternately agree and differ."""
    blocks = _edits(ours, theirs).as_opcodes().as_list()
    for is_equal, group in itertools.groupby(blocks, lambda block: block[0] == "equal"):
        run = list(group)
        yield Run(is_equal, slice(run[0][1], run[-1][2]), slice(run[0][3], run[-1][4]))


def paired(ours: Items | Ints, theirs: Items | Ints, *, only_equal: bool = False) -> Ints:
    """`[2, pairs]`: the indices, in each sequence, of the matches and the substitutions."""
    one, other = (x.tolist() if isinstance(x, np.ndarray) else x for x in (ours, theirs))
    pairs = [
        (a, b)
        for a, b in align(one, other)
        if a is not None and b is not None and (not only_equal or one[a] == other[b])
    ]
    return np.array(pairs, np.int64).reshape(-1, 2).T
