"""Cutting one transcript of a recording anew, so that it pairs with the segments of another.

The two are aligned whole, and the cuts are carried across, as mwerSegmenter does (Matusov et al.
2005). The segments' errors then add up to the fewest that the whole recording can have.
"""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from rapidfuzz.distance import Levenshtein

from rescore.arrays import Floats, Ints
from rescore.text.comparison import Comparison
from rescore.text.prose import ends_sentence
from rescore.text.reference import Choice, Reference

# What speaks for one cut among several that give equally few errors.
_ALTERNATIVE, _PASSAGE_END, _SENTENCE_END, _SECONDS_APART = 2.0, 1.0, 0.7, -0.5
_MOST_SHIFT = 4  # tokens


@dataclass(frozen=True)
class Passage(Reference):
    """A stretch of a recording's transcript, such as a cue. Where it is cut means nothing.

    Its `start` and `midpoints` are in seconds from the start of the recording.
    """

    recording: str = ""
    channel: str | None = None  # None if its format has no channels
    start: float | None = None
    alternatives: Collection[str] = ()  # the words of the recogniser's other hypotheses


def cut_like(
    passages: Sequence[Passage], segments: Sequence[Passage], comparison: Comparison
) -> list[Reference]:
    """All the words of `passages`, in order, as one transcript for each of `segments`."""
    parts = [part for passage in passages for part in passage.parts]
    if len(segments) == 1:
        return [Reference(tuple(parts))]
    spelled = [words for passage in passages for words in _words_of_parts(passage, comparison)]
    offsets = np.cumsum([0, *map(len, spelled)])
    firsts = np.cumsum([0, *(len(passage.parts) for passage in passages)])
    merits = np.zeros(offsets[-1] + 1)
    texts = [part if isinstance(part, str) else "" for part in parts]
    is_end = [ends_sentence(*pair) for pair in itertools.pairwise([*texts, ""])]
    merits[offsets[1:][np.array(is_end, bool)]] = _SENTENCE_END
    merits[offsets[firsts]] += _PASSAGE_END
    times = [time for x in passages for time in x.midpoints or [np.nan] * len(x.parts)]
    times_after = np.append(np.repeat(times, np.diff(offsets)), times[-1:] or [np.nan])
    words = list(itertools.chain.from_iterable(spelled))
    cuts = list(_cuts(words, merits, times_after, segments, comparison))

    owners = np.searchsorted(cuts, np.arange(len(words) + 1), "right").tolist()
    shares: list[list[str | Choice]] = [[] for _ in segments]
    opening, owner = set(firsts.tolist()), 0
    for place, (part, own) in enumerate(zip(parts, spelled, strict=True)):
        mine = owners[offsets[place] : offsets[place + 1]]
        if mine and mine[0] != mine[-1] and isinstance(part, str):  # a cut falls inside the token
            for owner, group in itertools.groupby(zip(mine, own, strict=True), lambda x: x[0]):
                some = [word for _, word in group]
                shares[owner] += ["".join(some)] if comparison.unit == "char" else some
            continue
        if mine or place in opening:  # or else it is punctuation, which stays with its word
            owner = owners[offsets[place]]
        shares[owner].append(part)
    references = [Reference(tuple(share)) for share in shares]
    return _mended(references, segments, comparison) if comparison.needs_sentences else references


def errors_between(one: Sequence[str], other: Sequence[str], comparison: Comparison) -> int:
    """The fewest errors between two lists of tokens."""
    return Levenshtein.distance(comparison.words(one), comparison.words(other), score_hint=0)


def _words_of_parts(passage: Reference, comparison: Comparison) -> list[list[str]]:
    if passage.has_choices:
        return [comparison.words(readings[0]) for readings in passage.choices()]
    return [comparison.words_of(token) for token in comparison.in_context(passage.tokens())]


def _cuts(
    words: list[str],
    merits: Floats,
    times: Floats,
    segments: Sequence[Passage],
    comparison: Comparison,
) -> Iterator[int]:
    """How many of `words` come before each segment but the first.

    `merits` and `times` have one number for each place before a word, and one for the end.
    """
    theirs = [list(itertools.chain(*_words_of_parts(each, comparison))) for each in segments]
    matches = _matches(words, list(itertools.chain.from_iterable(theirs)))
    # Rescoring may bring in a word of another hypothesis, so that word belongs to its segment.
    offered = [
        {word for token in each.alternatives for word in comparison.words_of(token)} - set(own)
        for each, own in zip(segments, theirs, strict=True)
    ]
    cut = previous = 0
    for place, boundary in enumerate(itertools.accumulate(map(len, theirs[:-1]))):
        at = np.searchsorted(matches[:, 1], boundary)
        (low, their_low), (high, their_high) = matches[at - 1] + 1, matches[at]
        low, their_low = max(low, cut), max(their_low, previous)
        # Between two matches, every cut in this range gives as few errors as any.
        first, last = np.clip(
            sorted((low + boundary - their_low, high - (their_high - boundary))), low, high
        )
        leanings = [(x in offered[place]) - (x in offered[place + 1]) for x in words[first:last]]
        merit = merits[first : last + 1] + _ALTERNATIVE * np.cumsum([0, *leanings])
        if (start := segments[place + 1].start) is not None:
            merit += _SECONDS_APART * np.nan_to_num(np.log1p(abs(times[first : last + 1] - start)))
        cut, previous = int(first + np.argmax(merit)), boundary
        yield cut


def _matches(words: list[str], theirs: list[str]) -> Ints:
    """The places of the words that a best alignment matches: (matches + 2, 2), with both ends."""
    steps = Levenshtein.opcodes(words, theirs, score_hint=0).as_list()
    pairs = [
        (first + offset, their_first + offset)
        for tag, first, last, their_first, _ in steps
        if tag == "equal"
        for offset in range(last - first)
    ]
    return np.array([(-1, -1), *pairs, (len(words), len(theirs))], order="F")


def _mended(
    shares: list[Reference], segments: Sequence[Passage], comparison: Comparison
) -> list[Reference]:
    """A normaliser that joins tokens, as in "twenty one", may need a cut to move a little."""
    for place, pair in enumerate(itertools.pairwise(segments)):
        parts, cut = shares[place].parts + shares[place + 1].parts, len(shares[place].parts)
        best = None
        for at in sorted(
            range(cut - _MOST_SHIFT, cut + _MOST_SHIFT + 1), key=lambda x: abs(x - cut)
        ):
            halves = [Reference(parts[: max(at, 0)]), Reference(parts[max(at, 0) :])]
            errors = sum(
                errors_between(half.tokens(), segment.tokens(), comparison)
                for half, segment in zip(halves, pair, strict=True)
            )
            if best is None or errors < best:
                best, shares[place : place + 2] = errors, halves
            if not best:
                break
    return shares
