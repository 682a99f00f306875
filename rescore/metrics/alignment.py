"""Which words of a transcript are the errors."""

from collections.abc import Sequence
from itertools import zip_longest

from rapidfuzz.distance import Levenshtein

from rescore.metrics.wer import closest_reading
from rescore.text.comparison import Comparison
from rescore.text.reference import Reference

Pair = tuple[str, str]  # what was said and what was heard; one of them may be empty


def align(reference: Reference, tokens: Sequence[str], comparison: Comparison) -> list[Pair]:
    """As many pairs differ as `count_errors` counts."""
    said, heard = closest_reading(reference, tokens, comparison), comparison.words(tokens)
    return [
        pair
        for _, start, end, first, last in Levenshtein.opcodes(said, heard).as_list()
        for pair in zip_longest(said[start:end], heard[first:last], fillvalue="")
    ]
