"""Composition (Mohri et al. 2002) of lattices with a finite-state model, such as an n-gram.

A token is a node and a model state. All the lattices of a batch pass their tokens along together,
one level at a time, so the work is done on large arrays.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rescore.config import Config
from rescore.lattice.lattice import Lattice
from rescore.lattice.paths import NO_LABEL, best_forward
from rescore.lattice.prune import connected, lowest_within
from rescore.lm.interface import END, Forest, LanguageModel, States, WordTable
from rescore.lm.mixture import Mixture
from rescore.pipeline.jobs import Labelled, Scored
from rescore.pipeline.weighting import arc_scores, beam_unit, weights_for
from rescore.utils.arrays import Bools, Floats, GrowingArray, Ints, stable_order
from rescore.utils.compiled import in_place, inlined
from rescore.utils.numbering import Numbering

_START = 0
_NO_STEP, _SAME_STATE = -1, -1  # the key of the step for an arc without a label, and its result
_COPIES_PER_STEP, _COPIES_PER_CALL = 8, 2000  # of stored states, which take far less time

_Parts = tuple[Floats, Floats, Floats]  # by arc, the rest and the LM's scale; by step, the LM

MAX_COMPOSED_ARCS = 100_000_000
TOO_LARGE = f"scoring it exactly takes over {MAX_COMPOSED_ARCS:,} arcs; prune it first"


@dataclass(frozen=True)
class TokenBeam:
    """How far composition may prune. The mixture and the config's weights rank the tokens."""

    mixture: Mixture
    config: Config
    beam: float  # in natural logs of the LM
    width: int  # tokens at one node


def compose(
    model: LanguageModel[Any],
    table: WordTable,
    batch: Sequence[Labelled],
    token_beam: TokenBeam | None = None,
) -> Iterator[Scored | None]:
    """Scores each lattice, splitting nodes until each has one state of the model.

    It gives None for a lattice that takes over `MAX_COMPOSED_ARCS`. Without a `token_beam`, the
    result is exact.
    """
    if not batch:
        return
    lattices = [each.lattice for each in batch]
    first_node = np.cumsum([0, *(each.nodes for each in lattices)])
    first_arc = np.cumsum([0, *map(len, lattices)])
    shift = np.repeat(first_node[:-1], np.diff(first_arc))
    source = np.concatenate([each.source for each in lattices]) + shift
    target = np.concatenate([each.target for each in lattices]) + shift
    labels = np.concatenate([each.labels for each in batch])
    automaton = _Automaton(model, table, len(labels))
    pruner = _Pruner(token_beam, lattices, automaton, MAX_COMPOSED_ARCS) if token_beam else None
    if not (passed := _pass_tokens(automaton, source, target, labels, first_node, pruner)):
        for each in batch:
            yield from compose(model, table, [each], token_beam) if len(batch) > 1 else [None]
        return

    copies, token_nodes = passed
    if pruner:
        copies = pruner.within_beam(copies, np.isin(token_nodes, first_node - 1))
    token_order, first_token = _grouped(token_nodes, first_node)
    number = np.empty_like(token_order)
    number[token_order] = np.arange(len(number)) - np.repeat(first_token[:-1], np.diff(first_token))
    copy_order, first_copy = _grouped(copies[:, 0], first_arc)
    for place, each in enumerate(batch):
        own = copies.take(copy_order[first_copy[place] : first_copy[place + 1]], 0)
        arcs, before, after, steps = own.T.astype(np.int64, order="C")
        arcs, source, target = arcs - first_arc[place], number[before], number[after]
        if pruner:
            lattice, useful = connected(each.lattice, arcs, source, target, 0, int(target[-1]))
            arcs, steps = arcs[useful], steps[useful]
        else:
            lattice = each.lattice.select(arcs, source, target)
        logp, known = (column.rows.take(steps, 0) for column in (automaton.logp, automaton.known))
        yield Scored(lattice, each.labels[arcs], logp, known)


def node_levels(source: Ints, target: Ints) -> Ints:
    """`[nodes]`: the number of arcs on the longest path to each node."""
    return best_forward(source, target, np.ones(len(source)))[0].astype(np.int64)


