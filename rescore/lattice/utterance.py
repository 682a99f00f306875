"""An utterance, which is what readers give and writers take, and its timed words."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

from rescore.lattice.lattice import Lattice
from rescore.text.characters import without_needless_spaces
from rescore.text.normalize import word_key
from rescore.utils.errors import InputError

_Value = TypeVar("_Value")


class Word(NamedTuple):
    """One word of a hypothesis, with its times in seconds.

    `confidence` is the probability that it is right, and every word of a `Result` has one. Only
    there can `start` and `end` be None, if the input has no word times.
    """

    word: str
    start: float | Any  # a float to the type checker, which need not rule out None at each use
    end: float | Any
    confidence: float | None = None
    speaker: str | None = None

    def shifted(self, seconds: float) -> "Word":
        """The same word, so many seconds later."""
        return self._replace(start=self.start + seconds, end=self.end + seconds)


@dataclass(frozen=True)
class Damage:
    """Why an entry is no lattice, and its bytes, which a writer of the same format can pass on."""

    reason: str
    format: str
    entry: bytes


@dataclass(frozen=True)
class Utterance:
    """A lattice, with its id, its place in the input and in a recording, and what came with it."""

    # What a subclass holds that `decode` must search first, such as "emissions".
    to_decode: ClassVar[str | None] = None
    id: str
    lattice: Lattice
    path: Path | None = None
    line: int | None = None
    recording: str | None = None
    start: float | None = None  # seconds into the recording; the times of its words count from it
    reference: str | None = None  # some list formats carry it
    holds_old_lm: bool = False  # in its graph scores
    is_rescored: bool = False
    damage: Damage | None = None
    channel: str = "1"  # of the recording
    warning: str | None = None  # what its reader had to assume
    end: float | None = None  # seconds into the recording
    speaker: str | None = None
    # Word times that are not in the lattice, by the tokens of each hypothesis that has them. In a
    # script without spaces, several timed words make up one token.
    timed: Mapping[tuple[str, ...], Sequence[Word]] = field(default_factory=dict)
    passed_on: str | None = None  # a `jsonl` record of the input's fields that rescoring ignores
    # By their tokens, the texts that have other spaces than plain ones, such as no-break spaces.
    texts: Mapping[tuple[str, ...], str] = field(default_factory=dict)
    is_unspaced: bool = False  # its tokens part a script without spaces, and are joined again
    # A boost list of its own, with any weights.
    phrases: Mapping[str, float | None] = field(default_factory=dict)

    def text_of(self, tokens: Sequence[str]) -> str:
        """A hypothesis as it is written out, with the input's own spacing."""
        text = " ".join(tokens)
        if given := in_any_case(self.texts, tokens):
            spaces = [*re.findall(r"\s+", given), ""]
            text = "".join(token + space for token, space in zip(tokens, spaces, strict=True))
        return without_needless_spaces(text) if self.is_unspaced else text

    @property
    def size(self) -> int:
        """About how many arcs the pipeline will get."""
        return len(self.lattice)

    @property
    def facts(self) -> dict[str, int]:
        """What `rescore info` tells of what there is to decode."""
        return {}

    def content(self) -> Iterator[bytes]:
        """What there is to decode, or its digest, by which a resumed run knows its input."""
        return iter(())

    @property
    def fate(self) -> str:
        """For a warning: what becomes of it in the output, if it cannot be rescored."""
        if self.damage:
            return f"it stays unchanged in {self.damage.format} output, and is empty in any other"
        return "passing it through unchanged"

    def error(self, message: str) -> InputError:
        """An error that names this utterance, with its file and line."""
        return InputError(f"utterance {self.id}: {message}", self.path, self.line)


def in_any_case(known: Mapping[tuple[str, ...], _Value], tokens: Sequence[str]) -> _Value | None:
    """Looks up a hypothesis by its tokens, even if rescoring has changed their letter case."""
    if not known or tuple(tokens) in known:
        return known.get(tuple(tokens))
    wanted = word_key(" ".join(tokens))
    return next((known[key] for key in known if word_key(" ".join(key)) == wanted), None)
