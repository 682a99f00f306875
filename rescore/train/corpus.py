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
from rescore.text.normalize import (
    PLAIN_RULES,
    SENTENCE_END,
    SENTENCE_START,
    UNKNOWN_WORD,
    as_typed,
    is_in_another_script,
    lower_case,
    token_words,
)
from rescore.text.sentences import read_sentences, sentence_words, split_sentences
from rescore.utils.arrays import GrowingArray, Ints, ranges
from rescore.utils.errors import InputError, reporting_scratch_faults
from rescore.utils.numbering import Numbering
from rescore.utils.reading import read_lines

logger = logging.getLogger(__name__)

CHUNK_TOKENS = 1 << 20
_SUSPICIOUS_UNKNOWN_RATE = 0.3
_SENTENCES_TOGETHER = 1024
_HASH_FACTOR = np.uint64(0x2545F4914F6CDD1D)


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

    def compacted(self) -> "Corpus":
        """The text with only the words that it has, numbered by their first appearance."""
        order = dict.fromkeys([END, UNKNOWN])
        is_new = np.ones(len(self.words), bool)
        for chunk in in_chunks(self.tokens, 1 << 16):
            new = chunk[is_new.take(chunk)]
            order.update(dict.fromkeys(new.tolist()))
            is_new[new] = False
        numbers = np.zeros(len(self.words), np.int32)
        numbers[list(order)] = np.arange(len(order))
        return Corpus([self.words[x] for x in order], renumbered(self.tokens, numbers), self.form)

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
    if rules_version:
        corpus = corpus.compacted()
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
    chunks = (
        _prose_chunks(path, rules_version, numbers) if rules_version else _chunks(path, numbers)
    )
    has_words = False
    for chunk in chunks:
        has_words |= len(chunk) > 0
        yield chunk
    if not has_words:
        raise InputError("the file has no words", path)


def _chunks(path: Path, numbers: dict[str, int]) -> Iterator[Ints]:
    tokens = array("i")
    for sentence in filter(None, read_sentences(path)):
        if len(tokens) >= CHUNK_TOKENS:
            yield np.frombuffer(tokens, np.int32)
            tokens = array("i")
        tokens.extend(map(numbers.__getitem__, sentence))
        tokens.append(END)
    yield np.frombuffer(tokens, np.int32)


def _prose_chunks(path: Path, rules_version: int, numbers: dict[str, int]) -> Iterator[Ints]:
    """The numbers of each sentence's `sentence_words`. Words may be numbered early, or in vain."""
    prose = _NumberedProse(rules_version, numbers)
    sentences = filter(None, split_sentences(line for _, line in read_lines(path)))
    while some := list(itertools.islice(sentences, _SENTENCES_TOGETHER)):
        yield prose.numbered(some)


class _NumberedProse:
    """Normalises each distinct token once, and knows it again by its hash.

    A string for every token would take several times the time and memory.
    """

    def __init__(self, rules_version: int, numbers: dict[str, int]) -> None:
        self._rules_version, self._numbers, self._tokens = rules_version, numbers, Numbering()
        self._words = GrowingArray(np.int32)
        # For each token: the first of its `_words`, and how many. -1 if it cannot be read alone.
        self._spans = GrowingArray(np.int32, 2)

    def numbered(self, sentences: list[str]) -> Ints:
        """Their words' numbers, with END after each sentence that has any."""
        encoded = [f"{sentence} ".encode() for sentence in sentences]
        text = b"".join(encoded)
        firsts, ends, hashes = _hashed_tokens(text)
        counts = np.diff(np.searchsorted(firsts, np.cumsum(list(map(len, encoded)))), prepend=0)
        owner = np.repeat(np.arange(len(sentences)), counts)
        is_other = np.repeat(list(map(is_in_another_script, sentences)), counts)
        rows, new = self._tokens.add(hashes ^ is_other)
        tokens = (
            text[x:y].decode()
            for x, y in zip(firsts[new].tolist(), ends[new].tolist(), strict=True)
        )
        rules = np.where(is_other[new], PLAIN_RULES, self._rules_version).tolist()
        self._add(list(map(token_words, tokens, rules)))
        starts, sizes = self._spans.rows.take(rows, 0).T
        hard = np.unique(owner[sizes < 0])
        sizes = np.where(np.isin(owner, hard, kind="table"), 0, sizes)
        words = self._words.rows.take(ranges(starts, sizes))

        # After each sentence go the words of one that was not read token by token, and its END.
        totals = np.bincount(owner, sizes, len(sentences)).astype(np.int64)
        added = [[END] * (total > 0) for total in totals.tolist()]
        for at in hard.tolist():
            if whole := sentence_words(sentences[at], self._rules_version):
                added[at] = [*map(self._numbers.__getitem__, whole), END]
        places = np.repeat(np.cumsum(totals), list(map(len, added)))
        return np.insert(words, places, list(itertools.chain.from_iterable(added)))

    def _add(self, tokens: list[list[str] | None]) -> None:
        sizes = np.array([-1 if words is None else len(words) for words in tokens], np.int32)
        counts = sizes.clip(min=0)
        self._spans.extend(np.column_stack([len(self._words) + np.cumsum(counts) - counts, sizes]))
        words = itertools.chain.from_iterable(filter(None, tokens))
        self._words.extend(np.fromiter(map(self._numbers.__getitem__, words), np.int32))


def _hashed_tokens(text: bytes) -> tuple[Ints, Ints, Ints]:
    """The start, the end and a hash of each token between spaces. The text ends in a space."""
    edges = np.flatnonzero(np.diff(np.frombuffer(text, np.uint8) != ord(" "), prepend=False))
    firsts, ends = edges[::2], edges[1::2]
    wide = np.ndarray(len(text), "<u8", text + bytes(8), strides=(1,))  # 8 bytes from each on
    sizes = (ends - firsts).view(np.uint64)
    hashes = sizes * _HASH_FACTOR
    for part in (
        wide[firsts] << 64 - 8 * sizes.clip(max=8),
        wide[(ends - 8).clip(min=0)] * (sizes > 8),
    ):
        hashes = (hashes ^ part) * _HASH_FACTOR
        hashes ^= hashes >> 32
    longer = np.flatnonzero(sizes > 16)  # than its first and last eight bytes
    spans = zip(firsts[longer].tolist(), ends[longer].tolist(), strict=True)
    hashes.view(np.int64)[longer] = [hash(text[first:end]) for first, end in spans]
    return firsts, ends, hashes.view(np.int64)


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
