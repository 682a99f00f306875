"""Exact composition of lattices with a model that has finitely many states, such as an n-gram.

A token is a node and a model state. All the lattices of a batch pass their tokens along together,
one level at a time, so the work is done on large arrays.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rescore.arrays import GrowingArray, Ints, ranges
from rescore.compiled import compiled
from rescore.lm.interface import LanguageModel
from rescore.lm.table import WordTable
from rescore.search.automaton import START, Automaton
from rescore.search.scored import Labelled, Scored

MAX_COMPOSED_ARCS = 100_000_000
TOO_LARGE = f"scoring it takes over {MAX_COMPOSED_ARCS:,} arcs; prune it first"


def compose(
    model: LanguageModel[Any], table: WordTable, batch: Sequence[Labelled]
) -> Iterator[Scored | None]:
    """Each lattice, split until a node has one state; None if that takes too many arcs."""
    if not batch:
        return
    first_node = np.cumsum([0, *(each.lattice.nodes for each in batch)])
    first_arc = np.cumsum([0, *(len(each.lattice) for each in batch)])
    shift = np.repeat(first_node[:-1], np.diff(first_arc))
    source = np.concatenate([each.lattice.source for each in batch]) + shift
    target = np.concatenate([each.lattice.target for each in batch]) + shift
    labels = np.concatenate([each.labels for each in batch])
    automaton = Automaton(model, table)
    if not (passed := _pass_tokens(automaton, source, target, labels, first_node)):
        for each in batch:
            yield from compose(model, table, [each]) if len(batch) > 1 else [None]
        return

    copies, token_nodes = passed
    token_order, first_token = _grouped(token_nodes, first_node)
    number = np.empty_like(token_order)
    number[token_order] = np.arange(len(number)) - np.repeat(first_token[:-1], np.diff(first_token))
    copy_order, first_copy = _grouped(copies[:, 0], first_arc)
    for place, each in enumerate(batch):
        arcs, before, after, steps = copies[copy_order[first_copy[place] : first_copy[place + 1]]].T
        arcs = arcs - first_arc[place]
        lattice = each.lattice.select(arcs, number[before], number[after])
        yield Scored(
            lattice, each.labels[arcs], automaton.logp.rows[steps], automaton.known.rows[steps]
        )


def _pass_tokens(
    automaton: Automaton, source: Ints, target: Ints, labels: Ints, first_node: Ints
) -> tuple[Ints, Ints] | None:
    """Rows of an arc, its two tokens and its step; and each token's node."""
    level = node_levels(source, target, first_node[-1])[target]
    by_level = np.argsort(level, kind="stable")
    first_token, token_count = np.zeros((2, first_node[-1]), np.int64)
    starts = first_node[:-1]
    first_token[starts], token_count[starts] = np.arange(len(starts)), 1
    tokens, copies = GrowingArray(np.int64), GrowingArray(np.int32, 4)
    tokens.extend(starts << 32 | START)

    for low, high in itertools.pairwise(np.cumsum(np.bincount(level)).tolist()):
        arcs = by_level[low:high]
        counts = token_count[source[arcs]]
        if len(copies) + counts.sum() > MAX_COMPOSED_ARCS:
            return None
        before, arcs = ranges(first_token[source[arcs]], counts), np.repeat(arcs, counts)
        steps = automaton.steps(tokens.rows[before] & 0xFFFFFFFF, labels[arcs])
        arrivals = target[arcs] << 32 | automaton.next_state.rows[steps]
        new_tokens, after = np.unique(arrivals, return_inverse=True)
        nodes, firsts, counts = np.unique(new_tokens >> 32, return_index=True, return_counts=True)
        first_token[nodes], token_count[nodes] = len(tokens) + firsts, counts
        copies.extend(np.stack([arcs, before, len(tokens) + after, steps], 1))
        tokens.extend(new_tokens)
    return copies.rows, tokens.rows >> 32


def _grouped(values: Ints, firsts: Ints) -> tuple[Ints, Ints]:
    """A stable order that groups `values` by their range in `firsts`; and where groups begin."""
    groups = np.searchsorted(firsts, values, "right").astype(np.min_scalar_type(len(firsts)))
    return np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))


@compiled
def node_levels(source: Ints, target: Ints, nodes: int) -> Ints:
    """The number of arcs on the longest path to each node."""
    level = np.zeros(nodes, np.int64)
    for arc in range(len(source)):
        level[target[arc]] = max(level[target[arc]], level[source[arc]] + 1)
    return level
