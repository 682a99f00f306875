"""A recording's passages and its sound, by which the page plays a word."""

import base64
import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rescore.formats.audio import AudioUtterance
from rescore.formats.cues import cues_of
from rescore.lattice.utterance import Word

MOST_HOURS = 10  # of sound in one page, which is then about 140 MB


def passage_starts(words: Sequence[Word]) -> list[int]:
    """The place of each passage's first word. Passages are cut as subtitles are."""
    cues = cues_of([[[word] for word in words]])
    letters = [0, *itertools.accumulate(len("".join(x.word.split())) for x in words)]
    ends = itertools.accumulate(len("".join("".join(cue.lines).split())) for cue in cues)
    starts = {0, *(bisect.bisect_left(letters, end) for end in ends)}
    return sorted(starts - {len(words)})


def timing_record(tokens: Sequence[str], spans: Sequence[Sequence[float]]) -> dict[str, Any]:
    """An utterance's word times and passages, as JSON."""
    words = [Word(token, start, end) for token, (start, end) in zip(tokens, spans, strict=True)]
    return {"spans": spans, "passages": passage_starts(words)}


def within_limit(utterances: Iterable[AudioUtterance]) -> list[AudioUtterance]:
    """Those whose sound fits in the page, taken in order."""
    kept, left = [], 3600.0 * MOST_HOURS
    for utterance in utterances:
        if utterance.audio.seconds <= left:
            kept.append(utterance)
            left -= utterance.audio.seconds
    return kept


def sound_records(utterances: Iterable[AudioUtterance]) -> Iterator[dict[str, Any]]:
    """The page holds the sound: browsers cannot play every format, and seek an MP3 only roughly."""
    for each in utterances:
        sound = base64.b64encode(each.audio.as_opus()).decode()
        yield {"id": each.id, "offset": each.audio.offset, "opus": sound}
