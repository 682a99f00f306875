"""What was done to a model's training text, and so must be done to the text that it scores."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TextForm:
    rules_version: int = 0  # of `--normalize`, or 0
    in_pieces: bool = False
    is_reversed: bool = False

    @property
    def format_version(self) -> int:
        """The oldest version of a model file that can say this."""
        return 2 if self.in_pieces or self.is_reversed else 1
