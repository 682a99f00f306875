"""What the pipeline gives for each utterance, to a batch run, to tuning and to Python alike."""

from dataclasses import dataclass
from functools import cached_property

from rescore.arrays import Ints
from rescore.errors import InputError
from rescore.lattice.lattice import Lattice
from rescore.lattice.paths import best_path
from rescore.lattice.utterance import Utterance
from rescore.search.scored import Scored


@dataclass(frozen=True)
class Rescored:
    index: int  # in the input
    recording: str
    utterance: Utterance  # as it was read
    lattice: Lattice  # with the new scores and weights; as it was read, if there is a fault
    outcome: Scored | InputError
    choices: Lattice  # the utterance's own, or what the search of its emissions found

    @property
    def fault(self) -> InputError | None:
        return self.outcome if isinstance(self.outcome, InputError) else None

    @property
    def scored(self) -> Scored:
        """Each model's score on each arc of `lattice`. Asking for it raises any fault."""
        if isinstance(self.outcome, InputError):
            raise self.outcome
        return self.outcome

    @cached_property
    def best_path(self) -> Ints:
        return best_path(self.lattice)
