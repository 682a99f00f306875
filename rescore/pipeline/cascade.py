"""Scoring with a cascade of models, when only the words of the best path are wanted.

The n-gram models go first, and then the networks, which score only what can still change the
result. Of the two bundled networks, one follows the other, and both stop short on paths that are
far behind.

The column of a model that is skipped holds the mixture of those before it, so mixing all the
columns gives the best estimate so far.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rescore.config import Config
from rescore.lattice.lattice import FINAL, Lattice
from rescore.lattice.paths import best_path
from rescore.lattice.prune import keep_arcs, within_beam
from rescore.lm.interface import END, NO_NODES, Forest, WordTable, combine_keys
from rescore.lm.mixture import Mixture, MixtureStates
from rescore.pipeline.jobs import Estimated, Scored
from rescore.pipeline.push_forward import history_forest, on_nodes
from rescore.pipeline.untuned import full_scale
from rescore.pipeline.weighting import weights_for
from rescore.utils import bundled
from rescore.utils.arrays import Bools, Floats, Ints

# How far behind a path may be, for the heavier bundled network to read it to its end, and for the
# lighter one to read it at all. `benchmarks/untuned.py` counts what these change.
_HEAVIER_BEAMS, _LIGHTER_BEAMS = 1.0, 0.5
_MOST_WEIGHT = 1 / 3  # of the lighter one

_Columns = tuple[int, ...]


class _Batch:
    """A batch's forest, and the scores of its nodes so far."""

    def __init__(
        self, lattices: Sequence[Estimated], follows: Sequence[bool], table: WordTable, models: int
    ) -> None:
        self.lattices = lattices
        self.forest, self.arc_nodes, self.last = history_forest(lattices, follows, table)
        # Arcs without a label have node -1, which reaches a last row.
        self.logp = np.zeros((len(self.forest) + 1, models))
        self.known = np.ones(self.logp.shape, bool)

    def nodes(self, marks: Sequence[Bools]) -> Bools:
        """`[nodes]`: those of the marked arcs, given `[arcs]` for each lattice."""
        return on_nodes(marks, self.arc_nodes, len(self.forest))

    def scored(self, at: int) -> Scored:
        """One lattice, with the scores so far."""
        each, nodes = self.lattices[at], self.arc_nodes[at]
        return Scored(each.lattice, each.labels, self.logp[nodes], self.known[nodes])

    def lenders(self) -> Ints:
        """For each node of a list, the first in that list with the same last three words."""
        parent, word = self.forest.parent, self.forest.word
        owner = -1 - np.arange(len(word) + 1)  # so the nodes of a graph borrow nothing
        for at, nodes in enumerate(self.arc_nodes):
            if self.lattices[at].lattice.is_tree:
                owner[nodes] = at
        owner[-1] = -1 - len(word)  # arcs without a label wrote there
        before = np.where(parent < 0, END, word[parent.clip(0)])
        earlier = np.where(parent < 0, END, before[parent.clip(0)])
        keys = combine_keys([owner[:-1], word, before, earlier])
        _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
        begins_list = owner[parent.clip(-1)] != owner[:-1]
        return np.where(begins_list, np.arange(len(word)), firsts[numbers])


