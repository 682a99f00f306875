"""The unlabelled and the labelled sentences, as word numbers."""

import logging
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rescore.lm.interface import END, UNKNOWN
from rescore.research.controllable.settings import Example
from rescore.text.normalize import case_forms
from rescore.train.corpus import Corpus, renumbered
from rescore.utils.arrays import Ints
from rescore.utils.errors import InputError

logger = logging.getLogger(__name__)

_BATCHES_SORTED = 4  # together, so that there is less padding
_SUSPICIOUS_UNKNOWN_RATE = 0.3


class Labelled(NamedTuple):
    """One attribute's values, and the sentences that have each."""

    values: list[str]
    sentences: list[list[Ints]]  # of each value

    def draw(self, count: int, generator: np.random.Generator) -> tuple[list[Ints], Ints]:
        """Random sentences and their values. Each value is as likely, however few it has."""
        values = generator.integers(len(self.values), size=count)
        groups = (self.sentences[value] for value in values)
        return [group[generator.integers(len(group))] for group in groups], values


@dataclass(frozen=True)
class TrainingData:
    """The text, with where each sentence that is kept lies in it, and each attribute's labels."""

    words: list[str]
    tokens: Ints
    starts: Ints
    lengths: Ints
    labelled: dict[str, Labelled]

    def sentences(self, numbers: Ints) -> list[Ints]:
        """The words of those sentences, without END."""
        spans = zip(self.starts[numbers].tolist(), self.lengths[numbers].tolist(), strict=True)
        return [self.tokens[start : start + length] for start, length in spans]

    def batches(self, size: int, generator: np.random.Generator) -> list[Ints]:
        """The numbers of the sentences in each batch of one epoch."""
        order, batches = generator.permutation(len(self.starts)), list[Ints]()
        for pool in _split(order, size * _BATCHES_SORTED):
            batches += _split(pool[np.argsort(self.lengths[pool], kind="stable")], size)
        return [batches[at] for at in generator.permutation(len(batches))]

    def checksums(self) -> dict[str, int]:
        """Of the text and of the labels, by which a checkpoint knows its run."""
        labels = [
            (name, each.values, [[row.tolist() for row in group] for group in each.sentences])
            for name, each in self.labelled.items()
        ]
        text = zlib.crc32(self.tokens.data, zlib.crc32(" ".join(self.words).encode()))
        return {
            "text": zlib.crc32(self.starts.data, text),
            "set of labels": zlib.crc32(repr(labels).encode()),
        }


def commonest_words(corpus: Corpus, count: int) -> list[str]:
    """A vocabulary: `</s>`, `<unk>`, and that many words by falling count."""
    numbers = np.argsort(-corpus.counts()[2:], kind="stable")[:count] + 2
    return [corpus.words[number] for number in (END, UNKNOWN, *numbers)]


def training_data(
    corpus: Corpus, labels: Mapping[str, Sequence[Example]], words: list[str], max_words: int
) -> TrainingData:
    """Numbers the text and labels by `words`, and leaves out sentences over `max_words`.

    `words` begins with `</s>` and `<unk>`.
    """
    numbers = {word: number for number, word in enumerate(words)}
    tokens = renumbered(corpus.tokens, np.array([numbers.get(x, UNKNOWN) for x in corpus.words]))
    if tokens.max() <= UNKNOWN:
        raise InputError("the text has no words but <unk>, and those that the model lacks")
    ends = np.flatnonzero(tokens == END)
    lengths = np.diff(ends, prepend=-1) - 1
    if not (is_kept := lengths <= max_words).any():
        raise InputError(
            f"every sentence has over {max_words} words; raise --max-words, "
            "or add --normalize if the text is prose"
        )
    if long := np.count_nonzero(~is_kept):
        logger.info("leaving out %d of %d sentences, for --max-words", long, len(ends))
    del numbers[words[END]]
    labelled = {name: _numbered(name, examples, numbers) for name, examples in labels.items()}
    starts = (ends - lengths)[is_kept]
    return TrainingData(words, tokens, starts, lengths[is_kept], labelled)


def _numbered(name: str, examples: Sequence[Example], numbers: Mapping[str, int]) -> Labelled:
    def number_of(word: str) -> int:
        return next((numbers[form] for form in case_forms(word) if form in numbers), UNKNOWN)

    groups: dict[str, list[Ints]] = {value: [] for value in sorted({x.value for x in examples})}
    for value, words in examples:
        groups[value].append(np.array(list(map(number_of, words)), np.int64))
    tokens = np.concatenate([row for group in groups.values() for row in group])
    if not (known := np.count_nonzero(tokens != UNKNOWN)):
        raise InputError(f"no word of the sentences for {name} is in the text")
    if (unknown := 1 - known / len(tokens)) > _SUSPICIOUS_UNKNOWN_RATE:
        logger.warning(
            "%.0f%% of the words in the sentences for %s are not in the text's vocabulary",
            100 * unknown,
            name,
        )
    return Labelled(list(groups), list(groups.values()))


def _split(numbers: Ints, size: int) -> Iterator[Ints]:
    return (numbers[first : first + size] for first in range(0, len(numbers), size))
