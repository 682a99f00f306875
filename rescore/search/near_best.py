"""Pruning a composed batch while it is still rows of numbers, which are cheap, and not lattices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rescore.arrays import Bools, Floats, Ints
from rescore.compiled import compiled
from rescore.lattice.lattice import Lattice
from rescore.lattice.prune import lowest_within
from rescore.lm.mixture import Mixture
from rescore.search.automaton import Automaton
from rescore.search.settings import Settings


@dataclass(frozen=True)
class NearBest:
    mixture: Mixture
    settings: Settings
    beam: float  # in natural logs of the LM

    def rows(
        self, lattices: Sequence[Lattice], copies: Ints, tokens: int, automaton: Automaton
    ) -> Bools:
        """Which copies lie on paths within the beam. Token `i` starts lattice `i`."""
        settings, sizes = self.settings, [len(lattice) for lattice in lattices]
        scores = (
            np.concatenate([settings.scores_without_lm(lattice) for lattice in lattices]),
            np.repeat([float(settings.weights_for(each).lm_scale) for each in lattices], sizes),
            self.mixture.mix(automaton.logp.rows, automaton.known.rows),
        )
        backward = _backward(copies, scores, tokens)
        floors = [
            lowest_within(best, self.beam * settings.unit_for(lattice))
            for best, lattice in zip(backward, lattices, strict=False)
        ]
        return _above(copies, scores, backward, np.array(floors))


Parts = tuple[Floats, Floats, Floats]  # by arc, the rest and the LM's scale; by step, the LM


@compiled
def _backward(copies: Ints, scores: Parts, tokens: int) -> Floats:
    rest, scale, lm = scores
    backward, is_last = np.zeros(tokens), np.ones(tokens, np.bool_)
    for row in range(len(copies) - 1, -1, -1):
        arc, before, after, step = copies[row, 0], copies[row, 1], copies[row, 2], copies[row, 3]
        score = rest[arc] + scale[arc] * lm[step] + backward[after]
        if is_last[before] or score > backward[before]:
            backward[before], is_last[before] = score, False
    return backward


@compiled
def _above(copies: Ints, scores: Parts, backward: Floats, floors: Floats) -> Bools:
    """Each lattice's forward scores start from minus its floor."""
    rest, scale, lm = scores
    forward, kept = np.full(len(backward), -np.inf), np.zeros(len(copies), np.bool_)
    for lattice in range(len(floors)):
        forward[lattice] = -floors[lattice]
    for row in range(len(copies)):
        arc, before, after, step = copies[row, 0], copies[row, 1], copies[row, 2], copies[row, 3]
        if forward[before] > -np.inf:
            score = forward[before] + rest[arc] + scale[arc] * lm[step]
            if score + backward[after] >= 0:
                forward[after], kept[row] = max(forward[after], score), True
    return kept
