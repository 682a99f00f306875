"""What was said in an utterance."""

from dataclasses import dataclass

Choice = tuple[tuple[str, ...], ...]  # any one of these word sequences, which may be empty


@dataclass(frozen=True)
class Reference:
    parts: tuple[str | Choice, ...]

    @property
    def has_choices(self) -> bool:
        return not all(isinstance(part, str) for part in self.parts)

    def tokens(self) -> list[str]:
        """The reading that takes the first of each choice."""
        return [
            token
            for part in self.parts
            for token in ((part,) if isinstance(part, str) else part[0])
        ]
