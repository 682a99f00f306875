"""Scoring a forest with an n-gram model's hash tables, in a compiled loop.

`kenlm` gives the same scores, but a Python call for each word is most of a lattice search's time.
"""

from pathlib import Path

import numpy as np

from rescore.lm.interface import (
    NO_NODES,
    Forest,
    RowStates,
    Scores,
    TableView,
    WordTable,
)
from rescore.lm.ngram.header import DAMAGED
from rescore.lm.ngram.tables import KEY_FACTOR, NONE, SIGN, WORD_FACTOR, Cells, NgramTables, find
from rescore.lm.word_list import WordList
from rescore.text.normalize import SENTENCE_END, SENTENCE_START
from rescore.utils.arrays import Floats, Ints
from rescore.utils.compiled import in_place, inlined
from rescore.utils.errors import InputError
from rescore.utils.intrinsics import prefetch

LOWEST_LOG10 = -100.0  # a file may say -inf, which a weight of zero would turn into NaN
_UNKNOWN_ID = 0
_LN_10 = np.log(10)
_LARGEST_LOG10 = 1e5
_NODES_AHEAD = 16

Tables = tuple[Cells, Floats, Ints]  # the cells, the same as floats, and where each order's lie


class ProbingModel:
    """A back-off model from an ARPA file or our own `.bin`.

    A state has the last words that can still matter, the latest first, padded with -1. Each is
    packed above the 32 bits of the back-off of the n-gram that it begins.
    """

    spans_sentences = False

    def __init__(self, tables: NgramTables, path: Path, *, sums_as_kenlm: bool = False) -> None:
        """KenLM adds back-offs in 32 bits. Doing so too gives its scores to the last digit."""
        self.vocabulary_sizes = (len(tables.spellings) - 2,)  # <s> and <unk> are not words
        self.form, self.rules_version = tables.form, tables.form.rules_version
        self._path, self._sums = path, np.float32 if sums_as_kenlm else np.float64
        self.word_list = WordList(b"\n".join(tables.spellings))
        if len(self.word_list) != len(tables.spellings):
            raise InputError(DAMAGED, path)
        self._cells, self._tables = tables.cells, tables.places
        self._view = TableView(self._find)
        self._start = np.full(tables.order - 1, NONE)
        start, self._end = (self._find(word) or 0 for word in (SENTENCE_START, SENTENCE_END))
        self._start[0] = start << 32 | int(self._cells[self._tables[0, 0] + 2 * start + 1])

    @property
    def words(self) -> list[str]:
        """Its spellings, without `<unk>`."""
        return self.word_list.words[1:]

    @property
    def tables(self) -> Tables:
        """The arrays that the compiled `step` reads."""
        cells = self._cells.view()
        cells.flags.writeable = False  # as a mapped file is, so that one compiled loop serves both
        return cells, cells.view("<f4"), self._tables

    def ids(self, table: WordTable) -> Ints:
        """The number that `step` takes for each entry of `table`."""
        return np.maximum(self._view.ids(table), _UNKNOWN_ID)

    def knows(self, word: str) -> bool:
        return self._find(word) is not None

    def start(self) -> RowStates:
        return RowStates(self._start[None])

    def score(self, starts: RowStates, forest: Forest, keep: Ints = NO_NODES) -> Scores[RowStates]:
        ids, known = self._view.look_up(forest, _UNKNOWN_ID)
        logp, states = self._walk(starts, forest.parent, ids)
        return Scores(logp[:, None], known[:, None], RowStates(states).take(keep))

    def after_unknown(self) -> Floats:
        """`[ids]`: each word's log-probability after `<unk>`, which leaves no context to go by."""
        ids = np.arange(len(self.word_list))
        parent = np.append(~0, 0 * ids)
        return self._walk(self.start(), parent, np.append(_UNKNOWN_ID, ids))[0][1:]

    def _walk(self, starts: RowStates, parent: Ints, ids: Ints) -> tuple[Floats, Ints]:
        states = starts.after_room_for(len(ids))
        log10: Floats = np.empty(len(ids), self._sums)
        _walk(self.tables, parent, ids, states, self._end, self._start, log10)
        if not (np.abs(log10) < _LARGEST_LOG10).all():  # the tables are too large to check first
            raise InputError(DAMAGED, self._path)
        return _LN_10 * np.maximum(log10, LOWEST_LOG10, dtype=np.float64), states

    def _find(self, word: str) -> int | None:
        return self.word_list.find(word) or None  # `<unk>` is no word


@in_place
def _walk(
    model: Tables, parent: Ints, ids: Ints, states: Ints, end: int, start: Ints, log10: Floats
) -> None:
    """Fills in each node's state and its log10 probability."""
    for node in range(len(ids)):
        if node + _NODES_AHEAD < len(ids) and parent[node + _NODES_AHEAD] < node:
            _prefetch_step(model, states, parent[node + _NODES_AHEAD], ids[node + _NODES_AHEAD])
        step(model, states, parent[node], ids[node], node, log10)
        if ids[node] == end:
            for column in range(len(start)):
                states[node, column] = start[column]


@inlined
def _prefetch_step(model: Tables, states: Ints, before: int, word: int) -> None:
    """Starts to fetch the bigram and the trigram. A longer n-gram is seldom looked up."""
    cells, _, tables = model
    key, width = np.uint64(word), states.shape[1]
    for column in range(2):
        if column == width or states[before, column] == NONE:
            break
        key = key * KEY_FACTOR ^ np.uint64((states[before, column] >> 32) + 1) * WORD_FACTOR
        slot = np.int64(key % np.uint64(tables[column + 1, 1]))
        prefetch(cells, tables[column + 1, 0] + slot * (3 if column + 1 == width else 4))


@inlined
def step(model: Tables, states: Ints, before: int, word: int, node: int, log10: Floats) -> None:
    """Fills in row `node` of `states` and `log10`, for `word` after the state in row `before`."""
    cells, floats, tables = model
    width = states.shape[1]
    key, entry, matched, kept = np.uint64(word), tables[0, 0] + 2 * word, 0, 0
    while matched < width:
        states[node, matched] = word << 32 | np.int64(cells[entry + 1])
        if cells[entry + 1] != SIGN:
            kept = matched + 1
        if states[before, matched] == NONE or cells[entry] & SIGN:
            break
        word = states[before, matched] >> 32
        key = key * KEY_FACTOR ^ np.uint64(word + 1) * WORD_FACTOR
        first, slots = tables[matched + 1, 0], tables[matched + 1, 1]
        longer = find(cells, first, slots, 3 if matched + 1 == width else 4, key)
        if longer == NONE:
            break
        entry, matched = longer, matched + 1
    log10[node] = -abs(floats[entry])
    for column in range(width):
        if column >= matched and states[before, column] != NONE:
            log10[node] += np.uint32(states[before, column] & 0xFFFFFFFF).view(np.float32)
        if column >= kept:
            states[node, column] = NONE
