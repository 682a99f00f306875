"""How much of a lattice an output keeps."""

from dataclasses import dataclass, replace

import numpy as np

from rescore.formats.registry import Holds
from rescore.lattice.lattice import Lattice
from rescore.lattice.mbr import TooLongError, mbr_decode
from rescore.lattice.nbest import are_ranks, totals
from rescore.lattice.paths import best_path, best_paths
from rescore.lattice.utterance import Utterance

_SUREST = 0.999


@dataclass(frozen=True)
class Reduction:
    holds: Holds = Holds.LATTICE
    nbest: int | None = None
    mbr: bool = False
    has_confidences: bool = False  # of words

    @property
    def is_one_path(self) -> bool:
        return self.holds in (Holds.PATH, Holds.TIMED_PATH)

    @property
    def is_best_path(self) -> bool:
        """Whether the other paths have no say in it, as they do in a confidence."""
        return self.holds is Holds.PATH and not self.mbr

    def __call__(self, utterance: Utterance) -> Utterance:
        lattice = utterance.lattice
        if self.is_best_path:
            lattice = lattice.along([best_path(lattice)])
        elif self.is_one_path:
            try:
                lattice = mbr_decode(lattice, minimise_risk=self.mbr)
            except TooLongError as error:
                raise utterance.error(str(error)) from error
            if not utterance.is_rescored:
                lattice = _doubting(lattice, utterance.lattice)
        elif self.holds is Holds.LIST or self.nbest:
            lattice = lattice.along(best_paths(lattice, self.nbest))
        return replace(utterance, lattice=lattice.for_writing())


def _doubting(path: Lattice, given: Lattice) -> Lattice:
    """A list's few hypotheses make no word certain, and without scores they give no posteriors."""
    if path.confidence is None or given.is_one_path or not given.is_tree:
        return path
    is_unscored = are_ranks(score for _, score in totals(given))
    return replace(path, confidence=np.minimum(path.confidence, np.nan if is_unscored else _SUREST))
