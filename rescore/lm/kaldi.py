"""Kaldi's `G.carpa` and `G.fst`, scored as Kaldi does when it takes the old LM out.

`G.carpa` backs off exactly. In `G.fst`, each word sequence costs its cheapest path.

Back-off arcs are plain epsilons there, so a path may back off past an n-gram that exists. The FST
is determinised on demand: a state is the set of FST states that the words can reach, each with
what it costs beyond the cheapest.
"""

from pathlib import Path

import numpy as np

from rescore.formats.kaldi.grammar import read_acceptor, read_const_arpa
from rescore.formats.kaldi.symbols import Symbols
from rescore.lm.interface import END, NO_NODES, Forest, RowStates, Scores, TableView
from rescore.text.normalize import SENTENCE_END, SENTENCE_START
from rescore.utils.arrays import Bools, Floats, Ints
from rescore.utils.compiled import compiled, inlined
from rescore.utils.errors import InputError

_SENTENCE_END_ID = -2  # NOT_FOUND is -1

_NONE = -1
_BACKOFF, _CHILDREN, _HEADER = 1, 2, 3  # cells of a node of `G.carpa`, from its probability

# The FST states in one state of `G.fst`: a back-off model of order n needs n. A row holds these
# members in order, padded with -1.
_MOST_MEMBERS = 12
# A member is its FST state, shifted left by 32, and its extra cost in these units.
_COST_UNIT = 2.0**-16
_EPSILON = 0


class _SteppingModel:
    """A model that scores a level at a time. A word without a probability gets minus infinity."""

    spans_sentences = False
    rules_version = 0

    def __init__(self, symbols: Symbols, start: Ints) -> None:
        self.vocabulary_sizes = (len(symbols.ids),)
        self._symbols, self._start = symbols, start
        self._view = TableView(symbols.ids.get)

    def step(self, states: Ints, words: Ints) -> tuple[Floats, Bools, Ints]:
        """Each word's log-probability, whether it is known, and the state after it."""
        raise NotImplementedError

    def knows(self, word: str) -> bool:
        return word in self._symbols.ids

    def start(self) -> RowStates:
        return RowStates(self._start[None])

    def score(self, starts: RowStates, forest: Forest, keep: Ints = NO_NODES) -> Scores[RowStates]:
        words = np.where(
            forest.word == END, _SENTENCE_END_ID, self._view.ids(forest.table)[forest.word]
        )
        if (forest.parent < 0).all():  # as in composition
            logp, known, states = self._after(starts.take(~forest.parent).rows, words)
        else:
            states = starts.after_room_for(len(forest))
            logp, known = np.empty(len(forest)), np.empty(len(forest), bool)
            for nodes in forest.levels():
                before = states[forest.parent[nodes]]
                logp[nodes], known[nodes], states[nodes] = self._after(before, words[nodes])
        return Scores(logp[:, None], known[:, None], RowStates(states).take(keep))

    def _after(self, states: Ints, words: Ints) -> tuple[Floats, Bools, Ints]:
        logp, known, after = self.step(states, words)
        after[words == _SENTENCE_END_ID] = self._start
        return logp, known, after


class ConstArpaModel(_SteppingModel):
    """`G.carpa`. Column `k` of a state is the trie node of the last `k + 1` words, or -1."""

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
        words = np.where(words == _SENTENCE_END_ID, lm.sentence_end, words)
        known = (words >= 0) & (words < len(lm.unigrams))
        known[known] = lm.unigrams[words[known]] != _NONE
        words = np.where(known, words, lm.unknown)
        unigrams = np.where(words >= 0, lm.unigrams[words], _NONE)
        logp, after = _backoff_step(
            lm.cells, lm.cells.view("<f4"), lm.overflow, states, words, unigrams
        )
        after[~known | (lm.order == 1)] = _NONE  # Kaldi forgets the history at an unknown word
        return logp, known, after


