"""All the input of one command, checked before any work begins and kept on disk.

Each utterance gets a recording, and a place in it.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from rescore.formats.audio import AudioUtterance
from rescore.formats.fields import keyed_lines, natural_order, parse_score, unique
from rescore.lattice.nbest import Span
from rescore.lattice.utterance import Utterance
from rescore.utils.errors import InputError, quote
from rescore.utils.spool import Pickled, Spool

_LAST_FIELD = re.compile(r"(?<=.)[-_][^-_]*$")
# Pickling clean emissions takes as long as searching them, so the first ones stay in memory.
_HELD_FRAMES = 100_000


def guess_recording(utterance_id: str) -> str:
    """The id without its last field, which usually numbers the utterances of a recording."""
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
        """The utterance, with the recording, channel and any times that the table gives it."""
        if utterance.id not in self.places:
            raise utterance.error(f"it is not in {self.path}")
        recording, span, channel = self.places[utterance.id]
        if not span:
            return _regrouped(replace(utterance, channel=channel), recording)
        return replace(utterance, recording=recording, start=span[0], end=span[1], channel=channel)


@dataclass(frozen=True)
class RecordingPattern:
    """Takes each utterance's recording from its id, as the pattern's first group."""

    pattern: re.Pattern[str]

    def place(self, utterance: Utterance) -> Utterance:
        """The utterance, in the recording that its id names."""
        if not (match := self.pattern.search(utterance.id)) or not match[1]:
            raise utterance.error(f"its id does not match {quote(self.pattern.pattern)}")
        return utterance if match[1] == utterance.recording else _regrouped(utterance, match[1])


Recordings = RecordingTable | RecordingPattern


def parse_recordings(text: str) -> Recordings:
    """Parses the value of `--recordings`.

    `none`, a file, or a regular expression whose first group is the recording.
    """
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
    """Reads lines of `id recording`, with any start, end and channel, as Kaldi's `segments`."""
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


class Collection:
    """The utterances of a command's input, kept on disk, and grouped into recordings.

    `ids` are in the input's order. `recordings` lists their indices in the order spoken.
    """

    def __init__(
        self,
        utterances: Iterable[Utterance],
        recordings: Recordings | None = None,
        spool: Spool[Utterance] | None = None,
    ) -> None:
        self._spool = Spool[Utterance]() if spool is None else spool
        self._held: dict[int, Utterance] = {}
        room = _HELD_FRAMES if spool is None else 0
        origins: dict[str, tuple[Path | None, int | None]] = {}
        members: dict[str, list[tuple[float, int]]] = defaultdict(list)
        self._is_guessed, content = False, hashlib.sha256()
        self.arcs: list[int] = []
        self.is_list: list[bool] = []
        self.seconds: dict[int, float] = {}  # of each utterance that is audio, by its index
        for index, utterance in enumerate(utterances):
            _check_id(utterance, origins)
            utterance = recordings.place(utterance) if recordings else utterance
            room -= utterance.size
            if utterance.to_decode == "emissions" and room > 0:
                self._held[index] = utterance
            else:
                self._spool[index] = utterance
            self.arcs.append(utterance.size)
            self.is_list.append(not utterance.to_decode and utterance.lattice.is_tree)
            if isinstance(utterance, AudioUtterance):
                self.seconds[index] = utterance.audio.seconds
            for part in _content(utterance):
                content.update(part)
            self._is_guessed |= utterance.recording is None
            recording = utterance.recording or guess_recording(utterance.id)
            members[recording].append((utterance.start or 0.0, index))
        self.ids, self.digest = list(origins), content.hexdigest()
        self.recording_names = sorted(members)
        self.recordings = [
            [index for _, index in sorted(members[name], key=self._spoken_order)]
            for name in self.recording_names
        ]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> Utterance:
        return self._held.get(index) or self._spool[index]

    def __setitem__(self, index: int, utterance: Utterance) -> None:
        """Stores the same utterance again, with some work done on it."""
        self._held.pop(index, None)
        self._spool[index] = utterance

    def stored(self, index: int) -> Utterance | Pickled:
        """An utterance as it is stored, to send to a worker without loading it."""
        return self._held.get(index) or self._spool.pickled(index)

    def __iter__(self) -> Iterator[Utterance]:
        return map(self.__getitem__, range(len(self)))

    @property
    def is_one_guessed_recording(self) -> bool:
        """Whether only their ids suggest that all the utterances are one recording."""
        return self._is_guessed and len(self.recordings) == 1 < len(self)

    def _spoken_order(self, member: tuple[float, int]) -> tuple[float, list[tuple[int, str]]]:
        return member[0], natural_order(self.ids[member[1]])


def _content(utterance: Utterance) -> Iterator[bytes]:
    lattice, weights = utterance.lattice, utterance.lattice.weights
    names = [utterance.id, f"{weights.lm_scale:g} {weights.word_penalty:g}", *lattice.words]
    yield "\n".join(names).encode(errors="surrogatepass")
    for numbers in (lattice.source, lattice.target, lattice.word):
        yield numbers.astype("<i4").tobytes()
    if lattice.alignment:
        yield lattice.alignment.ids.astype("<i4").tobytes()
    for scores in (lattice.first_pass, lattice.lm, lattice.graph, lattice.times):
        yield b"" if scores is None else scores.astype("<f8").tobytes()
    yield from utterance.content()


def _check_id(utterance: Utterance, origins: dict[str, tuple[Path | None, int | None]]) -> None:
    key, place = utterance.id, (utterance.path, utterance.line)
    if not key.strip() or not key.isprintable():
        raise InputError(f"the id {quote(key)} must be made of printable characters", *place)
    if key in origins:
        first = ":".join(str(part) for part in origins[key] if part is not None)
        raise InputError(f"duplicate id {quote(key)}, first in {first}", *place)
    origins[key] = place
