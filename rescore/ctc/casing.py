"""Writing listed names and phrases as their list does. A CTC model seldom has letter case."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from rescore.ctc.lexicon import folded
from rescore.lattice.lattice import FINAL, Lattice
from rescore.lattice.paths import best_path
from rescore.text.normalize import lower_case


class Casing:
    def __init__(self, phrases: Iterable[tuple[str, ...]]) -> None:
        self._listed = {tuple(map(folded, phrase)): phrase for phrase in phrases}
        self._lengths = sorted({len(phrase) for phrase in self._listed} - {1})

    def applied(self, lattice: Lattice) -> Lattice:
        """A word changes everywhere. A longer phrase changes where the best path says it."""
        assert lattice.times is not None
        keys, (starts, ends) = list(map(folded, lattice.words)), lattice.times.T
        words = [
            _recased(word, *self._listed[key,]) if at > FINAL and (key,) in self._listed else word
            for at, (word, key) in enumerate(zip(lattice.words, keys, strict=True))
        ]
        path, word = best_path(lattice), lattice.word.copy()
        path = path[word[path] > FINAL]
        said = [keys[each] for each in word[path].tolist()]
        for length in self._lengths:
            for at in range(len(said) - length + 1):
                phrase = self._listed.get(tuple(said[at : at + length]), ())
                for arc, listed in zip(path[at : at + length], phrase, strict=False):
                    # Other paths through the same word must agree, or they would share its votes.
                    same = lattice.word == lattice.word[arc]
                    word[same & (starts < ends[arc]) & (ends > starts[arc])] = len(words)
                    words.append(_recased(lattice.words[lattice.word[arc]], listed))
        numbers = {each: at for at, each in enumerate(dict.fromkeys(words))}
        word = np.array([numbers[each] for each in words])[word]
        return replace(lattice, words=list(numbers), word=word)


def _recased(word: str, listed: str) -> str:
    """The recogniser's own punctuation stays around it."""
    at = lower_case(word).find(lower_case(listed))
    return listed if at < 0 else word[:at] + listed + word[at + len(listed) :]
