"""Word errors: their count, which words they are, and B-WER and U-WER (Le et al. 2021)."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import astuple, dataclass
from itertools import zip_longest

from rapidfuzz.distance import Levenshtein

from rescore.text.comparison import Comparison
from rescore.text.reference import Reference

Pair = tuple[str, str]  # what was said and what was heard; one of them may be empty


@dataclass(frozen=True)
class WordErrors:
    substitutions: int = 0
    deletions: int = 0
    insertions: int = 0
    words: int = 0

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    @property
    def wer(self) -> float | None:
        """In percent. Errors against a reference without words have no rate."""
        if not self.words:
            return None if self.errors else 0.0
        return 100 * self.errors / self.words

    def __add__(self, other: "WordErrors") -> "WordErrors":
        return WordErrors(
            self.substitutions + other.substitutions,
            self.deletions + other.deletions,
            self.insertions + other.insertions,
            self.words + other.words,
        )

    def __sub__(self, other: "WordErrors") -> "WordErrors":
        return self + WordErrors(*(-count for count in astuple(other)))


def total(utterances: Iterable[WordErrors]) -> WordErrors:
    return sum(utterances, WordErrors())


def count_errors(reference: Reference, tokens: Sequence[str], comparison: Comparison) -> WordErrors:
    if reference.has_choices and not comparison.needs_sentences:
        # Imported here so that plain references need no compiled code.
        from rescore.metrics.oracle import match_tokens

        return match_tokens(reference, tokens, comparison).errors
    words = closest_reading(reference, tokens, comparison)
    edits = Counter(edit.tag for edit in Levenshtein.editops(words, comparison.words(tokens)))
    return WordErrors(edits["replace"], edits["delete"], edits["insert"], len(words))


def count_each(
    reference: Reference, transcripts: Iterable[Sequence[str]], comparison: Comparison
) -> list[int]:
    """Only how many errors each has, which is quicker."""
    if reference.has_choices:
        return [count_errors(reference, tokens, comparison).errors for tokens in transcripts]
    said = comparison.words(reference.tokens())
    # With a hint, the search widens from the diagonal only as far as it must (Ukkonen 1985).
    return [Levenshtein.distance(said, comparison.words(x), score_hint=0) for x in transcripts]


def closest_reading(
    reference: Reference, tokens: Sequence[str], comparison: Comparison
) -> list[str]:
    """The reference's normalised words, with each of its choices made to suit `tokens`."""
    if not reference.has_choices:
        return comparison.words(reference.tokens())
    from rescore.metrics.oracle import match_tokens

    return match_tokens(reference, tokens, comparison).said


def align(reference: Reference, tokens: Sequence[str], comparison: Comparison) -> list[Pair]:
    """As many pairs differ as `count_errors` counts."""
    said, heard = closest_reading(reference, tokens, comparison), comparison.words(tokens)
    return [
        pair
        for _, start, end, first, last in Levenshtein.opcodes(said, heard).as_list()
        for pair in zip_longest(said[start:end], heard[first:last], fillvalue="")
    ]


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
