"""Long emissions, cut at the pauses of their greedy path."""

import itertools

import numpy as np

from rescore.errors import InputError
from rescore.formats.ctc.frames import CtcUtterance, Frames
from rescore.lattice.lattice import Lattice
from rescore.lattice.pauses import pauses_to_cut

LONGEST_UTTERANCE = 60.0  # seconds
_MOST_FRAMES = 10_000  # which only silence, or one endless word, can reach


def whole_or_segments(utterance: CtcUtterance) -> list[tuple[Frames, Lattice]]:
    """Each with its greedy path."""
    frames = utterance.frames
    if len(frames) * frames.shift <= LONGEST_UTTERANCE and len(frames) <= _MOST_FRAMES:
        return [(frames, utterance.lattice)]
    return [(segment, segment.greedy()) for segment in segments(frames)]


def segments(frames: Frames) -> list[Frames]:
    """The last one is cut short by the end of the frames, and not by a pause."""
    times = frames.greedy().times
    assert times is not None
    ends, starts = times[:-2, 1], times[1:-1, 0]
    chosen = pauses_to_cut(ends, starts, times[0, 0])
    middles = np.rint((ends + starts)[chosen] / frames.shift).astype(int) // 2 - frames.offset
    spans = itertools.pairwise([0, *middles.tolist(), len(frames)])
    return [
        frames.between(at, min(at + _MOST_FRAMES, end))
        for start, end in spans
        for at in range(start, max(end, start + 1), _MOST_FRAMES)
    ]


class Stream:
    """Frames that come in chunks, held until a segment is complete."""

    def __init__(self) -> None:
        self._held: Frames | None = None

    def add(self, chunk: Frames) -> list[Frames]:
        if (held := self._held) is not None:
            ours, theirs = ((x.tokens.names, x.tokens.blank, x.shift) for x in (held, chunk))
            if ours != theirs:
                raise InputError("all the chunks of a recording need the same tokens and shift")
        *complete, self._held = segments(chunk if held is None else held.join([chunk]))
        return complete

    def flush(self) -> list[Frames]:
        if not (held := self._held):
            return []
        self._held = held.between(len(held), len(held))
        return [held]
