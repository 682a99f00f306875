"""Reading an ARPA file of any order into the tables that a `.bin` holds."""

import itertools
import logging
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rescore.arrays import Floats, Ints
from rescore.decompression import MAX_EXPANSION
from rescore.errors import InputError, quote
from rescore.lm.ngram.arpa_lines import Entries, encoded, read_entries, word_hashes
from rescore.lm.ngram.builder import TableBuilder
from rescore.lm.ngram.header import NgramHeader
from rescore.lm.ngram.tables import NgramTables
from rescore.numbering import Numbering
from rescore.text.words import SENTENCE_END, SENTENCE_START, UNKNOWN_WORD

logger = logging.getLogger(__name__)

# A file may leave these out. <unk> then gets what KenLM gives it.
_DEFAULTS = {UNKNOWN_WORD: (-100.0, 0.0), SENTENCE_START: (-99.0, 0.0)}


def read_arpa(path: Path, header: NgramHeader) -> NgramTables:
    counts = header.counts
    if sum(counts) > MAX_EXPANSION * path.stat().st_size:
        raise InputError("the ARPA file is truncated: its header counts far more n-grams", path)
    blocks = read_entries(path, counts)
    unigrams = _read_unigrams(blocks, counts[0], path)
    vocabulary = _Vocabulary(list(unigrams))
    try:
        # A model of unigrams is one of bigrams that has none, and so no back-offs either.
        builder = TableBuilder(list(map(encoded, unigrams)), header.form, counts[1:] or [0])
    except MemoryError as error:
        message = f"there is too little memory for the {sum(counts):,} n-grams that it counts"
        raise InputError(message, path) from error
    weights: Floats = np.array(list(unigrams.values()))
    backoff = weights[:, 1] if counts[1:] else np.zeros(len(weights))
    builder.add(np.arange(len(weights))[:, None], weights[:, 0], backoff)
    for entries in blocks:
        if len(entries.log10):
            builder.add(vocabulary.ids(entries), entries.log10, entries.backoff)
    return builder.tables


def _read_unigrams(
    blocks: Iterator[Entries], count: int, path: Path
) -> dict[str, tuple[float, float]]:
    """Each word's weights, with <unk> first. Of a repeated word, the first entry counts.

    A common recipe for wav2vec2 copies the line of <s> as </s>, above the true one. Its probability
    is a placeholder, which toolkits write as 0, -99 or -inf.
    """
    rows = (
        (fields[1], weights)
        for entries in blocks
        for fields, *weights in zip(
            entries.fields(), entries.log10.tolist(), entries.backoff.tolist(), strict=True
        )
    )
    listed: dict[str, tuple[float, float]] = {}
    for word, (log10, backoff) in itertools.islice(rows, count):
        if word in (UNKNOWN_WORD, UNKNOWN_WORD.upper()):
            listed[UNKNOWN_WORD] = log10, backoff
        elif "\0" in word:
            raise InputError(f"the ARPA file is damaged: it has the word {quote(word)}", path)
        elif word not in listed or (word == SENTENCE_END and not -99 < listed[word][0] < 0):
            listed[word] = log10, backoff
    if SENTENCE_END not in listed:
        raise InputError(f"the model has no {SENTENCE_END}, so it cannot end a sentence", path)
    if UNKNOWN_WORD not in listed:
        logger.warning("%s has no <unk>, so unknown words get a log10 probability of -100", path)
    if re.search("[\udc80-\udcff]", "".join(listed)):
        logger.warning("%s has words that are not UTF-8, and they will match nothing", path)
    return _DEFAULTS | listed


class _Vocabulary:
    """Numbers words by their hashes, so that no string is made of any but a unigram."""

    def __init__(self, words: list[str]) -> None:
        self._numbering = Numbering()
        # <UNK> is another name for word 0.
        self._ids = np.append(np.arange(len(words)), 0)
        self._numbering.add(word_hashes([*words, UNKNOWN_WORD.upper()]))

    def ids(self, entries: Entries) -> Ints:
        numbers, new = self._numbering.add(entries.hashes.ravel())
        if len(new):
            row, column = divmod(int(new[0]), entries.hashes.shape[1])
            word = entries.fields()[row][column + 1]
            raise entries.fault(row, f"{quote(word)} is not among the 1-grams")
        return self._ids[numbers].reshape(entries.hashes.shape)
