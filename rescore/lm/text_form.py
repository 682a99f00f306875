"""What was done to a model's training text, and so must be done to the text that it scores."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TextForm:
    rules_version: int = 0  # of `--normalize`, or 0
    in_pieces: bool = False
    is_reversed: bool = False
