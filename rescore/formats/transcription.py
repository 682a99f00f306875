"""What whole-file transcripts share: a recording in timed segments, each with its alternatives.

An alternative's text is kept as it is. Its timed words only give it times and confidences.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rescore.formats.fields import name_of
from rescore.formats.format import WriteOptions
from rescore.formats.json_values import json_line
from rescore.lattice.lattice import FINAL
from rescore.lattice.nbest import Hypothesis, Span, from_nbest, rank_scores
from rescore.lattice.paths import best_path
from rescore.lattice.timing import fit_parts, is_closing, is_opening, timed_words
from rescore.lattice.utterance import Utterance, Word
from rescore.text.characters import is_unspaced
from rescore.text.sentences import ends_sentence

LONG_PAUSE = 1.5  # seconds
_MOST_WORDS = 100  # of a segment that is cut from a longer transcript
# White space, but for no-break and typographic spaces, which are part of a text.
PLAIN_SPACES = re.compile(r"[^\S\xa0\u2000-\u200a\u202f\u205f\u3000]+")


class Alternative(NamedTuple):
    """One hypothesis of a segment."""

    text: str
    # By the recording's clock. They may be any parts of the text, and need not spell it exactly.
    words: Sequence[Word] = ()
    confidence: float | None = None


@dataclass(frozen=True)
class Segment:
    """A stretch of speech in one channel of a recording."""

    alternatives: Sequence[Alternative]  # best first
    span: Span | None = None  # by default, that of its words
    speaker: str | None = None  # by default, the one who says all its words
    channel: int | str = 1


def utterances_of(segments: Iterable[Segment], path: Path, name: str = "") -> Iterator[Utterance]:
    """Yields an utterance for each segment of a recording, by default named after the file.

    A recording without speech is one empty utterance.
    """
    name = name or name_of(path, ".json", ".jsonl", ".txt", ".srt", ".vtt")
    listed = list(segments) or [Segment([])]
    is_timed = any(each.words for segment in listed for each in segment.alternatives)
    for number, segment in enumerate(listed, 1):
        key = name if len(listed) == 1 else f"{name}-{number}"
        yield _utterance(segment, key, name, path, is_timed)


def _utterance(segment: Segment, key: str, recording: str, path: Path, is_timed: bool) -> Utterance:
    """Only the order counts. Confidences are no likelihoods, and need not even fall down a list."""
    alternatives = segment.alternatives
    texts = [tuple(each.text.split()) for each in alternatives]
    words = next((each.words for each in alternatives if each.words), ())
    span = segment.span or ((words[0].start, words[-1].end) if words else None)
    span = span and (span[0], max(span))  # Whisper may end a segment before its start
    timed = times_by_words(alternatives, *span) if span else {}
    if span and is_timed and not timed:  # the aligner failed on this segment alone
        whole = (Alternative(each.text, [Word(each.text, *span)]) for each in alternatives)
        timed = times_by_words(whole, *span)
    speakers = {word.speaker for word in words}
    confidences = [
        {"text": each.text, "confidence": each.confidence}
        for each in alternatives
        if each.confidence is not None
    ]
    return Utterance(
        key,
        from_nbest(list(map(Hypothesis, texts, rank_scores(texts)))),
        path,
        recording=recording,
        start=span[0] if span else None,
        end=span[1] if span else None,
        speaker=segment.speaker or (speakers.pop() if len(speakers) == 1 else None),
        channel=str(segment.channel),
        timed=timed,
        passed_on=json_line({"hypotheses": confidences}) if confidences else None,
        texts=texts_by_tokens(each.text for each in alternatives),
    )


def texts_by_tokens(texts: Iterable[str]) -> dict[tuple[str, ...], str]:
    """The texts that have other spaces than plain ones, by their tokens, for `Utterance.texts`."""
    kept = (PLAIN_SPACES.sub(" ", text.strip()) for text in texts if not text.isascii())
    return {tuple(text.split()): text for text in kept if text != " ".join(text.split())}


def times_by_words(
    alternatives: Iterable[Alternative], start: float | None, end: float | None
) -> dict[tuple[str, ...], list[Word]]:
    """Each alternative's timed words by its tokens, for `Utterance.timed`.

    Their times count from `start`.
    """
    timed = {}
    for text, words, _ in alternatives:
        if words and (tokens := tuple(text.split())) and tokens not in timed:
            span = words[0].start if start is None else start, words[-1].end if end is None else end
            timed[tokens] = [word.shifted(-(start or 0.0)) for word in aligned(text, words, span)]
    return timed


def aligned(text: str, words: Sequence[Word], span: Span | None = None) -> list[Word]:
    """Timed words that spell `text` but for its spaces. None starts before the one before it."""
    parts = list(itertools.chain(*fit_parts(text.split(), words, span, is_own=True)))
    starts = itertools.accumulate((part.start for part in parts), max)
    return [
        part._replace(start=start, end=max(start, part.end))
        for part, start in zip(parts, starts, strict=True)
    ]


def joined(texts: Iterable[str], spaces: Mapping[tuple[str, str], str] | None = None) -> str:
    """The text of words and marks that come without one.

    `spaces` has what is known to stand between two of them. Otherwise a space does, except
    beside a mark or a script without spaces.
    """
    text = []
    for before, part in itertools.pairwise(["", *filter(None, map(str.strip, texts))]):
        is_mark = is_opening(before) or (is_closing(part) and part[0] in ".,;:?!…%)]؟،।")
        is_close = not before or is_mark or is_unspaced(before[-1]) or is_unspaced(part[0])
        text += [(spaces or {}).get((before, part), "" if is_close else " "), part]
    return "".join(text)


def sentences(text: str, words: Sequence[Word], channel: int = 1) -> Iterator[Segment]:
    """Cuts a long transcript at sentence ends, pauses and changes of speaker."""
    if not words:
        yield from [Segment([Alternative(text)], channel=channel)] if text.strip() else []
        return
    parts, first, start, end = aligned(text, words), 0, 0, 0
    for last, (word, following) in enumerate(itertools.zip_longest(parts, parts[1:]), 1):
        end = text.index(word.word, end) + len(word.word)
        is_over = not following or (
            (
                ends_sentence(word.word, following.word)
                or last - first >= _MOST_WORDS
                or is_break(word, following)
            )
            and not is_opening(word.word)
            and not (is_closing(following.word) and following.start - word.end <= LONG_PAUSE)
        )
        if is_over:
            yield Segment([Alternative(text[start:end], parts[first:last])], channel=channel)
            first, start = last, end


def in_order(segments: Iterable[Segment]) -> list[Segment]:
    """The `sentences` of several channels, by their starts."""
    return sorted(segments, key=lambda x: [word.start for word in x.alternatives[0].words[:1]])


def is_break(word: Word, following: Word) -> bool:
    """Whether the speaker changes between two words, or pauses for long."""
    return following.speaker != word.speaker or following.start - word.end > LONG_PAUSE


def span_of(utterance: Utterance) -> Span | None:
    """An utterance's start and end in seconds: its own, or else those of its best words."""
    if utterance.start is not None and utterance.end is not None:
        return utterance.start, utterance.end
    words = timed_words(utterance, best_path(utterance.lattice))
    return (words[0].start, words[-1].end) if words else None


def check_times(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Refuses an utterance whose words have no times."""
    for utterance in utterances:
        has_times = utterance.timed or utterance.lattice.times is not None
        if has_times or not (utterance.lattice.word > FINAL).any():
            continue
        if utterance.lattice.alignment is None:
            raise utterance.error("this output needs word times, and the input has none")
        raise utterance.error(
            "Kaldi's lattices have word times only after lattice-align-words; run it, "
            "then give --word-aligned and --frame-shift (0.01, or 0.03 for chain models)"
        )


def check_spans(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Refuses an utterance that has neither word times, nor a start and an end."""
    check_times((each for each in utterances if None in (each.start, each.end)), path, options)
