"""What whole-file transcripts share: a recording in timed segments, each with its alternatives."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rescore.formats.fields import name_of
from rescore.formats.json_values import json_line
from rescore.lattice.nbest import Hypothesis, Span, from_nbest, rank_scores
from rescore.lattice.timing import fit_times
from rescore.lattice.utterance import Utterance, Word

SENTENCE_ENDS = tuple(".?!。？！")
LONG_PAUSE = 1.5  # seconds
_MOST_WORDS = 100  # of a segment that is made from bare words


class Alternative(NamedTuple):
    text: str
    words: Sequence[Word] = ()  # by the recording's clock; they need not spell the text exactly
    confidence: float | None = None


@dataclass(frozen=True)
class Segment:
    alternatives: Sequence[Alternative]  # best first
    span: Span | None = None  # by default, that of its words
    speaker: str | None = None  # by default, the one who says all its words
    channel: int = 1


def utterances_of(segments: Iterable[Segment], path: Path) -> Iterator[Utterance]:
    """The file is the recording. One without speech is one empty utterance."""
    name = name_of(path, ".json", ".jsonl", ".txt", ".srt", ".vtt")
    listed = list(segments) or [Segment([])]
    for number, segment in enumerate(listed, 1):
        yield _utterance(segment, name if len(listed) == 1 else f"{name}-{number}", name, path)


def _utterance(segment: Segment, key: str, recording: str, path: Path) -> Utterance:
    """Only the order counts. Confidences are no likelihoods, and need not even fall down a list."""
    alternatives = segment.alternatives
    texts = [tuple(each.text.split()) for each in alternatives]
    words = next((each.words for each in alternatives if each.words), ())
    span = segment.span or ((words[0].start, words[-1].end) if words else None)
    span = span and (span[0], max(span))  # Whisper may end a segment before its start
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
        timed=times_by_words(alternatives, span[0], span[1]) if span else {},
        passed_on=json_line({"hypotheses": confidences}) if confidences else None,
    )


def times_by_words(
    alternatives: Iterable[Alternative], start: float | None, end: float | None
) -> dict[tuple[str, ...], list[Word]]:
    """What `Utterance.timed` holds."""
    timed = {}
    for text, words, _ in alternatives:
        if words and (texts := tuple(text.split())) and texts not in timed:
            span = words[0].start if start is None else start, words[-1].end if end is None else end
            timed[texts] = [word.shifted(-(start or 0.0)) for word in fit_times(texts, words, span)]
    return timed


def sentences(words: Iterable[Word], channel: int) -> Iterator[Segment]:
    """For a transcript that comes as one row of words."""
    said: list[Word] = []
    for word, following in itertools.pairwise([*words, None]):
        assert word
        said.append(word)
        is_closed = word.word.endswith(SENTENCE_ENDS) or len(said) == _MOST_WORDS
        if not following or is_closed or is_break(word, following):
            text = " ".join(each.word for each in said)
            yield Segment([Alternative(text, said)], channel=channel)
            said = []


def is_break(word: Word, following: Word) -> bool:
    return following.speaker != word.speaker or following.start - word.end > LONG_PAUSE
