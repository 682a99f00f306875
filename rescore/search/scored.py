"""What the stages make of a lattice: labels, then a guide, then each model's score on each arc."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from rescore.arrays import Bools, Floats, Ints
from rescore.config import Config
from rescore.lattice.labels import NO_LABEL
from rescore.lattice.lattice import Lattice
from rescore.lm.mixture import Mixture
from rescore.lm.trace import Trace
from rescore.search.weighting import with_new_lm


@dataclass(frozen=True)
class Labelled:
    """`labels` are entries of a word table. An arc with NO_LABEL bypasses the models."""

    lattice: Lattice
    labels: Ints

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Guided(Labelled):
    guide: Floats  # the best arc scores so far, which prune and choose the histories


@dataclass(frozen=True)
class Scored(Labelled):
    """The lattice still has the first pass's scores, so any weights can be applied to it.

    `logp` and `known` are `[arcs, models]`.
    """

    logp: Floats
    known: Bools
    traces: Mapping[int, Trace] = field(default_factory=dict)  # kept where networks will adapt
    recalled: Floats | None = None  # by the cache, once they have
    static: "Scored | None" = None  # as it was before they adapted

    def along(self, paths: Sequence[Ints]) -> "Scored":
        """These paths alone, before any adaptation."""
        arcs = np.concatenate(paths)
        traces = {column: trace.take(arcs) for column, trace in self.traces.items()}
        lattice = self.lattice.along(paths)
        return Scored(lattice, self.labels[arcs], self.logp[arcs], self.known[arcs], traces)

    def by_model(self, mixture: Mixture) -> Floats:
        """`[models, arcs]`: what each model alone would add to a path."""
        columns = range(len(mixture.models))
        logp = mixture.mixing.shared(self.logp, self.known, mixture.vocabulary_sizes, columns)
        return np.where(self.labels == NO_LABEL, 0.0, logp)

    def rescored(self, mixture: Mixture, config: Config) -> Lattice:
        mixed = mixture.mix(self.logp, self.known, self.recalled)
        return with_new_lm(config, self.lattice, np.where(self.labels == NO_LABEL, 0.0, mixed))