@compiled
def _backoff_step(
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


class GrammarFst(_SteppingModel):
    """`G.fst`. A state is the FST states that the words reach, with their extra costs."""

    def __init__(self, path: Path, symbols: Symbols) -> None:
        fst = read_acceptor(path)
        if len(strangers := fst.label[~np.isin(fst.label, [_EPSILON, *symbols.spellings])]):
            raise InputError(
                f"it has word id {strangers.min()}, so it does not fit {symbols.path}", path
            )
        # The lattice and the FST may agree on their ids, while another table misspells them all.
        if fst.backoff_input and not symbols.spellings.get(fst.backoff_input, "#").startswith("#"):
            raise InputError(
                f"its id for #0 is {fst.backoff_input}, so it does not fit {symbols.path}", path
            )
        label = np.where(fst.label == symbols.ids.get("#0"), _EPSILON, fst.label)
        state = np.repeat(np.arange(len(fst.final)), np.diff(fst.first_arc))
        order = np.argsort(state << 32 | label, kind="stable")
        self._path, self._final = path, fst.final
        self._arcs = fst.first_arc, label[order], fst.cost[order], fst.target[order]

        before_closure = np.full((1, _MOST_MEMBERS), -1)
        before_closure[0, 0] = fst.start << 32
        # Every path pays for its way from the start to the cheapest member; the end charges it.
        self._start_logp = 0.0
        logp, _, start = self.step(before_closure, np.array([_EPSILON]))
        self._start_logp = float(logp[0])
        super().__init__(symbols, start[0])

    def step(self, states: Ints, words: Ints) -> tuple[Floats, Bools, Ints]:
        cost, after = _cheapest_step(self._arcs, self._final, states, words)
        if np.isnan(cost).any():
            raise InputError("this FST is too ambiguous for a back-off language model", self._path)
        return self._start_logp * (words == _SENTENCE_END_ID) - cost, np.isfinite(cost), after


Arcs = tuple[Ints, Ints, Floats, Ints]


@compiled
def _cheapest_step(arcs: Arcs, final: Floats, states: Ints, words: Ints) -> tuple[Floats, Ints]:
    """The cost of each word and the state after it. The cost is NaN if a row cannot hold that."""
    costs, after = np.full(len(words), np.inf), np.full(states.shape, -1)
    members, extra = np.empty(_MOST_MEMBERS, np.int64), np.empty(_MOST_MEMBERS)
    for row in range(len(words)):
        count = 0
        for place in range(_MOST_MEMBERS):
            member = states[row, place]
            if member < 0:
                break
            state, cost = member >> 32, (member & 0xFFFFFFFF) * _COST_UNIT
            if words[row] == _SENTENCE_END_ID:
                costs[row] = min(costs[row], cost + final[state])
            elif words[row] == _EPSILON:
                members[count], extra[count], count = state, cost, count + 1
            else:
                count, _ = _follow(arcs, state, cost, words[row], members, extra, count)
        for _ in range(_MOST_MEMBERS):  # bounded, in case epsilons form a negative cycle
            place, has_changed = 0, False
            while place < min(count, _MOST_MEMBERS):
                count, improved = _follow(
                    arcs, members[place], extra[place], _EPSILON, members, extra, count
                )
                place, has_changed = place + 1, has_changed or improved
            if not has_changed:
                break
        if count > _MOST_MEMBERS:
            costs[row] = np.nan
        elif count:
            for place in range(count):
                costs[row] = min(costs[row], extra[place])
            for place in range(count):
                units = int(min((extra[place] - costs[row]) / _COST_UNIT + 0.5, 2.0**32 - 1))
                rank = 0
                for other in range(count):
                    rank += members[other] < members[place]
                after[row, rank] = members[place] << 32 | units
    return costs, after


@inlined
def _follow(
    arcs: Arcs, state: int, cost: float, word: int, members: Ints, extra: Floats, count: int
) -> tuple[int, bool]:
    """Adds where `word` leads from `state`. Returns the count, and whether a member got cheaper."""
    first_arc, label, arc_cost, target = arcs
    end, improved = first_arc[state + 1], False
    arc = _first_at_least(label, first_arc[state], end, word)
    while arc < end and label[arc] == word and count <= _MOST_MEMBERS:
        place, total = 0, cost + arc_cost[arc]
        while place < count and members[place] != target[arc]:
            place += 1
        if place < count and total < extra[place]:
            extra[place], improved = total, True
        elif place == count and total < np.inf:
            if count < _MOST_MEMBERS:
                members[place], extra[place] = target[arc], total
            count += 1
        arc += 1
    return count, improved


@inlined
def _first_at_least(label: Ints, arc: int, end: int, word: int) -> int:
    """A binary search without branches, which the processor could not predict."""
    left = end - arc
    if not left or label[arc] >= word:
        return arc
    while left > 1:
        half = left >> 1
        arc, left = arc + half * int(label[arc + half] < word), left - half
    return arc + 1
