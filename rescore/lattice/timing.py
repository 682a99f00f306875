"""The times of a path's words, wherever the input had them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from rapidfuzz.distance import Levenshtein

from rescore.arrays import Ints
from rescore.lattice.lattice import FINAL, Lattice
from rescore.lattice.paths import best_paths
from rescore.lattice.utterance import Utterance, Word


def timed_words(utterance: Utterance, path: Ints) -> list[Word]:
    """By the recording's clock. There are none if the input has no word times.

    A hypothesis without times of its own takes them from the first one that has some.
    """
    lattice, timed = utterance.lattice, utterance.timed
    if lattice.times is None and not timed:
        return []
    arcs = path[lattice.word[path] > FINAL]
    texts = tuple(lattice.spell(arcs))
    if timed or lattice.times is None:
        words = fit_times(texts, timed.get(texts) or next(iter(timed.values())))
    else:
        spans = lattice.times[arcs].tolist()
        words = [Word(text, *span) for text, span in zip(texts, spans, strict=True)]
    if lattice.confidence is not None:
        pairs = zip(words, lattice.confidence[arcs].tolist(), strict=True)
        words = [word._replace(confidence=confidence) for word, confidence in pairs]
    return [word.shifted(utterance.start or 0.0) for word in words]


def timed_lattice(utterance: Utterance) -> Lattice:
    """With all the word times in it, from the utterance's start."""
    lattice, utterance = utterance.lattice, replace(utterance, start=None)
    if not utterance.timed:
        return lattice
    paths, times = best_paths(lattice), []
    for path in paths:
        words, now = iter(timed_words(utterance, path)), 0.0
        for is_word in lattice.word[path] > FINAL:
            times.append(next(words)[1:3] if is_word else (now, now))
            now = times[-1][1]
    return replace(lattice.along(paths), times=np.array(times))


def fit_times(
    texts: Sequence[str], timed: Sequence[Word], span: tuple[float, float] | None = None
) -> list[Word]:
    """Aligns `texts` to timed words. Those that differ share the time of what they replace.

    `span` bounds the words that come before or after all the timed ones.
    """
    first, last = span or (timed[0].start, timed[-1].end)
    steps = Levenshtein.opcodes(list(map(_bare, texts)), [_bare(word.word) for word in timed])
    words: list[Word] = []
    for is_equal, group in itertools.groupby(steps.as_list(), lambda step: step[0] == "equal"):
        run = list(group)
        low, high = run[0][3], run[-1][4]
        ours, theirs = texts[run[0][1] : run[-1][2]], timed[low:high]
        if len(ours) == len(theirs):
            words += (
                word._replace(word=text, confidence=word.confidence if is_equal else None)
                for text, word in zip(ours, theirs, strict=True)
            )
        elif theirs:
            words += spread(ours, theirs[0].start, theirs[-1].end, theirs[0].speaker)
        else:
            end = timed[high].start if high < len(timed) else last
            start = timed[low - 1].end if low else min(first, end)
            words += spread(ours, start, end, timed[max(low - 1, 0)].speaker)
    return words


def spread(
    texts: Sequence[str], start: float, end: float, speaker: str | None = None
) -> Iterator[Word]:
    """Each word takes a share of the time in proportion to its letters."""
    letters = [0, *itertools.accumulate(len(text) + 1 for text in texts)]
    pace = max(end - start, 0) / max(letters[-1], 1)
    for text, (before, after) in zip(texts, itertools.pairwise(letters), strict=True):
        yield Word(text, start + before * pace, start + after * pace, speaker=speaker)


def _bare(word: str) -> str:
    return "".join(filter(str.isalnum, word.casefold()))
