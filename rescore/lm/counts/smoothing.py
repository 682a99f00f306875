"""From the n-grams that match to a probability. Arrays have an entry for each row of the trie."""

from dataclasses import dataclass

import numpy as np

from rescore.arrays import Floats, Ints
from rescore.lm.counts.trie import ABSENT, START_ID, Matches, Trie

BINS = 32  # a context's bin is the number of binary digits in its count


@dataclass(frozen=True)
class Backoff:
    """As in an ARPA file, but in natural logs."""

    log_probability: Floats
    log_backoff: Floats

    def logp(self, matches: Matches, trie: Trie) -> Floats:
        logp: Floats = self.log_probability[matches.ngrams[:, 0]].astype(float)
        for ngram, context in zip(matches.ngrams.T[1:], matches.contexts.T, strict=True):
            backed_off = logp + np.where(context == ABSENT, 0, self.log_backoff[context])
            logp = np.where(ngram == ABSENT, backed_off, self.log_probability[ngram])
        return logp

    def fits(self, trie: Trie) -> bool:
        arrays = self.log_probability, self.log_backoff
        return all(each.shape == trie.keys.shape and np.isfinite(each).all() for each in arrays)


@dataclass(frozen=True)
class Interpolation:
    """A trigram's relative frequencies of each order, mixed by how often its context was seen."""

    counts: Ints
    weights: Floats  # for each bin: of the uniform distribution, unigram, bigram and trigram

    def logp(self, matches: Matches, trie: Trie) -> Floats:
        weights = self.weights[self.bins(matches)]
        logp: Floats = np.log(np.einsum("nk,kn->n", weights, self.estimates(matches, trie)))
        return logp

    def estimates(self, matches: Matches, trie: Trie) -> Floats:
        """`[4, nodes]`. After a context that was never seen, the order below stands in."""
        unigram, *longer = self._counts_of(matches.ngrams).T
        tokens = self.counts[: trie.symbols].sum() - self.counts[START_ID]
        estimates = [np.full(len(unigram), 1 / (trie.symbols - 1)), unigram / tokens]
        for count, total in zip(longer, self._counts_of(matches.contexts).T, strict=True):
            estimates.append(np.where(total > 0, count / total.clip(1), estimates[-1]))
        return np.stack(estimates)

    def bins(self, matches: Matches) -> Ints:
        last, last_two = matches.contexts.T
        bins: Ints = np.frexp(self._counts_of(np.where(last == START_ID, last, last_two)))[1]
        return bins

    def fits(self, trie: Trie) -> bool:
        return bool(
            (trie.order, self.counts.shape, self.weights.shape) == (3, trie.keys.shape, (BINS, 4))
            and self.counts.dtype == np.int32
            and self.counts.min() >= 0
            and self.counts[START_ID + 1 : trie.symbols].any()
            and ((self.weights > 0) & (self.weights <= 1)).all()
        )

    def _counts_of(self, rows: Ints) -> Ints:
        return np.where(rows == ABSENT, 0, self.counts[rows])
