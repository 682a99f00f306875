"""The `.bin` files of `train ngram`, read in place by a compiled loop.

`kenlm` gives the same scores, but a Python call for each word is most of a lattice search's time.
"""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rescore.arrays import Floats, Ints
from rescore.compiled import compiled
from rescore.errors import InputError
from rescore.lm.interface import NO_NODES, Forest, Scores
from rescore.lm.ngram.header import KEY_FACTOR, WORD_FACTOR, NgramHeader, table_offsets, table_slots
from rescore.lm.row_states import RowStates
from rescore.lm.table import NOT_FOUND, TableView
from rescore.text.words import SENTENCE_END, SENTENCE_START

Cells = NDArray[np.uint32]

_UNKNOWN_ID = 0
_NONE = -1
_SIGN = 1 << 31
_LN_10 = np.log(10)
_LARGEST_LOG10 = 1e4


class ProbingModel:
    """A state has the last words that can still matter, the latest first, padded with -1.

    Each is packed above the 32 bits of the back-off of the n-gram that it begins.
    """

    spans_sentences = False

    def __init__(self, path: Path, header: NgramHeader) -> None:
        self.vocabulary_sizes = (header.unigrams - 2,)  # <s> and <unk> are not words
        self.form, self.rules_version = header.form, header.rules_version
        self._path = path
        *tables, end = table_offsets(header.counts)
        data = np.asarray(np.memmap(path, np.uint8, "r"))
        words = data[end:].tobytes().decode(errors="replace").split("\0")[:-1]
        self._ids = {word: number for number, word in enumerate(words) if number != _UNKNOWN_ID}
        if len(words) != header.unigrams or not {SENTENCE_START, SENTENCE_END} <= self._ids.keys():
            raise InputError("the n-gram model is truncated or damaged", path)
        self._cells: Cells = data[:end].view("<u4")
        slots = map(table_slots, header.counts)
        self._tables = np.array([(at // 4, size) for at, size in zip(tables, slots, strict=True)])
        self._view = TableView(self._ids.get)
        self._start = np.full(len(header.counts) - 1, _NONE)
        start = self._ids[SENTENCE_START]
        self._start[0] = start << 32 | int(self._cells[self._tables[0, 0] + 2 * start + 1])

    @property
    def words(self) -> list[str]:
        return list(self._ids)

    def knows(self, word: str) -> bool:
        return word in self._ids

    def start(self) -> RowStates:
        return RowStates(self._start[None])

    def score(self, starts: RowStates, forest: Forest, keep: Ints = NO_NODES) -> Scores[RowStates]:
        ids = self._view.ids(forest.table)[forest.word]
        known = ids != NOT_FOUND
        ids[~known] = _UNKNOWN_ID
        states = starts.after_room_for(len(forest))
        model = self._cells, self._cells.view("<f4"), self._tables
        log10 = _walk(model, forest.parent, ids, states, self._ids[SENTENCE_END], self._start)
        if not (np.abs(log10) < _LARGEST_LOG10).all():  # the tables are too large to check first
            raise InputError("the n-gram model is truncated or damaged", self._path)
        return Scores(_LN_10 * log10[:, None], known[:, None], RowStates(states[keep]))


@compiled
def _walk(
    model: tuple[Cells, Floats, Ints], parent: Ints, ids: Ints, states: Ints, end: int, start: Ints
) -> Floats:
    """Fills in each node's state, and returns its log10 probability."""
    cells, floats, tables = model
    log10, width = np.empty(len(ids)), states.shape[1]
    backoff = np.empty(1, np.uint32)
    backoff_value = backoff.view(np.float32)
    for node in range(len(ids)):
        before, word = parent[node], ids[node]
        key, entry, matched, kept = np.uint64(word), tables[0, 0] + 2 * word, 0, 0
        while matched < width:
            states[node, matched] = word << 32 | np.int64(cells[entry + 1])
            if cells[entry + 1] != _SIGN:  # a back-off of -0.0 marks an n-gram that is no context
                kept = matched + 1
            # The probability's sign bit marks an n-gram that no longer one ends in.
            if states[before, matched] == _NONE or cells[entry] & _SIGN:
                break
            word = states[before, matched] >> 32
            key = key * KEY_FACTOR ^ np.uint64(word + 1) * WORD_FACTOR
            first, slots = tables[matched + 1, 0], tables[matched + 1, 1]
            longer = _find(cells, first, slots, 3 if matched + 1 == width else 4, key)
            if longer == _NONE:
                break
            entry, matched = longer, matched + 1
        log10[node] = -abs(floats[entry])
        for column in range(width):
            if column >= matched and states[before, column] != _NONE:
                backoff[0] = states[before, column] & 0xFFFFFFFF
                log10[node] += backoff_value[0]
            if ids[node] == end:
                states[node, column] = start[column]
            elif column >= kept:
                states[node, column] = _NONE
    return log10


@compiled
def _find(cells: Cells, first: int, slots: int, slot_cells: int, key: Any) -> int:
    """The cell of the n-gram's probability, or -1."""
    slot = np.int64(key % np.uint64(slots))
    for _ in range(slots):
        cell = first + slot * slot_cells
        found = np.uint64(cells[cell]) | np.uint64(cells[cell + 1]) << np.uint64(32)
        if found == key or found == 0:
            return int(cell + 2) if found else _NONE
        slot = slot + 1 if slot + 1 < slots else np.int64(0)
    return _NONE