class _Automaton:
    """A model as a finite-state machine that is built on demand.

    States are numbered by their keys. A step is a state and a label, and is scored once.
    """

    def __init__(self, model: LanguageModel[Any], table: WordTable, expected_steps: int) -> None:
        if isinstance(model, Mixture) and len(model.models) == 1:
            model = model.models[0]
        self._model, self._table = model, table
        self._steps, self._keys = Numbering(expected_steps), Numbering()
        self._batches: list[States] = [model.start()]
        self._keys.add(self._batches[0].keys().view(np.int64))
        columns = len(model.vocabulary_sizes)
        self.next_state = GrowingArray(np.int64)
        self.logp = GrowingArray(np.float64, columns)
        self.known = GrowingArray(np.bool_, columns)
        self.states = 1
        self._steps.add(np.array([_NO_STEP]))
        self.next_state.extend(np.array([_SAME_STATE]))
        self.logp.extend(np.zeros((1, columns)))
        self.known.extend(np.ones((1, columns), bool))

    def steps(self, keys: Ints) -> Ints:
        """The row of `next_state`, `logp` and `known` for each `state << 32 | label`."""
        steps, new = self._steps.add(keys)
        if len(new):
            keys = keys[new]
            self._unroll(keys >> 32, keys & 0xFFFFFFFF)
        return steps

    def _unroll(self, states: Ints, labels: Ints) -> None:
        nodes = np.arange(len(states))
        scores = self._model.score(self._take(states), Forest(~nodes, labels, self._table), nodes)
        next_state, new = self._keys.add(scores.states.keys().view(np.int64))
        if len(new):
            self._store(scores.states.take(new), len(states))
        next_state[labels == END] = _START
        self.next_state.extend(next_state)
        self.logp.extend(scores.logp)
        self.known.extend(scores.known)

    def _store(self, states: States, steps: int) -> None:
        """Joins batches where that is cheap, so there are few and each state is seldom copied."""
        room = max(_COPIES_PER_STEP * steps, _COPIES_PER_CALL)
        self.states += len(states)
        while self._batches and len(self._batches[-1]) <= max(4 * len(states), room):
            states = self._batches.pop().join([states])
        self._batches.append(states)

    def _take(self, numbers: Ints) -> States:
        if len(self._batches) == 1:
            return self._batches[0].take(numbers)
        parts, order, first, taken = [], np.empty_like(numbers), 0, 0
        for batch in self._batches:
            places = np.flatnonzero((numbers >= first) & (numbers < first + len(batch)))
            parts.append(batch.take(numbers[places] - first))
            order[places] = np.arange(taken, taken + len(places))
            first, taken = first + len(batch), taken + len(places)
        return parts[0].join(parts[1:]).take(order)


