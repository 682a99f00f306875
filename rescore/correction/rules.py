"""The confusion model: what the recogniser writes, and what was meant."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rescore.lattice.weights import Column

Words = tuple[str, ...]


class Rule(NamedTuple):
    """`heard`, or any words that fit `pattern`, may be `meant`.

    Where several rules for one change apply, their weights add. So a rule with a context
    adjusts the one without.
    """

    heard: Words = ()
    meant: Words = ()
    before: str = ""
    after: str = ""
    pattern: str = ""
    weight: float = 0.0  # in natural logs of the LM
    # For the reader: how often it was right, of the times that it applied.
    right: int = 0
    seen: int = 0

    def __str__(self) -> str:
        if self.pattern:
            return self.pattern
        sides = ((side, getattr(self, side)) for side in ("before", "after"))
        context = "".join(f", {side} = {word}" for side, word in sides if word)
        return f"{' '.join(self.heard)} → {' '.join(self.meant) or '(nothing)'}{context}"


@dataclass(frozen=True)
class Table:
    rules: Sequence[Rule]
    words: Sequence[str] = ()  # of the references, by which patterns tell a word from a misspelling


class Correction(NamedTuple):
    """A hypothesis's tokens from `start` to `end` are `heard`, and could be `written`."""

    start: int
    end: int
    heard: Words
    written: Words
    rules: tuple[Rule, ...]
    boost: float = 0.0  # what `written` will earn as a listed phrase, though nobody heard it
    column: Column = Column.CORRECTION  # which holds its weight

    @property
    def weight(self) -> float:
        return sum(rule.weight for rule in self.rules)
