"""How much of a lattice an output keeps."""

from dataclasses import dataclass, replace

from rescore.formats.registry import Holds
from rescore.lattice.mbr import TooLongError, mbr_decode
from rescore.lattice.paths import best_path, best_paths
from rescore.lattice.utterance import Utterance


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
        elif self.holds is Holds.LIST or self.nbest:
            lattice = lattice.along(best_paths(lattice, self.nbest))
        return replace(utterance, lattice=lattice.for_writing())
