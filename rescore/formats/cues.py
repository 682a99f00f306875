"""Cutting timed words into subtitles that can be read at a glance."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rescore.formats.transcription import SENTENCE_ENDS, is_break
from rescore.lattice.utterance import Word

# Broadcasters' customary limits. A cue has two lines at most.
LINE_LENGTH = 42
SHORTEST, LONGEST = 1.0, 7.0  # seconds


class Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]
    speaker: str | None


def cues_of(words: Sequence[Word]) -> Iterator[Cue]:
    breaks = [at for at in range(1, len(words)) if is_break(words[at - 1], words[at])]
    for first, last in itertools.pairwise([0, *breaks, len(words)] if words else []):
        yield from _halved(words[first:last])


def lingering(cues: list[Cue]) -> Iterator[Cue]:
    """In order of time. A brief cue stays longer, until the next one comes."""
    cues = sorted(cues, key=lambda cue: cue.start)
    for cue, following in itertools.zip_longest(cues, cues[1:]):
        enough = min(cue.start + SHORTEST, following.start if following else cue.start + SHORTEST)
        yield cue._replace(end=max(cue.end, enough))


def _halved(words: Sequence[Word]) -> Iterator[Cue]:
    """Cuts near the middle leave no word on its own. Punctuation and pauses attract them."""
    start, end, count = words[0].start, words[-1].end, len(words)
    lines = _lines([word.word for word in words]) if count <= LINE_LENGTH else []
    if count == 1 or (lines and max(map(len, lines)) <= LINE_LENGTH and end - start <= LONGEST):
        yield Cue(start, end, lines, words[0].speaker)
        return

    def merit(at: int) -> float:
        text, pause = words[at - 1].word, words[at].start - words[at - 1].end
        mark = 2 if text.endswith(SENTENCE_ENDS) else text.endswith(tuple(",;:，、"))
        return mark + pause - abs(at / count - 0.5)

    cut = max(range(max(count // 5, 1), count - count // 5), key=merit)
    yield from _halved(words[:cut])
    yield from _halved(words[cut:])


def _lines(texts: list[str]) -> list[str]:
    """One if that is enough, or else two as even as can be."""
    if len(whole := " ".join(texts)) <= LINE_LENGTH or len(texts) == 1:
        return [whole]
    pairs = ([" ".join(texts[:at]), " ".join(texts[at:])] for at in range(1, len(texts)))
    return min(pairs, key=lambda pair: max(map(len, pair)))
