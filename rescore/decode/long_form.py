"""Cutting a recording of any length into segments of speech, in bounded memory.

Silero VAD finds the speech. A recogniser never sees long silence, noise or music, in which it
would invent words.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from rescore.formats.audio import RATE, Samples
from rescore.utils.arrays import Floats, Ints

LONGEST = 30 * RATE  # samples in a segment; it is Whisper's window
_FRAME = 512  # samples for each probability of speech
# Missed speech costs more than noise that is let in, so a frame needs less than Silero's own 0.5.
_MAYBE_SPEECH = 0.15
_LEAST_FRAMES = 4.0  # expected in a run; a spoken letter has about ten, and a note's attack three
_MARGIN = RATE  # kept on each side of speech
_LONG_PAUSE = 3 * RATE  # always ends a segment


class Speech(NamedTuple):
    """One segment of a recording. Times are in seconds."""

    samples: Samples
    start: float  # in the recording
    spans: Floats  # [spans, 2]: where the voice is, from the segment's own start

    @property
    def seconds(self) -> float:
        """The segment's length."""
        return len(self.samples) / RATE


def speech_in(blocks: Iterable[Samples], longest: int = LONGEST) -> Iterator[Speech]:
    """The segments of a stream of samples. They end at pauses, and never overlap."""
    blocks, held, start = iter(blocks), np.zeros(0, np.float32), 0
    while len(held := _filled(held, blocks, longest + 1)):
        window, is_last = held[:longest], len(held) <= longest
        chances = _detector().audio_forward(window)
        spans = _spans(chances).clip(max=len(window))
        if not len(spans):
            used = len(window) if is_last else longest - _MARGIN
        elif spans[0, 0] > _MARGIN * 3 // 2:
            used = spans[0, 0] - _MARGIN
        else:
            used = _end(spans, chances, len(window), is_last=is_last)
            own = spans[spans[:, 0] < used].clip(max=used)
            yield Speech(window[:used], start / RATE, own / RATE)
        held, start = held[used:], start + int(used)


def _filled(held: Samples, blocks: Iterator[Samples], size: int) -> Samples:
    parts, total = [held], len(held)
    while total < size and (block := next(blocks, None)) is not None:
        parts.append(block)
        total += len(block)
    return np.concatenate(parts) if len(parts) > 1 else held


def _spans(chances: Floats) -> Ints:
    """`[spans, 2]`, in samples: each run of frames that may be speech, if enough of them are."""
    edges = np.flatnonzero(np.diff(chances > _MAYBE_SPEECH, prepend=False, append=False))
    runs = edges.reshape(-1, 2)
    spans: Ints = runs[[chances[start:end].sum() > _LEAST_FRAMES for start, end in runs]] * _FRAME
    return spans


def _end(spans: Ints, chances: Floats, size: int, *, is_last: bool) -> int:
    """Where the segment that starts a window of `size` samples ends."""
    starts, ends = spans[:, 1], np.append(spans[1:, 0], size)  # of the pauses
    pauses = ends - starts
    if (pauses >= _LONG_PAUSE).any():
        return int(starts[np.argmax(pauses >= _LONG_PAUSE)]) + _MARGIN
    if is_last:
        return size
    if (late := pauses * (starts >= size // 3)).any():
        # Of pauses that are alike, a later one leaves the recogniser more context.
        best = np.argmax(late * np.sqrt(starts))
        return int(starts[best] + min(pauses[best] // 2, _MARGIN))
    half = len(chances) // 2
    return (half + int(chances[half:].argmin())) * _FRAME


@cache
def _detector() -> Any:
    import torch

    threads = torch.get_num_threads()
    import silero_vad

    torch.set_num_threads(threads)  # importing it sets them to 1
    return silero_vad.load_silero_vad(sequence=True)
