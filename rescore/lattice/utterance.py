"""What readers give and writers take."""

from dataclasses import dataclass
from pathlib import Path

from rescore.errors import InputError
from rescore.lattice.lattice import Lattice


@dataclass(frozen=True)
class Damage:
    """Why an entry is no lattice, and its bytes, which a writer of the same format can pass on."""

    reason: str
    format: str
    entry: bytes


@dataclass(frozen=True)
class Utterance:
    id: str
    lattice: Lattice
    path: Path | None = None
    line: int | None = None
    recording: str | None = None
    start: float | None = None  # seconds into the recording
    reference: str | None = None  # some list formats carry it
    holds_old_lm: bool = False  # in its graph scores
    is_rescored: bool = False
    damage: Damage | None = None
    channel: str = "1"  # of the recording
    doubt: str | None = None  # what its reader had to assume

    @property
    def fate(self) -> str:
        """What passing it through comes to."""
        if self.damage:
            return f"it stays unchanged in {self.damage.format} output, and is empty in any other"
        return "passing it through unchanged"

    def error(self, message: str) -> InputError:
        return InputError(f"utterance {self.id}: {message}", self.path, self.line)
