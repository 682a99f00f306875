"""Which recording an utterance belongs to, and when it was said."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from rescore.errors import InputError, quote
from rescore.formats.fields import keyed_lines, parse_score, unique
from rescore.lattice.nbest import Span
from rescore.lattice.utterance import Utterance

_LAST_FIELD = re.compile(r"(?<=.)[-_][^-_]*$")


def guess_recording(utterance_id: str) -> str:
    return _LAST_FIELD.sub("", utterance_id)


def timeline_of(utterance: Utterance) -> str:
    """The name of the audio that its times count in."""
    if utterance.start is None:
        return "_".join(utterance.id.split())
    return "_".join((utterance.recording or guess_recording(utterance.id)).split())


def _regrouped(utterance: Utterance, recording: str) -> Utterance:
    """A start of 0 with no end says only that times count from the recording's own start."""
    has_place = utterance.start or utterance.end is not None
    return replace(utterance, recording=recording, start=utterance.start if has_place else None)


@dataclass(frozen=True)
class RecordingTable:
    """Kaldi's `utt2spk` or `segments`."""

    path: Path
    places: dict[str, tuple[str, Span | None, str]]

    def place(self, utterance: Utterance) -> Utterance:
        if utterance.id not in self.places:
            raise utterance.error(f"it is not in {self.path}")
        recording, span, channel = self.places[utterance.id]
        if not span:
            return _regrouped(replace(utterance, channel=channel), recording)
        return replace(utterance, recording=recording, start=span[0], end=span[1], channel=channel)


@dataclass(frozen=True)
class RecordingPattern:
    pattern: re.Pattern[str]

    def place(self, utterance: Utterance) -> Utterance:
        if not (match := self.pattern.search(utterance.id)) or not match[1]:
            raise utterance.error(f"its id does not match {quote(self.pattern.pattern)}")
        return utterance if match[1] == utterance.recording else _regrouped(utterance, match[1])


Recordings = RecordingTable | RecordingPattern


def parse_recordings(text: str) -> Recordings:
    """`none`, a file, or a regular expression whose first group is the recording."""
    if text.lower() == "none":
        return RecordingPattern(re.compile("(.+)"))
    if "(" not in text or Path(text).exists():
        return read_recordings(Path(text))
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise InputError(f"{quote(text)} is neither a file nor a pattern: {error}") from error
    if not pattern.groups:
        raise InputError(f"the pattern {quote(text)} needs a group, in parentheses")
    return RecordingPattern(pattern)


def read_recordings(path: Path) -> RecordingTable:
    places: dict[str, tuple[str, Span | None, str]] = {}
    for key, (line, rest) in unique(keyed_lines(path), path).items():
        match rest.split():
            case [recording]:
                places[key] = recording, None, "1"
            case [recording, start, end, *channel] if len(channel) <= 1:
                span = parse_score(start, path, line), parse_score(end, path, line)
                places[key] = recording, span, "".join(channel) or "1"
            case _:
                raise InputError("expected `id recording` or `id recording start end`", path, line)
    return RecordingTable(path, places)