class Cascade:
    """Scores batches as `PushForward` does, and drops the paths that it does not score in full."""

    def __init__(self, mixture: Mixture, config: Config, table: WordTable) -> None:
        self._mixture, self._config, self._table = mixture, config, table
        weights, exponents = mixture.mixing.weights, mixture.mixing.exponents
        used = [at for at, weight in enumerate(weights) if weight or (exponents and exponents[at])]
        self._lighter, self._pair = _for_close_contests(mixture, config)
        self._ngrams = tuple(at for at in used if not mixture.models[at].spans_sentences)
        self._networks = tuple(at for at in used if at not in (*self._ngrams, *self._lighter))
        self._carried: dict[_Columns, MixtureStates] = {}

    def score(self, lattices: Sequence[Estimated], follows: Sequence[bool]) -> list[Scored]:
        """Where `follows[i]`, lattice `i` goes on from the one before."""
        batch = _Batch(lattices, follows, self._table, len(self._mixture.models))
        needed = [np.ones(len(each), bool) for each in lattices]
        if self._ngrams:
            self._run(self._ngrams, batch, batch.nodes(needed))
            pairs = zip(lattices, needed, strict=True)
            needed = [arcs & _has_choice(each.lattice, arcs) for each, arcs in pairs]
        if self._lighter:
            needed = [
                self._contenders(batch, at, arcs, _LIGHTER_BEAMS)
                for at, arcs in enumerate(self._run_lazily(self._networks, batch, needed))
            ]
        if last := self._lighter or self._networks:
            self._run(last, batch, batch.nodes(needed))
        return [_scored_alike(batch.scored(at), arcs) for at, arcs in enumerate(needed)]

    def _run(
        self, columns: _Columns, batch: _Batch, needed: Bools, keep: Ints = NO_NODES
    ) -> MixtureStates:
        """Scores the needed nodes with those models, and returns the states after `keep`."""
        models = self._mixture.part(columns)
        starts = models.start().join([self._carried.get(columns) or models.start()])
        forest, nodes = replace(batch.forest, needed=needed), np.flatnonzero(needed)
        scores = models.score(starts, forest, np.append(keep, batch.last))
        self._store(columns, batch, nodes, scores.logp[nodes], scores.known[nodes])
        self._carried[columns] = scores.states.take(np.array([len(keep)]))
        return scores.states

    def _run_lazily(self, columns: _Columns, batch: _Batch, needed: list[Bools]) -> list[Bools]:
        """As `_run`, but a hypothesis that is far behind is dropped before it is read to its end.

        Most of one comes after its last difference from the others, and scores much as it does
        there. So at first it borrows those scores. Returns the arcs that are still needed.
        """
        forest, is_needed, lender = batch.forest, batch.nodes(needed), batch.lenders()
        is_read = is_needed & (lender == np.arange(len(forest)))
        # The first pass's best is read whether or not it is context, so batches change nothing.
        for each, nodes, arcs in zip(batch.lattices, batch.arc_nodes, needed, strict=True):
            if arcs.any():
                best = nodes[best_path(each.lattice, each.estimate)]
                is_read[best[best >= 0]] = True
        is_read[forest.ancestors(np.flatnonzero(is_read))] = True
        borrowers = np.flatnonzero(is_needed & ~is_read)
        edge = np.unique(forest.parent[borrowers[is_read[forest.parent[borrowers]]]])
        states = self._run(columns, batch, is_read & is_needed, edge)
        lent = lender[borrowers, None], list(columns)
        self._store(columns, batch, borrowers, batch.logp[lent], batch.known[lent])

        is_borrower = np.append(is_needed & ~is_read, False)
        needed = [
            self._contenders(batch, at, arcs, _HEAVIER_BEAMS) if is_borrower[nodes].any() else arcs
            for at, (arcs, nodes) in enumerate(zip(needed, batch.arc_nodes, strict=True))
        ]
        if len(nodes := np.flatnonzero(batch.nodes(needed) & ~is_read)):
            above = forest.parent[nodes]
            used = np.unique(above[is_read[above]])
            parent = np.where(is_read[above], ~used.searchsorted(above), nodes.searchsorted(above))
            rest, starts = Forest(parent, forest.word[nodes], self._table), edge.searchsorted(used)
            scores = self._mixture.part(columns).score(states.take(starts), rest)
            self._store(columns, batch, nodes, scores.logp, scores.known)
        return needed

    def _store(
        self, columns: _Columns, batch: _Batch, nodes: Ints, logp: Floats, known: Bools
    ) -> None:
        """Stores those models' scores, and the mixture so far in the columns that have none."""
        rows = nodes[:, None]
        batch.logp[rows, list(columns)], batch.known[rows, list(columns)] = logp, known
        order = [*self._ngrams, *self._networks, *self._lighter]
        done = order[: order.index(columns[-1]) + 1]
        so_far = self._mixture.part(done).mix(batch.logp[rows, done], batch.known[rows, done])
        batch.logp[rows, np.delete(np.arange(batch.logp.shape[1]), done)] = so_far[:, None]

    def _contenders(self, batch: _Batch, at: int, needed: Bools, beams: float) -> Bools:
        """A lattice's arcs on the paths near its best so far. No arc, if one is far ahead."""
        if not needed.any():
            return needed
        scored, config = batch.scored(at), self._config
        lattice = scored.lattice
        rescored = scored.rescored(self._mixture, config)
        scale = rescored.weights.lm_scale
        profile = lattice.profile if config.is_cautious else None
        if not profile or config.lm_scale is not None:
            scale = max(scale, weights_for(config, lattice).lm_scale)
        elif scale < full_scale(profile):
            return needed  # the speech is not quite familiar, so a model may yet change the scale
        scores = rescored.scores()
        own, other = scored.by_model(self._mixture)[self._pair][:, best_path(lattice, scores)]
        if own.sum() > other.sum():
            return needed  # the speech is like its training text, so it may know much better
        close = within_beam(lattice, scores, beams * config.beam * scale)
        if not _has_choice(lattice, close):
            return np.zeros_like(close)
        if profile:  # the others are measured against the first pass's best
            close[best_path(lattice, batch.lattices[at].estimate)] = True
        return close


def _for_close_contests(mixture: Mixture, config: Config) -> tuple[_Columns, list[int]]:
    """The column of the lighter bundled network; and of the n-gram of its text, and the other's.

    Both are empty unless all four bundled models are mixed. Nothing foretells the scores of a
    user's own network, which may be the only one that knows the subject.
    """
    mixing = mixture.mixing
    ours = {
        name: at
        for at, name in enumerate(config.models)
        if isinstance(name, Path) and bundled.holds(name) and mixing.weights[at]
    }
    pairs = [
        (mixing.weights[at], at, ours[name.with_suffix(".bin")])
        for name, at in ours.items()
        if name.suffix == ".rnn" and name.with_suffix(".bin") in ours
    ]
    if len(pairs) != 2 or mixing.log_linear or any(mixing.exponents):
        return (), []
    (weight, lighter, own), (_, _, other) = sorted(pairs)
    return ((lighter,), [own, other]) if weight <= _MOST_WEIGHT else ((), [])


def _has_choice(lattice: Lattice, is_kept: Bools) -> bool:
    """Whether the kept arcs may spell more than one text. Copies in a list end at one node."""
    ends = is_kept & (lattice.word == FINAL)
    sources, targets = lattice.source[ends], lattice.target[is_kept & ~ends]
    paths_meet = not lattice.is_tree and len(set(targets.tolist())) < len(targets)
    return paths_meet or len(set(sources.tolist())) > 1


def _scored_alike(scored: Scored, needed: Bools) -> Scored:
    """A path that the last model skipped cannot be compared with those that it scored."""
    if needed.all() or not needed.any():
        return scored
    lattice, arcs = keep_arcs(scored.lattice, needed)
    logp, known = scored.logp[arcs], scored.known[arcs]
    return replace(scored, lattice=lattice, labels=scored.labels[arcs], logp=logp, known=known)
