"""Training text as one array of word numbers, in a mapped file, so it need not fit in memory."""

import itertools
import logging
import mmap
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from rescore.lm.interface import END, UNKNOWN, WordTable
from rescore.lm.model_file import TextForm
from rescore.text.normalize import SENTENCE_END, SENTENCE_START, UNKNOWN_WORD, as_typed, lower_case
from rescore.text.sentences import read_sentences
from rescore.utils.arrays import Ints
from rescore.utils.errors import InputError, reporting_scratch_faults
from rescore.utils.reading import read_lines

logger = logging.getLogger(__name__)

CHUNK_TOKENS = 1 << 20
_SUSPICIOUS_UNKNOWN_RATE = 0.3


@dataclass(frozen=True)
class Corpus:
    """A text as `tokens`, which number its `words`. END ends each sentence.

    `words` is `</s>`, `<unk>`, then the rest by first appearance.
    """

    words: list[str]
    tokens: Ints
    form: TextForm = field(default_factory=TextForm)

    def counts(self) -> Ints:
        """How often each of `words` occurs."""
        counts = np.zeros(len(self.words), np.int64)
        for chunk in in_chunks(self.tokens):
            counts += np.bincount(chunk, minlength=len(counts))
        return counts

    def restricted_to(self, vocabulary: Sequence[str]) -> "Corpus":
        """The text with all other words as `<unk>`. Listed words that it lacks are still words."""
        allowed = {SENTENCE_END, UNKNOWN_WORD, *vocabulary}
        seen = [word for word in self.words if word in allowed]
        numbers = {word: number for number, word in enumerate(dict.fromkeys([*seen, *vocabulary]))}
        new = np.array([numbers.get(word, UNKNOWN) for word in self.words], np.int32)
        return Corpus(list(numbers), renumbered(self.tokens, new), self.form)

    def respelled(self, spell: Callable[[str], str]) -> "Corpus":
        """The text with `spell` applied to each word. Words that become the same are merged."""
        table = WordTable()
        numbers = np.array([END, UNKNOWN, *table.add(map(spell, self.words[2:]))], np.int32)
        return Corpus(table.spellings, renumbered(self.tokens, numbers), self.form)

    def reversed(self) -> "Corpus":
        """The text from its last word to its first. Each sentence still has its END after it."""
        tokens = stored([*in_chunks(self.tokens[-2::-1]), self.tokens[-1:]])
        return Corpus(self.words, tokens, replace(self.form, is_reversed=True))


def read_corpus(
    paths: Sequence[Path],
    rules_version: int = 0,
    vocabulary: Path | None = None,
    *,
    keeps_marks: bool = False,
) -> Corpus:
    """Reads text files as one corpus, with words outside any `vocabulary` as `<unk>`.

    With a `rules_version` of `--normalize`, they are prose. Typeset marks become typed ones, unless
    it `keeps_marks`.
    """
    allowed = _read_vocabulary(vocabulary, prose=bool(rules_version)) if vocabulary else None
    numbers: dict[str, int] = defaultdict(itertools.count(2).__next__)
    numbers.update({SENTENCE_END: END, UNKNOWN_WORD: UNKNOWN, UNKNOWN_WORD.upper(): UNKNOWN})
    tokens = stored(chunk for path in paths for chunk in _read_chunks(path, rules_version, numbers))
    del numbers[UNKNOWN_WORD.upper()]
    form = TextForm(rules_version)
    corpus = Corpus(list(numbers), tokens, form)
    spell = str if keeps_marks else as_typed
    if any(spell(word) != word for word in corpus.words):
        corpus = corpus.respelled(spell)
    if allowed:
        corpus = corpus.restricted_to(list(map(spell, allowed)))
        counts = corpus.counts()
        unknown = counts[UNKNOWN] / (counts.sum() - counts[END])
        if unknown > _SUSPICIOUS_UNKNOWN_RATE:
            logger.warning(
                "%.0f%% of the text's words are not in %s; check its letter case",
                100 * unknown,
                vocabulary,
            )
    return corpus


def _read_chunks(path: Path, rules_version: int, numbers: dict[str, int]) -> Iterator[Ints]:
    tokens = array("i")
    for sentence in filter(None, read_sentences(path, rules_version)):
        if len(tokens) >= CHUNK_TOKENS:
            yield np.frombuffer(tokens, np.int32)
            tokens = array("i")
        tokens.extend(map(numbers.__getitem__, sentence))
        tokens.append(END)
    if not tokens:
        raise InputError("the file has no words", path)
    yield np.frombuffer(tokens, np.int32)


def _read_vocabulary(path: Path, *, prose: bool = False) -> list[str]:
    """One word on each line. A number may follow it, as in Kaldi's `words.txt`."""
    words = []
    for number, line in read_lines(path):
        match line.split():
            case [] | ["<eps>" | "#0" | "<UNK>", *_]:
                pass
            case [word, *rest] if len(rest) <= 1 and all(map(str.isdigit, rest)):
                words.append(lower_case(word) if prose else word)
            case _:
                raise InputError("expected one word, or a word and a number", path, number)
    if not words:
        raise InputError("the file has no words", path)
    return [word for word in words if word != SENTENCE_START]


def stored(chunks: Iterable[Ints]) -> Ints:
    """Joins chunks, not all empty, into an array mapped from a temporary file."""
    with reporting_scratch_faults(), tempfile.TemporaryFile() as file:
        for chunk in chunks:
            file.write(np.ascontiguousarray(chunk, np.int32).data)
        file.flush()
        return np.ndarray(
            file.tell() // 4, np.int32, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        )


def in_chunks(tokens: Ints, size: int = CHUNK_TOKENS) -> Iterator[Ints]:
    """Consecutive slices of the tokens. Mapped pages are given back, or they would add up."""
    mapped: object = tokens
    while isinstance(mapped, np.ndarray):
        mapped = mapped.base
    for first in range(0, len(tokens), size):
        yield tokens[first : first + size]
        if isinstance(mapped, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            mapped.madvise(mmap.MADV_DONTNEED)


def renumbered(tokens: Ints, numbers: Ints) -> Ints:
    """`numbers[tokens]`, as a stored array."""
    return stored(numbers[chunk] for chunk in in_chunks(tokens))
