"""A reference transcript, which may have alternatives, optional words and times."""

from dataclasses import dataclass
from typing import NamedTuple

Choice = tuple[tuple[str, ...], ...]  # any one of these word sequences, which may be empty


class OptionalWord(str):
    """A token such as `(uh)` in NIST's formats, which is correct if it is left out."""


class Segment(NamedTuple):
    """A stretch of one channel of a recording, in seconds."""

    file: str
    channel: str
    start: float
    end: float
    is_ignored: bool = False
    speaker: str | None = None


@dataclass(frozen=True)
class Reference:
    """The correct transcript of an utterance. Each of its parts is a token, or a choice."""

    parts: tuple[str | Choice, ...]
    segment: Segment | None = None
    midpoints: tuple[float, ...] | None = None  # the time of each part
    ignored: tuple[tuple[float, float], ...] = ()  # spans of the utterance that are not scored
    # Where one timed segment gives way to the next: the time, and the number of parts before it.
    boundaries: tuple[tuple[float, int], ...] = ()

    @property
    def has_choices(self) -> bool:
        """Whether it has alternatives or optional words."""
        return any(type(part) is not str for part in self.parts)

    @property
    def is_ignored(self) -> bool:
        """Whether the whole utterance is left out of scoring."""
        return bool(self.segment and self.segment.is_ignored)

    def choices(self) -> list[Choice]:
        """Each part as a choice, even if it has one reading."""
        return [((part,),) if isinstance(part, str) else part for part in self.parts]

    def tokens(self) -> list[str]:
        """The reading that takes the first of each choice."""
        return [token for readings in self.choices() for token in readings[0]]

    def or_omitted(self) -> "Reference":
        """The reference, with each optional word as a choice of the bare word or nothing."""
        parts = (((x[1:-1],), ()) if isinstance(x, OptionalWord) else x for x in self.parts)
        return Reference(tuple(parts))
