"""All the input of one command: checked before any work begins, and kept on disk."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from rescore.errors import InputError, quote
from rescore.formats.audio import AudioUtterance
from rescore.formats.fields import natural_order
from rescore.formats.recordings import Recordings, guess_recording
from rescore.lattice.utterance import Utterance
from rescore.spool import Pickled, Spool


class Collection:
    """`ids` are in the input's order. `recordings` lists their indices in the order spoken."""

    def __init__(
        self,
        utterances: Iterable[Utterance],
        recordings: Recordings | None = None,
        spool: Spool[Utterance] | None = None,
    ) -> None:
        self._spool = Spool[Utterance]() if spool is None else spool
        origins: dict[str, tuple[Path | None, int | None]] = {}
        members: dict[str, list[tuple[float, int]]] = defaultdict(list)
        self._is_guessed, content = False, hashlib.sha256()
        self.arcs: list[int] = []
        self.is_list: list[bool] = []
        self.seconds: dict[int, float] = {}  # of each utterance that is audio, by its index
        for index, utterance in enumerate(utterances):
            _check_id(utterance, origins)
            utterance = recordings.place(utterance) if recordings else utterance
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
        return self._spool[index]

    def pickled(self, index: int) -> Pickled:
        return self._spool.pickled(index)

    def __iter__(self) -> Iterator[Utterance]:
        return map(self.__getitem__, range(len(self)))

    @property
    def is_one_guessed_recording(self) -> bool:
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
