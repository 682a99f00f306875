"""Word errors: of a transcript, of its listed words (B-WER; Le et al. 2021), and of an oracle."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from rescore.lattice.lattice import FINAL, NO_WORD, RESERVED_WORDS, Lattice
from rescore.lattice.oracle import MARGIN, WHOLE_CELLS, fewest_edits
from rescore.lattice.paths import NO_LABEL, best_paths, label_arcs
from rescore.text import alignment
from rescore.text.comparison import Comparison
from rescore.text.reference import OptionalWord, Reference

Pair = tuple[str, str]  # the reference's word and the hypothesis's; one may be empty


@dataclass(frozen=True)
class WordErrors:
    """Counts of errors, and of the reference's words. They can be added and subtracted."""

    substitutions: int = 0
    deletions: int = 0
    insertions: int = 0
    words: int = 0

    @property
    def errors(self) -> int:
        """Substitutions, deletions and insertions together."""
        return self.substitutions + self.deletions + self.insertions

    @property
    def wer(self) -> float | None:
        """The error rate in percent. None for errors against a reference without words."""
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
    """The sum of the utterances' counts."""
    return sum(utterances, WordErrors())


def count_errors(reference: Reference, tokens: Sequence[str], comparison: Comparison) -> WordErrors:
    """The fewest errors between a transcript and any reading of its reference."""
    if reference.has_choices and not comparison.needs_sentences:
        return _match_tokens(reference, tokens, comparison).errors
    words = closest_reading(reference, tokens, comparison)
    return WordErrors(*alignment.edit_counts(words, comparison.words(tokens)), len(words))


def count_each(
    reference: Reference, transcripts: Iterable[Sequence[str]], comparison: Comparison
) -> list[int]:
    """How many errors each transcript has. It is quicker than counting them by kind."""
    if reference.has_choices:
        return [count_errors(reference, tokens, comparison).errors for tokens in transcripts]
    words = comparison.words(reference.tokens())
    return [alignment.edit_distance(words, comparison.words(x)) for x in transcripts]


def align(reference: Reference, tokens: Sequence[str], comparison: Comparison) -> list[Pair]:
    """The words of both, in aligned pairs. As many pairs differ as `count_errors` counts."""
    right, found = closest_reading(reference, tokens, comparison), comparison.words(tokens)
    return [
        ("" if a is None else right[a], "" if b is None else found[b])
        for a, b in alignment.align(right, found)
    ]


def listed_words(phrases: Iterable[str], comparison: Comparison) -> set[str]:
    """The words of a list's phrases, as `comparison` spells them.

    Whisper's normaliser reads "Raoul's" as "raoul is", which must not make "is" a listed word.
    """
    words = set[str]()
    for token in (token for phrase in phrases for token in phrase.split()):
        parts = comparison.words([token])
        words.update(sorted(parts, key=len)[-1:] if "'" in token else parts)
    return words


def listed_errors(
    reference: Reference, tokens: Sequence[str], comparison: Comparison, listed: Container[str]
) -> WordErrors:
    """The part of `count_errors` that falls on the `listed` words, as `comparison` spells them.

    A substitution or a deletion goes by the reference's word, and an insertion by its own.
    """
    pairs = [x for x in align(reference, tokens, comparison) if (x[0] or x[1]) in listed]
    return WordErrors(
        substitutions=sum(bool(right and found) and right != found for right, found in pairs),
        deletions=sum(not found for _, found in pairs),
        insertions=sum(not right for right, _ in pairs),
        words=sum(bool(right) for right, _ in pairs),
    )


def closest_reading(
    reference: Reference, tokens: Sequence[str], comparison: Comparison
) -> list[str]:
    """The reference's normalised words, with each of its choices made to suit `tokens`."""
    if not reference.has_choices:
        return comparison.words(reference.tokens())
    return _match_tokens(reference, tokens, comparison).reading


def closest_transcript(
    reference: Reference, transcript: Reference, comparison: Comparison
) -> list[str]:
    """The tokens of a hypothesis that has alternatives, each chosen to suit the reference."""
    choices = _as_lattice(transcript if comparison.verbatim else transcript.or_omitted())
    return _closest(reference, choices, comparison).tokens


