"""A lattice with each model's score on each arc, to which any weights can then be applied."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rescore.arrays import Bools, Floats, Ints
from rescore.config import Config
from rescore.lattice.labels import NO_LABEL
from rescore.lattice.lattice import Lattice
from rescore.lm.mixture import Mixture
from rescore.lm.trace import Trace


@dataclass(frozen=True)
class Labelled:
    """`labels` are entries of a word table. An arc with NO_LABEL bypasses the models."""

    lattice: Lattice
    labels: Ints


@dataclass(frozen=True)
class Scored(Labelled):
    """The lattice still has the first pass's scores. `logp` and `known` are `[arcs, models]`."""

    logp: Floats
    known: Bools
    traces: Mapping[int, Trace] = field(default_factory=dict)  # kept where networks will adapt
    recalled: Floats | None = None  # by the cache, once they have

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

    def rescored(self, mixture: Mixture, settings: Config) -> Lattice:
        lattice, weights = self.lattice, settings.weights_for(self.lattice)
        first_pass, graph, old_weight = lattice.first_pass, lattice.graph, settings.old_lm_weight
        mixed = mixture.mix(self.logp, self.known, self.recalled)
        lm = np.where(self.labels == NO_LABEL, 0.0, mixed)
        if old_weight and (scale := weights.lm_scale + old_weight) > 0:
            # `lm + graph` then interpolates the two LMs, and so has no scale baked in.
            graph = graph + old_weight / scale * (lattice.lm - lm)
            weights = replace(weights, lm_scale=scale)
        elif old_weight:
            first_pass = first_pass + old_weight * (lattice.lm + graph)
        # Formats hold only a penalty for each word, so the rest goes where it ranks paths alike.
        if np.any(further := settings.further_penalties(lattice)):
            if weights.lm_scale:
                graph = graph + further / weights.lm_scale
            else:
                first_pass = first_pass + further
        return replace(lattice, first_pass=first_pass, graph=graph, lm=lm, weights=weights)
