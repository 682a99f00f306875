"""Push-forward (Auli et al. 2013; Kumar et al. 2017), on a batch of lattices as one forest.

Each node takes the history of the best path into it, and each arc is scored after its source's
history. That is exact for an n-best list, whose nodes have one history each.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rescore.lattice.paths import NO_LABEL, best_forward
from rescore.lm.interface import Forest, LanguageModel, States, WordTable
from rescore.pipeline.jobs import Estimated, Scored
from rescore.utils.arrays import Bools, Ints
from rescore.utils.compiled import in_place
from rescore.utils.numbering import empty_slots, number_of

_FRESH, _CARRIED = ~0, ~1


class PushForward:
    """Scores batches with one model. `carried` is its state after the last best path so far."""

    def __init__(
        self,
        model: LanguageModel[Any],
        table: WordTable,
        carried: States | None = None,
        *,
        traced: bool = False,
    ) -> None:
        self._model, self._table, self._is_traced = model, table, traced
        self.carried = carried or model.start()

    def score(
        self, batch: Sequence[Estimated], follows: Sequence[bool], needed: Sequence[Bools] = ()
    ) -> list[Scored]:
        """Scores every arc. Where `follows[i]`, lattice `i` goes on from the one before.

        Its context is that lattice's best path. With `needed`, `[arcs]` for each lattice, only
        those arcs are sure to get their true scores.
        """
        forest, arc_nodes, previous = history_forest(batch, follows, self._table)
        if needed:
            forest = replace(forest, needed=on_nodes(needed, arc_nodes, len(forest)))
        starts = self._model.start().join([self.carried])
        scores = self._model.score(starts, forest, np.array([previous]))
        self.carried = scores.states
        # Arcs without a label have node -1, which reaches this last row.
        logp = np.pad(scores.logp, ((0, 1), (0, 0)))
        known = np.pad(scores.known, ((0, 1), (0, 0)), constant_values=True)
        traces = scores.traces if self._is_traced else {}
        return [
            Scored(
                estimated.lattice,
                estimated.labels,
                logp[nodes],
                known[nodes],
                {column: trace.take(nodes) for column, trace in traces.items()},
            )
            for estimated, nodes in zip(batch, arc_nodes, strict=True)
        ]


def history_forest(
    batch: Sequence[Estimated], follows: Sequence[bool], table: WordTable
) -> tuple[Forest, list[Ints], int]:
    """The forest of a batch, each lattice's `[arcs]` of nodes, and the end of the last best path.

    Start state 0 is fresh, and 1 is carried from the batch before.
    """
    parents, words, arc_nodes = [], [], []
    size, previous = 0, _CARRIED
    for estimated, has_context in zip(batch, follows, strict=True):
        root = previous if has_context else _FRESH
        parent, word, arc_node, previous = history_tree(estimated, root, size)
        parents.append(parent)
        words.append(word)
        arc_nodes.append(arc_node)
        size += len(word)
    return Forest(np.concatenate(parents), np.concatenate(words), table), arc_nodes, previous


def on_nodes(marks: Sequence[Bools], arc_nodes: Sequence[Ints], nodes: int) -> Bools:
    """`[nodes]`: those of a `history_forest` that have a marked arc in any lattice."""
    is_marked = np.zeros(nodes + 1, bool)
    is_marked[np.concatenate(arc_nodes)[np.concatenate(marks)]] = True
    return is_marked[:-1]


def history_tree(
    estimated: Estimated, root: int = ~0, first: int = 0
) -> tuple[Ints, Ints, Ints, int]:
    """Forest nodes from `first` on, one for each distinct history and label.

    Returns their parents and words, each arc's node, and the node that ends the best path.
    """
    source, target = estimated.lattice.source, estimated.lattice.target
    _, entry = best_forward(source, target, estimated.estimate)
    history, arc_node = np.full(len(entry), root), np.full(len(source), -1)
    nodes, slots = np.empty((2, len(source)), np.int64), empty_slots(len(source))
    count = _grow_tree(
        source, target, estimated.labels, entry, first, history, arc_node, nodes, slots
    )
    return nodes[0, :count], nodes[1, :count], arc_node, int(history[-1])


@in_place
def _grow_tree(
    source: Ints,
    target: Ints,
    labels: Ints,
    entry: Ints,
    first: int,
    history: Ints,
    arc_node: Ints,
    nodes: Ints,
    slots: Ints,
) -> int:
    """Fills in `history`, `arc_node`, and the parents and words in `nodes`. Returns their count."""
    count = 0
    for arc in range(len(source)):
        node, label = history[source[arc]], labels[arc]
        if label != NO_LABEL:
            nodes[0, count], nodes[1, count] = node, label
            number = number_of(slots, node << 32 | label, count)
            count += number == count
            node = arc_node[arc] = first + number
        if entry[target[arc]] == arc:
            history[target[arc]] = node
    return count
