"""The deleted-interpolation trigram (Jelinek and Mercer 1980)."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from rescore.arrays import Floats, Ints
from rescore.lm.counts.model import CountModel, Lexicon
from rescore.lm.counts.smoothing import BINS, Interpolation
from rescore.lm.counts.trie import Trie
from rescore.lm.em import fit_weights
from rescore.lm.pieces import PieceModel
from rescore.lm.table import END, UNKNOWN, WordTable
from rescore.train.corpus import Corpus
from rescore.train.ngram.counts import count_ngrams, ngram_ids

_ORDER = 3
_TINY = 1e-300


def estimate_interpolated(corpus: Corpus, held_out: Iterable[list[str]]) -> CountModel:
    """The counts are those of `corpus`, and the weights are the likeliest for `held_out`."""
    tables = count_ngrams(corpus, _ORDER)
    trie = Trie.from_orders([table.first for table in tables], [table.suffix for table in tables])
    lexicon = Lexicon(corpus.words, ngram_ids(corpus), np.zeros(len(corpus.words), np.float32))
    counts = np.concatenate([table.raw for table in tables])
    even = Interpolation(counts, np.full((BINS, _ORDER + 1), 1 / (_ORDER + 1)))

    symbols = lexicon.symbol[_tokens(CountModel(lexicon, trie, even, corpus.form), held_out)]
    matches = trie.match(trie.start(), np.arange(len(symbols)) - 1, symbols)
    estimates, bins = even.estimates(matches, trie), even.bins(matches)
    weights = np.stack([_weights(estimates[:, bins == each]) for each in range(BINS)])
    return CountModel(lexicon, trie, replace(even, weights=weights), corpus.form)


def _tokens(model: CountModel, sentences: Iterable[list[str]]) -> Ints:
    """Words are matched in any letter case, as they are in a recogniser's output."""
    numbers = {word: number for number, word in enumerate(model.lexicon.words)}
    forms, split = WordTable(any_case=True).forms, PieceModel(model).split
    spelled: dict[str, list[int]] = {model.lexicon.words[UNKNOWN]: [UNKNOWN]}

    def spell(word: str) -> list[int]:
        if model.form.in_pieces:
            return [numbers[piece] for piece in split(forms(word))]
        return [next((numbers[form] for form in forms(word) if form in numbers), UNKNOWN)]

    tokens = []
    for sentence in filter(None, sentences):
        for word in sentence:
            if word not in spelled:
                spelled[word] = spell(word)
            tokens += spelled[word]
        tokens.append(END)
    return np.array(tokens)


def _weights(estimates: Floats) -> Floats:
    """Each order is granted one token that it alone explains, so no weight falls to zero."""
    return fit_weights(np.log(np.hstack([estimates, np.eye(len(estimates))]).clip(_TINY)))
