"""Which words of a transcript are the errors."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
from rapidfuzz.distance import Levenshtein

from rescore.arrays import Ints
from rescore.text.comparison import Comparison
from rescore.text.reference import Reference

Pair = tuple[str, str]  # what was said and what was heard; one of them may be empty
Readings = list[list[str]]


def align(reference: Reference, tokens: Sequence[str], comparison: Comparison) -> list[Pair]:
    """As many pairs differ as `count_errors` counts."""
    heard = comparison.words(tokens)
    if reference.has_choices:
        said = _closest_reading(_normalised(reference, comparison), heard)
    else:
        said = comparison.words(reference.tokens())
    return [
        pair
        for _, start, end, first, last in Levenshtein.opcodes(said, heard).as_list()
        for pair in zip_longest(said[start:end], heard[first:last], fillvalue="")
    ]


def _normalised(reference: Reference, comparison: Comparison) -> list[Readings]:
    parts = [((part,),) if isinstance(part, str) else part for part in reference.parts]
    tokens = iter(comparison.in_context(x for part in parts for reading in part for x in reading))
    return [
        [[word for _ in reading for word in comparison.words_of(next(tokens))] for reading in part]
        for part in parts
    ]


def _closest_reading(parts: list[Readings], heard: list[str]) -> list[str]:
    """A row holds the edits from the parts so far to each prefix of what was heard."""
    words, steps = np.array(heard, object), np.arange(len(heard) + 1)

    def after(row: Ints, reading: list[str], against: np.ndarray) -> Ints:
        for word in reading:
            row = np.minimum(row + 1, np.append(row[0] + 1, row[:-1] + (against != word)))
            row = np.minimum.accumulate(row - steps) + steps
        return row

    row, to_come = steps, []
    for part in reversed(parts):
        if len(part) > 1:
            to_come.append(row[::-1])
        row = np.min([after(row, reading[::-1], words[::-1]) for reading in part], 0)
    row, said = steps, []
    for part in parts:
        rows = [after(row, reading, words) for reading in part]
        best = int((np.array(rows) + to_come.pop()).min(1).argmin()) if len(part) > 1 else 0
        row = rows[best]
        said += part[best]
    return said
