"""Scoring with a cascade of models, when only the words of the best path are wanted.

The n-gram models go first, and then the networks, which score only what can still change the
result. The column of a model that is skipped holds the mixture of those before it, so mixing all
the columns gives the best estimate so far.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rescore.config import Config
from rescore.lattice.lattice import FINAL, Lattice
from rescore.lattice.paths import best_path
from rescore.lattice.prune import keep_arcs, within_beam
from rescore.lm.interface import WordTable
from rescore.lm.mixture import Mixture
from rescore.pipeline.jobs import Estimated, Scored
from rescore.pipeline.push_forward import PushForward
from rescore.pipeline.untuned import full_scale
from rescore.pipeline.weighting import weights_for
from rescore.utils import bundled
from rescore.utils.arrays import Bools

# For the lighter of the two bundled networks; `benchmarks/untuned.py` counts what it changes.
_CLOSE_BEAMS = 0.5
_MOST_WEIGHT = 1 / 3


class Cascade:
    """Scores batches as `PushForward` does, and drops the paths that it does not score in full."""

    def __init__(self, mixture: Mixture, config: Config, table: WordTable) -> None:
        self._mixture, self._config = mixture, config
        weights, exponents = mixture.mixing.weights, mixture.mixing.exponents
        used = [at for at, weight in enumerate(weights) if weight or (exponents and exponents[at])]
        networks = [at for at in used if mixture.models[at].spans_sentences]
        self._last, self._ngrams = _for_close_contests(mixture, config)
        turns = [x for x in used if x not in networks], [x for x in networks if x not in self._last]
        self._turns = [
            (columns, PushForward(mixture.part(columns), table))
            for columns in (*turns, self._last)
            if columns
        ]

    def score(self, batch: Sequence[Estimated], follows: Sequence[bool]) -> list[Scored]:
        """Where `follows[i]`, lattice `i` goes on from the one before."""
        bounds = np.cumsum(list(map(len, batch)))
        logp = np.zeros((bounds[-1], len(self._mixture.models)))
        known = np.ones(logp.shape, bool)
        views = zip(batch, np.split(logp, bounds[:-1]), np.split(known, bounds[:-1]), strict=True)
        scored = [Scored(each.lattice, each.labels, *scores) for each, *scores in views]
        needed, done = [np.ones(len(each), bool) for each in batch], list[int]()
        for columns, stage in self._turns:
            if columns is self._last:
                needed = list(map(self._contenders, batch, scored, needed))
            new, arcs = stage.score(batch, follows, needed), np.flatnonzero(np.concatenate(needed))
            logp[np.ix_(arcs, columns)] = np.concatenate([x.logp for x in new])[arcs]
            known[np.ix_(arcs, columns)] = np.concatenate([x.known for x in new])[arcs]
            done += columns
            so_far = self._mixture.part(done).mix(logp[:, done][arcs], known[:, done][arcs])
            logp[np.ix_(arcs, np.delete(np.arange(logp.shape[1]), done))] = so_far[:, None]
            needed = [x & _has_choice(y.lattice, x) for x, y in zip(needed, batch, strict=True)]
        return list(map(_scored_alike, scored, needed))

    def _contenders(self, estimated: Estimated, scored: Scored, needed: Bools) -> Bools:
        """`[arcs]`: those on the paths near the best so far. No arc, if one is far ahead."""
        if not needed.any():
            return needed
        lattice, config = scored.lattice, self._config
        rescored = scored.rescored(self._mixture, config)
        scale = rescored.weights.lm_scale
        profile = lattice.profile if config.is_cautious else None
        if not profile or config.lm_scale is not None:
            scale = max(scale, weights_for(config, lattice).lm_scale)
        elif scale < full_scale(profile):
            return needed  # the speech is not quite familiar, so a model may yet change the scale
        scores = rescored.scores()
        own, other = scored.by_model(self._mixture)[self._ngrams][:, best_path(lattice, scores)]
        if own.sum() > other.sum():
            return needed  # the speech is like its training text, so it may know much better
        close = within_beam(lattice, scores, _CLOSE_BEAMS * config.beam * scale)
        if not _has_choice(lattice, close):
            return np.zeros_like(close)
        if profile:  # the others are measured against the first pass's best
            close[best_path(lattice, estimated.estimate)] = True
        return close


def _for_close_contests(mixture: Mixture, config: Config) -> tuple[list[int], list[int]]:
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
        return [], []
    (weight, lighter, own), (_, _, other) = sorted(pairs)
    return ([lighter], [own, other]) if weight <= _MOST_WEIGHT else ([], [])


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
