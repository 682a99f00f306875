"""The errors of the best choice that a lattice allows."""

from dataclasses import replace

import numpy as np

from rescore.errors import InputError
from rescore.lattice.labels import label_arcs
from rescore.lattice.lattice import FINAL, NO_WORD, RESERVED_WORDS, Lattice
from rescore.lattice.oracle import MAX_WORDS, fewest_edits
from rescore.metrics.wer import WordErrors
from rescore.text.comparison import Comparison
from rescore.text.reference import Reference


def oracle_errors(reference: Reference, lattice: Lattice, comparison: Comparison) -> WordErrors:
    numbers: dict[str, int] = {}

    def pieces(graph: Lattice) -> list[list[int]]:
        spelled = map(comparison.words_of, graph.words)
        return [[numbers.setdefault(word, len(numbers)) for word in words] for words in spelled]

    said = _as_lattice(reference)
    said = replace(said, words=comparison.in_context(said.words))
    said, said_labels = label_arcs(said, pieces(said))
    if len(said) > MAX_WORDS:
        raise InputError(f"a reference has over {MAX_WORDS:,} words; split it into utterances")
    return WordErrors(*fewest_edits(*label_arcs(lattice, pieces(lattice)), said, said_labels))


def _as_lattice(reference: Reference) -> Lattice:
    words = list(RESERVED_WORDS)
    arcs: list[tuple[int, int, int]] = []
    node = 0
    for part in reference.parts:
        readings = ((part,),) if isinstance(part, str) else part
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
