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
                lattice = _never_certain(lattice, utterance.lattice)
        elif self.holds is Holds.LIST or self.nbest:
            lattice = lattice.along(best_paths(lattice, self.nbest))
        return replace(utterance, lattice=lattice.for_writing())


def _never_certain(path: Lattice, given: Lattice) -> Lattice:
    """Raw posteriors stop short of 1, since they leave out all that the recogniser pruned."""
    if given.is_one_path:
        # One path of Kaldi's is a pruned lattice like its others, and Kaldi gives it posteriors.
        return replace(path, confidence=np.full(len(path), _SUREST)) if given.alignment else path
    is_unscored = given.is_tree and are_ranks(score for _, score in totals(given))
    if is_unscored or path.confidence is None:
        return replace(path, confidence=None)
    return replace(path, confidence=np.minimum(path.confidence, _SUREST))
