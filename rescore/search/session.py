"""What a recording has left so far, for a pipeline that gets its utterances one call at a time."""

from dataclasses import dataclass, field

from rescore.lm.adaptive.session import AdaptiveSession
from rescore.lm.interface import CONTEXT_BLOCK, States

SEARCHED = -1


@dataclass
class Session:
    # After the last best path: the search's state, and that of each n-best model by its column.
    states: dict[int, States] = field(default_factory=dict)
    adaptive: AdaptiveSession | None = None
    utterances: int = 0

    def make_room(self) -> None:
        """It starts again where a whole recording would be cut into blocks, so the two agree."""
        if self.utterances == CONTEXT_BLOCK:
            self.states, self.adaptive, self.utterances = {}, None, 0
