"""Where to cut long speech, so that its pieces are like sentences."""

from rescore.arrays import Floats

_PAUSE = 0.5  # seconds
_SHORTEST, _LONGEST = 2.0, 30.0


def pauses_to_cut(ends: Floats, starts: Floats, since: float) -> list[int]:
    """Chooses among the pauses, each from the end of a word to the start of the next.

    A piece begins with its first word, at `since`. The longer it has grown, the shorter is the
    pause that ends it. No choice depends on what comes later, so a stream is cut as a whole is.
    """
    chosen = []
    for at, (end, start) in enumerate(zip(ends.tolist(), starts.tolist(), strict=True)):
        length, pause = end - since, max(start - end, 0)
        if length >= _SHORTEST and pause >= _PAUSE * (1 - length / _LONGEST):
            chosen.append(at)
            since = start
    return chosen
