"""`G.carpa`, scored as `lattice-lmrescore-const-arpa` does."""

from pathlib import Path

import numpy as np

from rescore.arrays import Bools, Floats, Ints
from rescore.compiled import compiled
from rescore.errors import InputError
from rescore.formats.kaldi.grammar import read_const_arpa
from rescore.formats.kaldi.symbols import Symbols
from rescore.lm.kaldi.stepping import SENTENCE_END_ID, SteppingModel
from rescore.text.words import SENTENCE_END, SENTENCE_START

_NONE = -1
_BACKOFF, _CHILDREN, _HEADER = 1, 2, 3


class ConstArpaModel(SteppingModel):
    """Column `k` of a state is the trie node of the last `k + 1` words, or -1."""

    def __init__(self, path: Path, symbols: Symbols) -> None:
        self._lm = lm = read_const_arpa(path)
        for word, number in ((SENTENCE_START, lm.sentence_start), (SENTENCE_END, lm.sentence_end)):
            if symbols.ids.get(word, number) != number or number not in symbols.spellings:
                raise InputError(
                    f"its id for {word} is {number}, so it does not fit {symbols.path}", path
                )
        start = np.full(max(lm.order - 1, 1), _NONE)
        start[0] = _checked(lm.cells, lm.unigrams[lm.sentence_start]) if lm.order > 1 else _NONE
        super().__init__(symbols, start)

    def step(self, states: Ints, words: Ints) -> tuple[Floats, Bools, Ints]:
        lm = self._lm
        words = np.where(words == SENTENCE_END_ID, lm.sentence_end, words)
        known = (words >= 0) & (words < len(lm.unigrams))
        known[known] = lm.unigrams[words[known]] != _NONE
        words = np.where(known, words, lm.unknown)
        unigrams = np.where(words >= 0, lm.unigrams[words], _NONE)
        logp, after = _step(lm.cells, lm.cells.view("<f4"), lm.overflow, states, words, unigrams)
        after[~known | (lm.order == 1)] = _NONE  # Kaldi forgets the history at an unknown word
        return logp, known, after


@compiled
def _checked(cells: Ints, node: int) -> int:
    """A node that a damaged file puts out of bounds is treated as absent."""
    fits = 0 <= node <= len(cells) - _HEADER
    return (
        node if fits and 0 <= 2 * cells[node + _CHILDREN] <= len(cells) - node - _HEADER else _NONE
    )


@compiled
def _link(cells: Ints, node: int, word: int) -> int:
    """The cell that links `node` to its child `word`, or -1."""
    low, high = 0, int(cells[node + _CHILDREN])
    while low < high:
        middle = (low + high) // 2
        found = cells[node + _HEADER + 2 * middle]
        if found == word:
            return int(node + _HEADER + 2 * middle + 1)
        low, high = (middle + 1, high) if found < word else (low, middle)
    return _NONE


@compiled
def _child(cells: Ints, overflow: Ints, node: int, link: int) -> int:
    """The node that an odd link leads to."""
    distance = int(cells[link] / 2)
    if distance > 0:
        return _checked(cells, node + distance)
    return _checked(cells, overflow[-distance]) if -distance < len(overflow) else _NONE


@compiled
def _step(
    cells: Ints, floats: Floats, overflow: Ints, states: Ints, words: Ints, unigrams: Ints
) -> tuple[Floats, Ints]:
    width = states.shape[1]
    logp, after = np.full(len(words), -np.inf), np.full((len(words), width + 1), _NONE)
    for row in range(len(words)):
        after[row, 0] = _checked(cells, unigrams[row])
        if after[row, 0] == _NONE:
            continue
        logp[row] = floats[after[row, 0]]
        for column in range(width):  # a longer history overrides a shorter one
            node = states[row, column]
            if node == _NONE:
                continue
            link = _link(cells, node, words[row])
            if link == _NONE:
                logp[row] += floats[node + _BACKOFF]
            elif cells[link] % 2 == 0:
                logp[row] = floats[link]
            else:
                child = after[row, column + 1] = _child(cells, overflow, node, link)
                logp[row] = -np.inf if child == _NONE else floats[child]
        for column in range(width - 1, -1, -1):  # Kaldi keeps only a history with children
            if after[row, column] != _NONE and cells[after[row, column] + _CHILDREN]:
                break
            after[row, column] = _NONE
    return logp, after[:, :width]
