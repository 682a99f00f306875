"""A baseline for the lattice search: tokens pushed through the networks, level by level.

The frontier of every lattice advances together. A token's outlook is its score plus the n-gram's
best score from its node to the end. Tokens too far behind their lattice's best outlook are
dropped, and those that meet with the same last words are merged.
"""

from collections.abc import Sequence

import numpy as np

from rescore.lattice.lattice import FINAL
from rescore.lattice.paths import NO_LABEL, best_backward, best_path
from rescore.lm.interface import Forest, combine_keys
from rescore.lm.mixture import MixtureStates
from rescore.pipeline.compose import node_levels
from rescore.pipeline.jobs import Estimated
from rescore.pipeline.pipeline import Pipeline
from rescore.pipeline.weighting import arc_scores, weights_for
from rescore.utils.arrays import Floats, Ints, ranges


def start_states(
    search: Pipeline, batch: Sequence[Estimated], follows: Sequence[bool]
) -> MixtureStates:
    """Each lattice starts after the estimated best path through the one before."""
    paths = [each.labels[best_path(each.lattice, each.estimate)] for each in batch]
    chains = [path[path != NO_LABEL] for path in paths]
    ends = np.cumsum([len(chain) for chain in chains]) - 1
    parent = np.arange(ends[-1] + 1) - 1
    parent[np.append(0, ends[:-1] + 1)[~np.array(follows)]] = ~0
    fresh = search.mixture.start()
    after = search.mixture.score(fresh, Forest(parent, np.concatenate(chains), search.table), ends)
    return fresh.join([after.states]).take(np.where(follows, np.arange(len(batch)), 0))


def pass_tokens(
    search: Pipeline, batch: Sequence[Estimated], follows: Sequence[bool], beam: float
) -> list[tuple[list[str], float]]:
    """The words and the total of each lattice's best token."""
    lattices, mixture = [each.lattice for each in batch], search.mixture
    weights = weights_for(search.config, lattices[0])
    width = beam * weights.unit + 1e-6
    first_node = np.cumsum([0, *(each.nodes for each in lattices)])
    shift = np.repeat(first_node[:-1], [len(each) for each in lattices])
    source, target = (
        np.concatenate([getattr(each, end) for each in lattices]) + shift
        for end in ("source", "target")
    )
    labels, estimate = (
        np.concatenate([getattr(each, name) for each in batch]) for name in ("labels", "estimate")
    )
    spelled = [each.words[word] if word > FINAL else "" for each in lattices for word in each.word]
    fixed = np.concatenate([arc_scores(search.config, each, 0.0) for each in lattices])
    backward = np.concatenate(
        [best_backward(each.lattice.source, each.lattice.target, each.estimate) for each in batch]
    )
    level, owner = (
        node_levels(source, target),
        np.repeat(np.arange(len(batch)), np.diff(first_node)),
    )
    by_source = np.argsort(source, kind="stable")
    first_out = np.searchsorted(source[by_source], np.arange(first_node[-1] + 1))

    states = start_states(search, batch, follows)
    node, score, trail = first_node[:-1], np.zeros(len(batch)), np.full(len(batch), -1)
    steps: list[tuple[int, int]] = []  # the step before, and the arc
    for current in range(level.max()):
        floor = np.full(len(batch), -np.inf)
        np.maximum.at(floor, owner[node], score + backward[node] - width)
        is_due = (level[node] == current) & (first_out[node + 1] > first_out[node])
        due = np.flatnonzero(is_due)
        counts = np.diff(first_out)[node[due]]
        tokens, arcs = np.repeat(due, counts), by_source[ranges(first_out[node[due]], counts)]
        hopeful = (
            score[tokens] + estimate[arcs] + backward[target[arcs]] >= floor[owner[node[tokens]]]
        )
        tokens, arcs = tokens[hopeful], arcs[hopeful]

        spoken = labels[arcs] != NO_LABEL
        pairs, pair_rows = np.unique(
            tokens[spoken] << 32 | labels[arcs[spoken]], return_inverse=True
        )
        parents, parent_rows = np.unique(pairs >> 32, return_inverse=True)
        rows, gain = tokens.copy(), fixed[arcs]
        if len(pairs):
            forest = Forest(~parent_rows, pairs & 0xFFFFFFFF, search.table)
            scores = mixture.score(states.take(parents), forest, np.arange(len(pairs)))
            gain[spoken] += weights.lm_scale * mixture.mix(scores.logp, scores.known)[pair_rows]
            rows[spoken] = len(states) + pair_rows
            states = states.join([scores.states])

        waiting = np.flatnonzero(~is_due & (score + backward[node] >= floor[owner[node]]))
        new_trail = len(steps) + np.arange(len(arcs))
        steps += zip(trail[tokens].tolist(), arcs.tolist(), strict=True)
        node, rows = np.append(node[waiting], target[arcs]), np.append(waiting, rows)
        score, trail = (
            np.append(score[waiting], score[tokens] + gain),
            np.append(trail[waiting], new_trail),
        )
        kept = _best_of_each(combine_keys([node, states.keys()[rows]]).view(np.int64), score)
        node, score, trail, states = node[kept], score[kept], trail[kept], states.take(rows[kept])

    results = []
    for token in _best_of_each(owner[node], score):
        words, step = [], trail[token]
        while step >= 0:
            step, arc = steps[step]
            words.append(spelled[arc])
        results.append(([word for word in reversed(words) if word], float(score[token])))
    return results


def _best_of_each(groups: Ints, scores: Floats) -> Ints:
    order = np.lexsort((-scores, groups))
    return order[np.unique(groups[order], return_index=True)[1]]
