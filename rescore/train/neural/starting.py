"""The network that training starts from."""

from collections import Counter
from dataclasses import replace

import numpy as np
import torch

from rescore.lm.neural.model import RnnModel
from rescore.lm.neural.network import Network
from rescore.lm.neural.shape import Shape
from rescore.lm.neural.vocabulary import Vocabulary
from rescore.lm.pieces import RESERVED
from rescore.train.corpus import Corpus
from rescore.train.neural.options import Options
from rescore.train.pieces import choose_pieces, in_pieces


def fresh_model(corpus: Corpus, shape: Shape, options: Options) -> RnnModel:
    vocabulary = Vocabulary.from_counts(corpus.words, corpus.counts(), options.min_count)
    network = Network(shape, shape.bands(vocabulary.outputs))
    counts = np.bincount(vocabulary.output, vocabulary.counts).astype(np.int64)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(options.seed)
        network.initialise(torch.from_numpy(counts))
    return RnnModel(network, vocabulary, corpus.form)


def in_form_of(model: RnnModel, corpus: Corpus) -> Corpus:
    """The text in that model's direction, letter case and unit."""
    known = model.vocabulary.ids
    corpus = corpus.reversed() if model.form.is_reversed else corpus
    corpus = corpus.respelled(model.vocabulary.in_usual_case)
    if model.form.in_pieces:
        pieces = [*known, *choose_pieces(corpus, "char")]
        corpus = in_pieces(corpus, [piece for piece in pieces if piece not in RESERVED])
    return corpus


def extended_model(model: RnnModel, corpus: Corpus, min_count: int) -> RnnModel:
    """Words that the new text has often enough get outputs; its other new words are rare ones."""
    old, network = model.vocabulary, model.network
    seen = Counter(dict(zip(corpus.words, corpus.counts().tolist(), strict=True)))
    counts = seen.copy()
    counts.update(dict(zip(old.words, old.counts.tolist(), strict=True)))
    kept = dict.fromkeys(old.words[: old.outputs])
    added = [word for word, count in seen.items() if count >= min_count and word not in kept]
    words = list(dict.fromkeys([*kept, *added, *old.words, *corpus.words]))
    vocabulary = Vocabulary(
        words, np.array([counts[word] for word in words]), len(kept) + len(added)
    )

    last = network.bands[-1]
    grown = Network(
        network.shape, [*network.bands[:-1], replace(last, words=last.words + len(added))]
    )
    weights = network.state_dict()
    for name, weight in grown.state_dict().items():
        if len(weight) > len(weights[name]):
            # A new word starts as the mean of the rarest tenth of the last band.
            typical = weights[name][-max(last.words // 10, 1) :].mean(0, keepdim=True)
            weights[name] = torch.cat([weights[name], *[typical] * len(added)])
    grown.load_state_dict(weights)
    return RnnModel(grown, vocabulary, corpus.form)
