"""Running text in pieces that share nothing, so that any process can score any of them."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rescore.lm.interface import BATCH_TOKENS

_MOST_TOKENS, _FEWEST_TOKENS = BATCH_TOKENS * 9 // 10, BATCH_TOKENS // 10


@dataclass(frozen=True)
class Passage:
    sentences: list[list[str]]  # an empty one ends a document
    any_case: bool


def in_passages(
    sentences: Iterable[list[str]], any_case: bool, stride: int, workers: int, part: tuple[int, int]
) -> Iterator[Passage]:
    """Documents are cut every `stride` sentences. Part I of N has every Nth cut, from the Ith."""
    size = max(_MOST_TOKENS // (2 * workers - 1), _FEWEST_TOKENS)
    passage, tokens = Passage([], any_case), 0
    for stretch in itertools.islice(_stretches(sentences, stride), part[0] - 1, None, part[1]):
        passage.sentences.extend([*stretch, []])
        if (tokens := tokens + sum(map(len, stretch)) + len(stretch)) >= size:
            yield passage
            passage, tokens = Passage([], any_case), 0
    if tokens:
        yield passage


def _stretches(sentences: Iterable[list[str]], stride: int) -> Iterator[list[list[str]]]:
    for has_words, document in itertools.groupby(sentences, bool):
        while has_words and (stretch := list(itertools.islice(document, stride))):
            yield stretch
