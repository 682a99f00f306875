"""Text for `ppl`, in passages that share nothing, so that any process can score any of them.

It is scored as it is, unless the models plainly spell it another way.
"""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rescore.lm.interface import BATCH_TOKENS
from rescore.lm.mixture import Mixture
from rescore.lm.normalizer import Normalizer
from rescore.text.normalize import as_typed
from rescore.text.sentences import read_sentences
from rescore.utils.arrays import Bools, Floats
from rescore.utils.errors import InputError
from rescore.utils.reading import check_lines, rereadable

_SAMPLE_LINES = 2000
# Normalising must mend this share of all words to be worth departing from KenLM's figure.
_WORTHWHILE = 0.05

_MOST_TOKENS, _FEWEST_TOKENS = BATCH_TOKENS * 9 // 10, BATCH_TOKENS // 10


class Sentence(NamedTuple):
    """A sentence and its place, counted from 1. One without words is not scored."""

    document: int
    number: int  # within its document
    words: list[str]


class RunningText:
    """A text file, read as the models spell words.

    If `normalize` is None, the models and the text decide whether it is normalised.
    """

    def __init__(self, path: Path, mixture: Mixture, normalize: bool | None, unit: str) -> None:
        self._path, self._normalizer = path, Normalizer(mixture, unit, guesses_forms=False)
        self._is_prose = bool(mixture.rules_version) if normalize is None else normalize
        self._rules_version = (mixture.rules_version or 1) * self._is_prose
        self.is_respelled = self._is_prose or (
            normalize is None and self._gains_by_respelling(mixture)
        )

    def __str__(self) -> str:
        if self._is_prose:
            return "prose split into sentences, without case or punctuation"
        return "case and punctuation matched to the models" if self.is_respelled else "verbatim"

    def __iter__(self) -> Iterator[list[str]]:
        """The sentences that have words. An empty list ends a document."""
        for _, document in itertools.groupby(self.numbered(), lambda each: each.document):
            yield from (sentence.words for sentence in document if sentence.words)
            yield []

    def numbered(self) -> Iterator[Sentence]:
        """Every sentence with its place, even if respelling left it no words."""
        groups = itertools.groupby(read_sentences(self._path, self._rules_version), bool)
        for document, group in enumerate((group for has_words, group in groups if has_words), 1):
            for number, words in enumerate(map(self._in_units, group), 1):
                yield Sentence(
                    document, number, self._respell(words) if self.is_respelled else words
                )

    def _in_units(self, tokens: list[str]) -> list[str]:
        return [word for token in tokens for word in self._normalizer.split(token)]

    def _respell(self, words: list[str]) -> list[str]:
        spellings = self._normalizer.table.spellings
        return [spellings[label] for labels in self._normalizer.spell(words) for label in labels]

    def _gains_by_respelling(self, mixture: Mixture) -> bool:
        table, words, mended = self._normalizer.table, 0, 0
        for sentence in map(
            self._in_units, itertools.islice(read_sentences(self._path), _SAMPLE_LINES)
        ):
            words += len(sentence)
            for word, labels in zip(sentence, self._normalizer.spell(sentence), strict=True):
                forms = (table.forms(table.spellings[label]) for label in labels)
                mended += not any(map(mixture.knows, {word, as_typed(word)})) and all(
                    any(map(mixture.knows, each)) for each in forms
                )
        return mended > _WORTHWHILE * words


@contextmanager
def open_text(
    path: Path, mixture: Mixture, normalize: bool | None, unit: str
) -> Iterator[RunningText]:
    """Checks a file or stream, and yields it as text that can be read more than once."""
    with rereadable(path) as copy:
        check_lines(copy)
        text = RunningText(copy, mixture, normalize, unit)
        if not any(text):
            raise InputError("the file has no words", path)
        yield text


class ScoredSentence(NamedTuple):
    """A sentence's scores. Both arrays are `[words + 1]`, with its end last."""

    sentence: Sentence
    logp: Floats
    oov: Bools


@dataclass(frozen=True)
class Passage:
    """A worker's task: some stretches of sentences that share context."""

    number: int
    stretches: list[list[Sentence]]  # each starts without context
    any_case: bool

    def words(self) -> Iterator[list[str]]:
        """The sentences to score. An empty one ends a stretch."""
        for stretch in self.stretches:
            yield from (sentence.words for sentence in stretch if sentence.words)
            yield []

    def by_sentence(self, logp: Floats, oov: Bools) -> Iterator[ScoredSentence]:
        """Splits the passage's scores, both `[tokens]`, among its sentences."""
        end = 0
        for sentence in itertools.chain.from_iterable(self.stretches):
            start, end = end, end + _tokens(sentence)
            yield ScoredSentence(sentence, logp[start:end], oov[start:end])


def in_passages(
    sentences: Iterable[Sentence], any_case: bool, stride: int, workers: int, part: tuple[int, int]
) -> Iterator[Passage]:
    """Cuts documents every `stride` sentences, and groups the stretches into passages.

    Part I of N has every Nth stretch, from the Ith.
    """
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
