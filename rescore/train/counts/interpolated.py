"""The deleted-interpolation trigram (Jelinek and Mercer 1980), and its held-out text."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from rescore.lm.counts.joint import JointModel
from rescore.lm.counts.model import BINS, CountModel, Interpolation, Lexicon, Trie
from rescore.lm.interface import END, UNKNOWN, WordTable
from rescore.lm.mixture import fit_weights
from rescore.lm.pieces import PieceModel
from rescore.train.corpus import Corpus
from rescore.train.ngram.counts import count_ngrams, ngram_ids
from rescore.utils.arrays import Floats, Ints

_ORDER = 3
_TINY = 1e-300


def estimate_interpolated(corpus: Corpus, held_out: Iterable[list[str]]) -> CountModel:
    """A trigram with the counts of `corpus`, and the likeliest weights for `held_out`."""
    tables = count_ngrams(corpus, _ORDER)
    trie = Trie.from_orders([table.first for table in tables], [table.suffix for table in tables])
    lexicon = Lexicon(corpus.words, ngram_ids(corpus), np.zeros(len(corpus.words), np.float32))
    counts = np.concatenate([table.raw for table in tables])
    even = Interpolation(counts, np.full((BINS, _ORDER + 1), 1 / (_ORDER + 1)))

    symbols = lexicon.symbol[
        held_out_tokens(CountModel(lexicon, trie, even, corpus.form), held_out)
    ]
    matches = trie.match(trie.start(), np.arange(len(symbols)) - 1, symbols)
    estimates, bins = even.estimates(matches, trie), even.bins(matches)
    weights = np.stack([likeliest_weights(estimates[:, bins == each]) for each in range(BINS)])
    return CountModel(lexicon, trie, replace(even, weights=weights), corpus.form)


def held_out_tokens(model: CountModel | JointModel, sentences: Iterable[list[str]]) -> Ints:
    """The sentences as the model's ids, each with its END. Words match in any letter case."""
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


def likeliest_weights(estimates: Floats) -> Floats:
    """The weights that best mix `[estimates, tokens]` probabilities.

    Each estimate is granted one token that it alone explains, so no weight falls to zero.
    """
    return fit_weights(np.log(np.hstack([estimates, np.eye(len(estimates))]).clip(_TINY)))
