"""Errors on a list's words, and on the others: B-WER and U-WER (Le et al. 2021)."""

from collections.abc import Container, Sequence

from rescore.metrics.alignment import align
from rescore.metrics.wer import WordErrors
from rescore.text.comparison import Comparison
from rescore.text.reference import Reference


def listed_errors(
    reference: Reference, tokens: Sequence[str], comparison: Comparison, listed: Container[str]
) -> WordErrors:
    """The part of `count_errors` that falls on the `listed` words, as `comparison` spells them.

    A substitution or a deletion goes by the reference's word, and an insertion by its own.
    """
    pairs = [x for x in align(reference, tokens, comparison) if (x[0] or x[1]) in listed]
    return WordErrors(
        substitutions=sum(bool(said and heard) and said != heard for said, heard in pairs),
        deletions=sum(not heard for _, heard in pairs),
        insertions=sum(not said for said, _ in pairs),
        words=sum(bool(said) for said, _ in pairs),
    )
