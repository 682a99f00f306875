"""Every transcript that `learn` was given: what the recogniser wrote, and the corrected text.

It lies beside the config as lines of JSON, so that learning again can add to it.
"""

import hashlib
import itertools
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from rescore.formats.audio import AudioUtterance
from rescore.formats.ids import bare_name
from rescore.formats.json_values import json_lines, write_json_lines
from rescore.lattice.utterance import Utterance
from rescore.pipeline.correction.rules import plain
from rescore.text.alignment import edit_distance, paired
from rescore.text.characters import split_unspaced
from rescore.utils.errors import InputError, name_some

logger = logging.getLogger(__name__)

VERSION = 1
_AUDIO = "audio:"  # begins the digest of a recording's sound
_SHORTEST_UNIQUE = 8  # words; a shorter transcript may well recur, and then counts again
_SHORTEST_COMPARED = 30  # words, from which a recording is known by its text
_MOST_EDITS = 0.15  # of its words, between two corrected versions of one recording
_LEAST_SHARED = 0.25  # of a corrected text's words that the recogniser got right


class Entry(NamedTuple):
    """One utterance. The file has these keys."""

    id: str
    recording: str
    digest: str  # of the input
    recognised: str
    corrected: str


def digest_of(utterance: Utterance) -> str:
    """What tells an input from others, whatever it is named."""
    prefix, lattice = "", utterance.lattice
    if isinstance(utterance, AudioUtterance):  # a manifest's settings for it do not count
        span = utterance.audio.offset, utterance.audio.seconds
        prefix, content = _AUDIO, [utterance.digest, repr(span).encode()]
    else:
        content = [ascii(lattice.words).encode(), lattice.word.astype("<i4").tobytes()]
    return prefix + hashlib.sha256(b"".join(content)).hexdigest()[:16]


def read_history(path: Path) -> list[Entry]:
    """The entries, oldest first. An empty file has none."""
    records = json_lines(path)
    if (first := next(records, None)) is None:
        return []
    if "version" not in first:
        raise InputError("this is no history of `rescore learn`, for it has no version", path, 1)
    if first["version"].number() != VERSION:
        raise InputError("this history needs a newer release of rescore", path)
    return [Entry(*(record[key].text() for key in Entry._fields)) for record in records]


def write_history(entries: Iterable[Entry], path: Path) -> None:
    """Writes the version, and then an entry on each line."""
    write_json_lines([{"version": VERSION}, *(each._asdict() for each in entries)], path)


def recordings_in(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """The runs of entries that share a recording."""
    return (list(run) for _, run in itertools.groupby(entries, attrgetter("recording")))


def of_the_same_speech(entries: Sequence[Entry]) -> list[Entry]:
    """Without the recordings whose corrected text is of other speech, or a translation."""
    kept, refused = list[Entry](), list[str]()
    for recording in recordings_in(entries):
        ours, theirs = (_units(recording, side) for side in ("recognised", "corrected"))
        shared = paired(ours, theirs, only_equal=True).shape[1]
        if len(theirs) >= _SHORTEST_COMPARED and shared < _LEAST_SHARED * len(theirs):
            refused.append(recording[0].recording)
        else:
            kept += recording
    if refused:
        logger.warning(
            "nothing is learned from %s: the reference has too little in common with what was "
            "recognised; is it the same speech?",
            name_some(refused),
        )
    return kept


class Merged(NamedTuple):
    """A history, with new entries at its end."""

    entries: list[Entry]
    added: list[Entry]  # its end
    replaced: list[Entry]  # the earlier versions of some of those


def merged(old: Sequence[Entry], new: Sequence[Entry]) -> Merged:
    """A new entry takes the place of one for the same speech.

    It keeps what was recognised then, since the config has by now learned to mend that.
    """
    earlier = {key: each for each in old for key in (_identity(each), (each.digest, each.id))}

    def version_of(entry: Entry) -> Entry | None:
        return earlier.get((entry.digest, entry.id)) or earlier.get(_identity(entry))

    named = defaultdict[str, list[list[Entry]]](list)
    for recording in recordings_in(old):
        named[bare_name(recording[0].recording)].append(recording)
    added, replaced = dict[object, Entry](), list[Entry]()
    for recording in recordings_in(new):
        if known := list(filter(None, map(version_of, recording))):
            recording = [x._replace(recognised=(version_of(x) or x).recognised) for x in recording]
        elif known := _like(recording, named[bare_name(recording[0].recording)]):
            recognised, corrected = _text(known, "recognised"), _text(recording, "corrected")
            recording = [recording[0]._replace(recognised=recognised, corrected=corrected)]
        replaced += known
        added |= {_identity(each): each for each in recording}
    gone = {*map(_identity, replaced), *added}
    kept = [each for each in old if _identity(each) not in gone]
    return Merged([*kept, *added.values()], list(added.values()), replaced)


def _identity(entry: Entry) -> tuple[str, str]:
    is_unique = entry.digest.startswith(_AUDIO) or entry.corrected.count(" ") >= _SHORTEST_UNIQUE
    return entry.digest, "" if is_unique else entry.id


def _like(recording: list[Entry], others: Iterable[list[Entry]]) -> list[Entry]:
    """The same recording in another encoding or format, or else nothing."""
    words = _units(recording, "corrected")
    for other in others if len(words) >= _SHORTEST_COMPARED else ():
        if edit_distance(words, _units(other, "corrected")) <= _MOST_EDITS * len(words):
            return other
    return []


def _text(entries: Iterable[Entry], side: str) -> str:
    return " ".join(getattr(each, side) for each in entries)


def _units(entries: Iterable[Entry], side: str) -> list[str]:
    """Words, or the characters of a script without spaces."""
    return [x for word in plain(_text(entries, side).split()) for x in split_unspaced(word)]
