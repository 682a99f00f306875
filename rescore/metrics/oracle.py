"""The errors of the best choice that a lattice, or a reference with alternatives, allows."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from rescore.lattice.lattice import FINAL, NO_WORD, RESERVED_WORDS, Lattice
from rescore.lattice.oracle import MARGIN, WHOLE_CELLS, fewest_edits
from rescore.lattice.paths import NO_LABEL, best_paths, label_arcs
from rescore.metrics.wer import WordErrors, count_each, count_errors
from rescore.text.comparison import Comparison
from rescore.text.reference import OptionalWord, Reference


@dataclass(frozen=True)
class Match:
    """The closest paths of a lattice and a reference. The lists are empty unless traced."""

    errors: WordErrors
    heard: list[str]  # tokens
    said: list[str]  # normalised, and without the optional words that were left out


def oracle_errors(reference: Reference, lattice: Lattice, comparison: Comparison) -> WordErrors:
    """Exact for a list. For a lattice, `band` and `needs_sentences` make it an upper bound."""
    if comparison.needs_sentences:
        texts = [lattice.spell(path) for path in best_paths(lattice)]
        if not lattice.is_tree:
            texts.append(closest(reference, lattice, comparison).heard)
        return count_errors(reference, _closest_texts(reference, texts, comparison)[0], comparison)
    size = sum(map(len, map(comparison.words_of, reference.tokens())))
    if lattice.is_tree and size > MARGIN and lattice.nodes * size > WHOLE_CELLS:
        # A list's hypotheses do not meet again, so each needs a band of its own.
        texts = _closest_texts(reference, list(map(lattice.spell, best_paths(lattice))), comparison)
        matches = (match_tokens(reference, text, comparison, trace=False) for text in texts)
        return min((match.errors for match in matches), key=astuple)
    return closest(reference, lattice, comparison, trace=False).errors


def fewest(*counts: WordErrors) -> WordErrors:
    """The first of those with the fewest errors.

    An oracle passes through this beside the results that it is shown with. They may have words
    that its lattice lacks, as minimum Bayes risk gives, and its search is not always exact.
    """
    return min(counts, key=lambda each: each.errors)


def _closest_texts(
    reference: Reference, texts: list[list[str]], comparison: Comparison
) -> list[list[str]]:
    counts = count_each(reference, texts, comparison)
    least = min(counts)
    return [text for text, count in zip(texts, counts, strict=True) if count == least]


def match_tokens(
    reference: Reference, tokens: Sequence[str], comparison: Comparison, *, trace: bool = True
) -> Match:
    """The reading of the reference that is closest to one transcript."""
    heard = Reference(tuple(comparison.in_context(tokens)))
    return closest(reference, as_lattice(heard), comparison, trace=trace)


def closest(
    reference: Reference, lattice: Lattice, comparison: Comparison, *, trace: bool = True
) -> Match:
    """The path of the lattice, and the reading of the reference, with the fewest edits between."""
    numbers: dict[str, int] = {}

    def pieces(tokens: Sequence[str]) -> list[list[int]]:
        spelled = map(comparison.words_of, tokens)
        return [[numbers.setdefault(word, len(numbers)) for word in words] for words in spelled]

    graph = as_lattice(reference)
    marks = [isinstance(token, OptionalWord) and not comparison.verbatim for token in graph.words]
    bare = [token[1:-1] if mark else token for token, mark in zip(graph.words, marks, strict=True)]
    # The lowest bit carries the mark to each word of a token.
    marked = zip(pieces(comparison.in_context(bare)), marks, strict=True)
    graph, said = label_arcs(
        replace(graph, words=bare), [[2 * x + m for x in p] for p, m in marked]
    )
    said, is_optional = said >> 1, (said > 0) & (said % 2 == 1)
    lattice, labels = label_arcs(lattice, pieces(lattice.words))
    edits = fewest_edits(lattice, labels, graph, said, is_optional, trace or reference.has_choices)

    taken = [step for step, _ in edits.steps] or slice(None)
    words = int(np.count_nonzero(said[taken] != NO_LABEL))
    spoken = np.array([step for step, met in edits.steps if met or not is_optional[step]], int)
    spellings = list(numbers)
    reading = [spellings[label] for label in said[spoken] if label != NO_LABEL]
    if comparison.needs_sentences:
        reading = comparison.words(graph.spell(spoken))
    return Match(
        WordErrors(edits.substitutions, edits.deletions, edits.insertions, words),
        lattice.spell(np.array(edits.path, int)),
        reading,
    )


def as_lattice(reference: Reference) -> Lattice:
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
