"""Listed phrases on the paths of a lattice: finding them, and writing them in the list's case."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from rescore.lattice.lattice import FINAL, Lattice
from rescore.lattice.paths import NO_LABEL, best_paths, label_arcs
from rescore.text.names import Names, key_of
from rescore.text.normalize import is_non_speech, spoken_words
from rescore.utils.arrays import Bools, Ints

_RECASED_PATHS = 10  # of a lattice that is no list. On the others, each word is judged alone


def recased(lattice: Lattice, names: Names) -> Lattice:
    """The same arcs, with names in the list's case. An arc follows the best path through it."""
    if names.words.isdisjoint(key_of(lattice.words)):
        return lattice
    numbers = {text: at for at, text in reversed(list(enumerate(lattice.words)))}
    words, word = list(lattice.words), lattice.word.copy()

    def number_of(text: str) -> int:
        if text not in numbers:
            numbers[text] = len(words)
            words.append(text)
        return numbers[text]

    is_list, is_open = lattice.is_tree, lattice.word > FINAL
    for path in best_paths(lattice, None if is_list else _RECASED_PATHS):
        arcs, tokens = path[lattice.word[path] > FINAL], lattice.spell(path)
        cased = zip(arcs.tolist(), tokens, names.recased(tokens), strict=True)
        changes = [(arc, new) for arc, old, new in cased if new != old and is_open[arc]]
        is_open[arcs] = False
        for arc, text in changes:
            word[arc] = number_of(text)
            if not is_list:  # copies of the word must agree, or they would split its posterior
                word[copies := is_open & _is_same_word(lattice, arc)] = word[arc]
                is_open &= ~copies
    if is_open.any():
        alone = [number_of(names.recased([text])[0]) for text in lattice.words]
        word[is_open] = np.array(alone)[word[is_open]]
    return replace(lattice, words=words, word=word)


def _is_same_word(lattice: Lattice, arc: int) -> Bools:
    """`[arcs]`: whether each has the word of `arc`, and shares some of its time, if known."""
    same: Bools = lattice.word == lattice.word[arc]
    if lattice.times is not None:
        starts, ends = lattice.times.T
        same &= (starts <= ends[arc]) & (ends >= starts[arc])
    return same


def never_offered(phrases: Sequence[str], lattices: Iterable[Lattice], unit: str) -> list[str]:
    """The phrases that are on no path of any lattice, in their written or their spoken form."""
    numbers: dict[str, int] = {}

    @cache
    def labels_of(token: str) -> list[int]:
        key = key_of([] if is_non_speech(token) else spoken_words(token))
        return [
            numbers.setdefault(x, len(numbers)) for x in ("".join(key) if unit == "char" else key)
        ]

    wanted = {x: [label for token in x.split() for label in labels_of(token)] for x in phrases}
    # A word that is first seen late in the list is likely to be the rarest of its phrase.
    waiting, found = defaultdict[int, list[str]](list), set[str]()
    for phrase, labels in wanted.items():
        waiting[max(labels, default=NO_LABEL)].append(phrase)
    for lattice in lattices:
        word_labels = [
            labels_of(word if at > FINAL else "") for at, word in enumerate(lattice.words)
        ]
        lattice, arcs = label_arcs(lattice, word_labels)
        present = set(arcs.tolist()) - {NO_LABEL}
        for phrase in (each for label in present & waiting.keys() for each in waiting[label]):
            labels = wanted[phrase]
            if phrase not in found and present >= set(labels) and _has(lattice, arcs, labels):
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
