"""Which recording an utterance belongs to, and when it was said."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from rescore.errors import InputError, quote
from rescore.formats.fields import keyed_lines, parse_score, unique
from rescore.lattice.utterance import Utterance

_LAST_FIELD = re.compile(r"(?<=.)[-_][^-_]*$")


def guess_recording(utterance_id: str) -> str:
    return _LAST_FIELD.sub("", utterance_id)


@dataclass(frozen=True)
class RecordingTable:
    """Kaldi's `utt2spk` or `segments`."""

    path: Path
    places: dict[str, tuple[str, float | None, str]]

    def place(self, utterance: Utterance) -> Utterance:
        if utterance.id not in self.places:
            raise utterance.error(f"it is not in {self.path}")
        recording, start, channel = self.places[utterance.id]
        return replace(utterance, recording=recording, start=start, channel=channel)


@dataclass(frozen=True)
class RecordingPattern:
    pattern: re.Pattern[str]

    def place(self, utterance: Utterance) -> Utterance:
        if not (match := self.pattern.search(utterance.id)) or not match[1]:
            raise utterance.error(f"its id does not match {quote(self.pattern.pattern)}")
        start = utterance.start if match[1] == utterance.recording else None
        return replace(utterance, recording=match[1], start=start)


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
    places: dict[str, tuple[str, float | None, str]] = {}
    for key, (line, rest) in unique(keyed_lines(path), path).items():
        match rest.split():
            case [recording]:
                places[key] = recording, None, "1"
            case [recording, start, end, *channel] if len(channel) <= 1:
                parse_score(end, path, line)
                places[key] = recording, parse_score(start, path, line), "".join(channel) or "1"
            case _:
                raise InputError("expected `id recording` or `id recording start end`", path, line)
    return RecordingTable(path, places)
