"""An n-gram model of the user's own text, to mix with the others."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rescore.lm.interface import END
from rescore.text.normalize import RULES_VERSION, as_typed
from rescore.text.sentences import prose_sentences
from rescore.train.corpus import CHUNK_TOKENS, Corpus, read_corpus, stored
from rescore.train.ngram.kneser_ney import estimate
from rescore.train.ngram.probing import write_probing
from rescore.train.pieces import choose_pieces, in_pieces
from rescore.utils.arrays import Bools, Hashes, Ints

_WORD_ORDER, _CHARACTER_ORDER = 4, 6
# The model's share of the mixture grows with the log of the text's size, between these.
_SIZES, _SHARES = (100, 10_000), (0.1, 0.5)
_SHARED_RUN = 8  # words in a row, which two texts seldom share unless one copies the other
_MEMORY = 1 << 29  # bytes; the counts of a longer text wait on disk
_RUN_FACTOR = np.uint64(0x9E3779B97F4A7C15)


def write_domain_model(texts: Sequence[Path], unit: str, path: Path) -> float:
    """Writes a `.bin` of the texts, and returns the share of a mixture that suits it."""
    write_corpus_model(corpus := read_corpus(texts, RULES_VERSION), unit, path)
    return domain_share(count_words(corpus))


def write_corpus_model(corpus: Corpus, unit: str, path: Path, threads: int = 1) -> None:
    """Writes the `.bin` of a domain's text that has been read."""
    order = _WORD_ORDER
    if unit == "char":
        corpus, order = in_pieces(corpus, choose_pieces(corpus, unit)), _CHARACTER_ORDER
    write_probing(estimate(corpus, order, is_quiet=True, memory=_MEMORY, threads=threads), path)


def count_words(corpus: Corpus) -> int:
    """Its tokens, less the ends of sentences."""
    return len(corpus.tokens) - int(corpus.counts()[END])


def domain_share(words: int) -> float:
    """The share of a mixture that suits a model of that many words."""
    return round(float(np.interp(math.log(max(words, 1)), np.log(_SIZES), _SHARES)), 2)


def without_references(corpus: Corpus, references: Iterable[Sequence[str]]) -> Corpus | None:
    """The text less what it shares with the references: itself if nothing, and None if all of it.

    Shared sentences go, and so do long runs of shared words, wherever either side cuts them.
    """
    numbers = {word: number for number, word in enumerate(corpus.words)}
    lines = (line for tokens in references for line in (" ".join(tokens), ""))
    held = [
        np.array([numbers.get(as_typed(word), len(numbers)) for word in sentence], np.int32)
        for sentence in prose_sentences(lines, RULES_VERSION)
        if sentence
    ]
    if not held:
        return corpus
    tokens, is_word = corpus.tokens, corpus.tokens != END
    is_shared = _in_sentences(tokens, held)
    is_shared[is_word] |= _in_runs(tokens[is_word], np.concatenate(held))
    if not is_shared.any():
        return corpus
    if not (is_kept := is_word & ~is_shared).any():
        return None
    # Whatever followed the last word that stays becomes the end of its sentence.
    rest = np.where(is_kept, tokens, np.int32(END))[is_kept | np.roll(is_kept, 1)]
    return replace(corpus, tokens=stored([rest])).compacted()


def _in_sentences(tokens: Ints, held: list[Ints]) -> Bools:
    """Whether each token is a word of a sentence that is among those `held`."""
    sentences, found = {sentence.tobytes() for sentence in held}, np.zeros(len(tokens), bool)
    for before, end in itertools.pairwise([-1, *np.flatnonzero(tokens == END).tolist()]):
        if tokens[before + 1 : end].tobytes() in sentences:
            found[before + 1 : end] = True
    return found


def _in_runs(words: Ints, held: Ints) -> Bools:
    """Whether each word is in a run that `held` has too."""
    found = np.zeros(len(words), bool)
    if len(held) >= _SHARED_RUN:
        runs = np.sort(np.concatenate([hashes for _, hashes in _run_hashes(held)]))
        for first, hashes in _run_hashes(words):
            nearest = runs.take(np.searchsorted(runs, hashes), mode="clip")
            found[first + np.flatnonzero(nearest == hashes)[:, None] + range(_SHARED_RUN)] = True
    return found


def _run_hashes(words: Ints) -> Iterator[tuple[int, Hashes]]:
    """A hash of the run from each word on, in chunks, each with the place of its first word."""
    for first in range(0, len(words) - _SHARED_RUN + 1, CHUNK_TOKENS):
        chunk = words[first : first + CHUNK_TOKENS + _SHARED_RUN - 1].astype(np.uint64)
        hashes = np.zeros(len(chunk) - _SHARED_RUN + 1, np.uint64)
        for at in range(_SHARED_RUN):
            hashes = (hashes ^ hashes >> np.uint64(32)) + chunk[at : at + len(hashes)]
            hashes *= _RUN_FACTOR
        yield first, hashes
