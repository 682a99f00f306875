"""Word errors."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rapidfuzz.distance import Levenshtein

from rescore.text.comparison import Comparison
from rescore.text.reference import Reference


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


def total(utterances: Iterable[WordErrors]) -> WordErrors:
    return sum(utterances, WordErrors())


def count_errors(reference: Reference, tokens: Sequence[str], comparison: Comparison) -> WordErrors:
    if reference.has_choices:
        # Imported here so that plain references need no compiled code.
        from rescore.lattice.nbest import Hypothesis, from_nbest
        from rescore.metrics.oracle import oracle_errors

        return oracle_errors(reference, from_nbest([Hypothesis(tokens)]), comparison)
    words = comparison.words(reference.tokens())
    edits = Counter(edit.tag for edit in Levenshtein.editops(words, comparison.words(tokens)))
    return WordErrors(edits["replace"], edits["delete"], edits["insert"], len(words))