def oracle_errors(reference: Reference, lattice: Lattice, comparison: Comparison) -> WordErrors:
    """The errors of the lattice's path that is closest to the reference.

    It is exact for a list. For a lattice it is an upper bound, if the lattice is so long that
    `fewest_edits` searches in windows, or if the comparison `needs_sentences`.
    """
    if comparison.needs_sentences:
        texts = [lattice.spell(path) for path in best_paths(lattice)]
        if not lattice.is_tree:
            texts.append(_closest(reference, lattice, comparison).tokens)
        return count_errors(reference, _closest_texts(reference, texts, comparison)[0], comparison)
    size = sum(map(len, map(comparison.words_of, reference.tokens())))
    if lattice.is_tree and size > MARGIN and lattice.nodes * size > WHOLE_CELLS:
        # A list's hypotheses do not meet again, so each needs a window of its own.
        texts = _closest_texts(reference, list(map(lattice.spell, best_paths(lattice))), comparison)
        matches = (_match_tokens(reference, text, comparison, trace=False) for text in texts)
        return min((match.errors for match in matches), key=astuple)
    return _closest(reference, lattice, comparison, trace=False).errors


def fewest(*counts: WordErrors) -> WordErrors:
    """The first of those with the fewest errors.

    This keeps an oracle from being worse than the results that it is shown with. They may have
    words that its lattice lacks, as minimum Bayes risk gives, and its search is not always exact.
    """
    return min(counts, key=lambda each: each.errors)


@dataclass(frozen=True)
class _Match:
    """The closest paths of a lattice and a reference. The lists are empty unless traced."""

    errors: WordErrors
    tokens: list[str]  # of the lattice's path
    reading: list[str]  # of the reference: normalised, without the optional words left out


def _closest_texts(
    reference: Reference, texts: list[list[str]], comparison: Comparison
) -> list[list[str]]:
    counts = count_each(reference, texts, comparison)
    least = min(counts)
    return [text for text, count in zip(texts, counts, strict=True) if count == least]


def _match_tokens(
    reference: Reference, tokens: Sequence[str], comparison: Comparison, *, trace: bool = True
) -> _Match:
    """The reading of the reference that is closest to one transcript."""
    hypothesis = Reference(tuple(comparison.in_context(tokens)))
    return _closest(reference, _as_lattice(hypothesis), comparison, trace=trace)


def _closest(
    reference: Reference, lattice: Lattice, comparison: Comparison, *, trace: bool = True
) -> _Match:
    """The path of the lattice, and the reading of the reference, with the fewest edits between."""
    numbers: dict[str, int] = {}

    def labels_of(tokens: Sequence[str]) -> list[list[int]]:
        spelled = map(comparison.words_of, tokens)
        return [[numbers.setdefault(word, len(numbers)) for word in words] for words in spelled]

    graph = _as_lattice(reference)
    marks = [isinstance(token, OptionalWord) and not comparison.verbatim for token in graph.words]
    bare = [token[1:-1] if mark else token for token, mark in zip(graph.words, marks, strict=True)]
    # The lowest bit carries the mark to each word of a token.
    marked = zip(labels_of(comparison.in_context(bare)), marks, strict=True)
    graph, expected = label_arcs(
        replace(graph, words=bare), [[2 * x + m for x in p] for p, m in marked]
    )
    expected, is_optional = expected >> 1, (expected > 0) & (expected % 2 == 1)
    lattice, labels = label_arcs(lattice, labels_of(lattice.words))
    edits = fewest_edits(
        lattice, labels, graph, expected, is_optional, trace or reference.has_choices
    )

    taken = [step for step, _ in edits.steps] or slice(None)
    words = int(np.count_nonzero(expected[taken] != NO_LABEL))
    spoken = np.array([step for step, met in edits.steps if met or not is_optional[step]], int)
    spellings = list(numbers)
    reading = [spellings[label] for label in expected[spoken] if label != NO_LABEL]
    if comparison.needs_sentences:
        reading = comparison.words(graph.spell(spoken))
    return _Match(
        WordErrors(edits.substitutions, edits.deletions, edits.insertions, words),
        lattice.spell(np.array(edits.path, int)),
        reading,
    )


def _as_lattice(reference: Reference) -> Lattice:
    """Each token is an entry of its own in `words`."""
    words = list(RESERVED_WORDS)
    arcs: list[tuple[int, int, int]] = []
    node = 0
    for readings in reference.parts:
        if isinstance(readings, str):
            arcs.append((node, node + 1, len(words)))
            words.append(readings)
            node += 1
            continue
        fresh = node + 1
        join = fresh + sum(max(len(reading) - 1, 0) for reading in readings)
        for reading in readings:
            inner = range(fresh, fresh + len(reading) - 1)
            numbers = range(len(words), len(words) + len(reading)) or [NO_WORD]
            arcs += zip([node, *inner], [*inner, join], numbers, strict=True)
            words += reading
            fresh += len(inner)
        node = join
    source, target, word = np.array([*arcs, (node, node + 1, FINAL)]).T.copy()
    zeros = np.zeros(len(word))
    return Lattice(words, source, target, word, zeros, zeros, zeros)