class _Pruner:
    """Prunes tokens while they pass, and copies of arcs afterwards.

    A copy is a row of an arc, its two tokens and its step. Token `i` starts lattice `i`.
    """

    def __init__(
        self, near: TokenBeam, lattices: Sequence[Lattice], automaton: _Automaton, most_arcs: int
    ) -> None:
        config, sizes = near.config, [len(lattice) for lattice in lattices]
        self._mixture, self._automaton = near.mixture, automaton
        self._width = min(near.width, max(most_arcs // sum(sizes), 1))
        weights = [weights_for(config, lattice) for lattice in lattices]
        self._beams = [near.beam * beam_unit(config, each) for each in lattices]
        self._rest = np.concatenate([arc_scores(config, each, 0.0) for each in lattices])
        self._scale = np.repeat([1.0 * each.lm_scale for each in weights], sizes)
        self._lm, self._forward = GrowingArray(np.float64), GrowingArray(np.float64)
        self._forward.extend(np.zeros(len(lattices)))

    def likeliest(self, copies: Ints, tokens: Ints) -> tuple[Ints, Ints]:
        """One level's copies and new tokens, without the tokens that a node has no room for.

        Those at one node have the same paths ahead, so they compare without any look-ahead.
        """
        logp, known = (
            each.rows[len(self._lm) :] for each in (self._automaton.logp, self._automaton.known)
        )
        self._lm.extend(self._mixture.mix(logp, known))
        first = len(self._forward)
        forward, kept = np.full(len(tokens), -np.inf), np.zeros(len(tokens), bool)
        _forward(copies, self._parts, self._forward.rows, forward)
        _best_at_each_node(tokens >> 32, forward, np.empty(self._width + 1, np.int64), kept)
        self._forward.extend(forward[kept])
        copies = copies.compress(kept[copies[:, 2] - first], 0)
        copies[:, 2] = first + np.cumsum(kept)[copies[:, 2] - first] - 1
        return copies, tokens[kept]

    def within_beam(self, copies: Ints, is_final: Bools) -> Ints:
        forward, backward = np.full(len(is_final), -np.inf), np.where(is_final, 0.0, -np.inf)
        _backward(copies, self._parts, backward)
        floors = [lowest_within(*each) for each in zip(backward, self._beams, strict=False)]
        forward[: len(floors)], kept = np.negative(floors), np.zeros(len(copies), bool)
        _above(copies, self._parts, forward, backward, kept)
        return copies.compress(kept, 0)

    @property
    def _parts(self) -> _Parts:
        return self._rest, self._scale, self._lm.rows


def _pass_tokens(
    automaton: _Automaton,
    source: Ints,
    target: Ints,
    labels: Ints,
    first_node: Ints,
    pruner: _Pruner | None,
) -> tuple[Ints, Ints] | None:
    """Rows of an arc, its two tokens and its step; and each token's node."""
    level = node_levels(source, target)
    by_level = stable_order(np.argsort(stable_order(level))[target])
    spans = np.zeros((2, first_node[-1]), np.int64)  # each node's first token, and how many
    starts = first_node[:-1]
    _note_spans(starts << 32, 0, spans)
    tokens, copies = GrowingArray(np.int64), GrowingArray(np.int32, 4)
    tokens.extend(starts << 32 | _START)
    latest = np.full((0, 2), -1)  # for each state, the node and number of its last token
    sources, labels, targets = source[by_level], labels[by_level], target[by_level]

    for low, high in itertools.pairwise(np.cumsum(np.bincount(level[target])).tolist()):
        count = spans[1].take(sources[low:high]).sum()
        if len(copies) + count > MAX_COMPOSED_ARCS:
            return None
        rows, keys = np.empty((count, 4), np.int32), np.empty(count, np.int64)
        _depart(low, high, sources, labels, spans, tokens.rows, rows, keys)
        steps = automaton.steps(keys)
        if len(latest) < automaton.states:
            latest = np.full((2 * automaton.states, 2), -1)
        next_state = automaton.next_state.rows
        arrived = _arrive(rows, steps, by_level, targets, next_state, latest, tokens.rows, keys)
        new_tokens = keys[:arrived]
        if pruner:
            rows, new_tokens = pruner.likeliest(rows, new_tokens)
        _note_spans(new_tokens, len(tokens), spans)
        copies.extend(rows)
        tokens.extend(new_tokens)
    return copies.rows, tokens.rows >> 32


@inlined
def _score(copies: Ints, row: int, parts: _Parts) -> float:
    rest, scale, lm = parts
    score: float = rest[copies[row, 0]] + scale[copies[row, 0]] * lm[copies[row, 3]]
    return score


@in_place
def _forward(copies: Ints, parts: _Parts, earlier: Floats, forward: Floats) -> None:
    """Fills in the scores of the tokens that follow those in `earlier`."""
    for row in range(len(copies)):
        token = copies[row, 2] - len(earlier)
        score = earlier[copies[row, 1]] + _score(copies, row, parts)
        if score > forward[token]:
            forward[token] = score


@in_place
def _best_at_each_node(nodes: Ints, forward: Floats, best: Ints, kept: Bools) -> None:
    """Marks the best tokens of each node. `best` has room to rank one more than are kept."""
    held = 0
    for token in range(len(nodes)):
        if token and nodes[token] != nodes[token - 1]:
            held = 0
        place = held
        while place and forward[best[place - 1]] <= forward[token]:
            best[place], place = best[place - 1], place - 1
        best[place], kept[token] = token, True
        if held + 1 < len(best):
            held += 1
        else:
            kept[best[held]] = False


@in_place
def _backward(copies: Ints, parts: _Parts, backward: Floats) -> None:
    for row in range(len(copies) - 1, -1, -1):
        before, score = copies[row, 1], _score(copies, row, parts) + backward[copies[row, 2]]
        if score > backward[before]:
            backward[before] = score


@in_place
def _above(copies: Ints, parts: _Parts, forward: Floats, backward: Floats, kept: Bools) -> None:
    """Marks the copies on paths that score 0 or more. Each lattice starts from minus its floor."""
    for row in range(len(copies)):
        before, after = copies[row, 1], copies[row, 2]
        if forward[before] > -np.inf:
            score = forward[before] + _score(copies, row, parts)
            kept[row] = score + backward[after] >= 0
            if kept[row] and score > forward[after]:
                forward[after] = score


@in_place
def _depart(
    low: int,
    high: int,
    source: Ints,
    labels: Ints,
    spans: Ints,
    tokens: Ints,
    rows: Ints,
    keys: Ints,
) -> None:
    """Begins a row for each of those arcs and each token at its source, with its step's key."""
    row = 0
    for arc in range(low, high):
        first, label = spans[0, source[arc]], labels[arc]
        for token in range(first, first + spans[1, source[arc]]):
            rows[row, 0], rows[row, 1] = arc, token
            keys[row] = _NO_STEP if label == NO_LABEL else tokens[token] << 32 | label
            row += 1


@in_place
def _arrive(
    rows: Ints,
    steps: Ints,
    arcs: Ints,
    target: Ints,
    next_state: Ints,
    latest: Ints,
    tokens: Ints,
    new_tokens: Ints,
) -> int:
    """Ends the rows, which are sorted by target. Fills in the `new_tokens`, and counts them.

    A row's arc, which was a place in `arcs` and `target`, becomes its number in the batch.
    """
    count = 0
    for row in range(len(rows)):
        arc, step = rows[row, 0], steps[row]
        node, state = target[arc], next_state[step]
        if state == _SAME_STATE:
            state = tokens[rows[row, 1]] & 0xFFFFFFFF
        if latest[state, 0] != node:
            latest[state, 0], latest[state, 1], new_tokens[count] = node, count, node << 32 | state
            count += 1
        rows[row, 0], rows[row, 2], rows[row, 3] = arcs[arc], len(tokens) + latest[state, 1], step
    return count


@in_place
def _note_spans(tokens: Ints, first: int, spans: Ints) -> None:
    for place in range(len(tokens) - 1, -1, -1):
        spans[0, tokens[place] >> 32] = first + place
        spans[1, tokens[place] >> 32] += 1


def _grouped(values: Ints, firsts: Ints) -> tuple[Ints, Ints]:
    """A stable order that groups `values` by their range in `firsts`; and where groups begin."""
    groups = np.repeat(np.arange(1, len(firsts)), np.diff(firsts))[values]
    return stable_order(groups), np.cumsum(np.bincount(groups))
