"""Finding phrases on the paths of lattices, in any letter case and punctuation."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from rescore.arrays import Ints
from rescore.lattice.labels import NO_LABEL, label_arcs
from rescore.lattice.lattice import FINAL, Lattice
from rescore.text.characters import split_unspaced
from rescore.text.normalize import lower_case, plain_words
from rescore.text.words import is_non_speech


def never_offered(phrases: Sequence[str], lattices: Iterable[Lattice], unit: str) -> list[str]:
    """The phrases that are on no path of any lattice."""
    numbers: dict[str, int] = {}

    @cache
    def labels_of(text: str) -> list[int]:
        words = [] if is_non_speech(text) else plain_words(lower_case(text))
        words = [x for word in words for x in split_unspaced(word)] if unit == "char" else words
        return [numbers.setdefault(word, len(numbers)) for word in words]

    # A word that is first seen late in the list is likely to be the rarest of its phrase.
    waiting, found = defaultdict[int, list[str]](list), set[str]()
    for phrase in phrases:
        waiting[max(labels_of(phrase), default=NO_LABEL)].append(phrase)
    for lattice in lattices:
        pieces = [labels_of(word if at > FINAL else "") for at, word in enumerate(lattice.words)]
        lattice, labels = label_arcs(lattice, pieces)
        present = set(labels.tolist()) - {NO_LABEL}
        for phrase in (each for label in present & waiting.keys() for each in waiting[label]):
            wanted = labels_of(phrase)
            if phrase not in found and present >= set(wanted) and _has(lattice, labels, wanted):
                found.add(phrase)
    return [phrase for phrase in phrases if phrase not in found]


def _has(lattice: Lattice, labels: Ints, wanted: list[int]) -> bool:
    reached = np.ones(lattice.nodes, bool)
    for label in wanted:
        while (
            silent := (labels == NO_LABEL) & reached[lattice.source] & ~reached[lattice.target]
        ).any():
            reached[lattice.target[silent]] = True
        arcs = (labels == label) & reached[lattice.source]
        reached = np.zeros(lattice.nodes, bool)
        reached[lattice.target[arcs]] = True
    return bool(reached.any())
