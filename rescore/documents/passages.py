"""Running text in pieces that share nothing, so that any process can score any of them."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from rescore.arrays import Bools, Floats
from rescore.documents.running_text import Sentence
from rescore.lm.interface import BATCH_TOKENS

_MOST_TOKENS, _FEWEST_TOKENS = BATCH_TOKENS * 9 // 10, BATCH_TOKENS // 10


class ScoredSentence(NamedTuple):
    """The arrays have an entry for each word, and one for the sentence's end."""

    sentence: Sentence
    logp: Floats
    oov: Bools


@dataclass(frozen=True)
class Passage:
    number: int
    stretches: list[list[Sentence]]  # each starts without context
    any_case: bool

    def words(self) -> Iterator[list[str]]:
        """The sentences to score. An empty one ends a stretch."""
        for stretch in self.stretches:
            yield from (sentence.words for sentence in stretch if sentence.words)
            yield []

    def by_sentence(self, logp: Floats, oov: Bools) -> Iterator[ScoredSentence]:
        end = 0
        for sentence in itertools.chain.from_iterable(self.stretches):
            start, end = end, end + _tokens(sentence)
            yield ScoredSentence(sentence, logp[start:end], oov[start:end])


def in_passages(
    sentences: Iterable[Sentence], any_case: bool, stride: int, workers: int, part: tuple[int, int]
) -> Iterator[Passage]:
    """Documents are cut every `stride` sentences. Part I of N has every Nth cut, from the Ith."""
    size = max(_MOST_TOKENS // (2 * workers - 1), _FEWEST_TOKENS)
    passage, tokens = Passage(0, [], any_case), 0
    for stretch in itertools.islice(_stretches(sentences, stride), part[0] - 1, None, part[1]):
        passage.stretches.append(stretch)
        if (tokens := tokens + sum(map(_tokens, stretch))) >= size:
            yield passage
            passage, tokens = Passage(passage.number + 1, [], any_case), 0
    if passage.stretches:
        yield passage


def _tokens(sentence: Sentence) -> int:
    return len(sentence.words) + bool(sentence.words)


def _stretches(sentences: Iterable[Sentence], stride: int) -> Iterator[list[Sentence]]:
    for _, document in itertools.groupby(sentences, lambda sentence: sentence.document):
        stretch, scored = list[Sentence](), 0
        for sentence in document:
            if sentence.words and scored == stride:
                yield stretch
                stretch, scored = [], 0
            stretch.append(sentence)
            scored += bool(sentence.words)
        yield stretch
