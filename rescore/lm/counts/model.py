"""Count models behind the forest interface: finding the n-grams that match, and smoothing them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rescore.lm.interface import NO_NODES, UNKNOWN, Forest, RowStates, Scores, TableView
from rescore.lm.model_file import TextForm
from rescore.utils.arrays import Floats, Ints

# KenLM numbers its special words like this.
UNKNOWN_ID, START_ID, END_ID = 0, 1, 2
ABSENT = -1

BINS = 32  # a context's bin is the number of binary digits in its count


@dataclass(frozen=True)
class Lexicon:
    """A count model's words, and the symbol that its n-grams have for each: itself or its class.

    `words` begins with `</s>` and `<unk>`.
    """

    words: list[str]
    symbol: Ints
    log_share: Floats  # of its symbol's probability


class LexiconModel:
    """The vocabulary's side of `LanguageModel`, which the count models share."""

    spans_sentences = False

    def __init__(self, lexicon: Lexicon, form: TextForm) -> None:
        self.lexicon, self.form, self.rules_version = lexicon, form, form.rules_version
        self._ids = {word: number for number, word in enumerate(lexicon.words) if number != UNKNOWN}
        self.vocabulary_sizes = (len(self._ids),)
        self._view = TableView(self._ids.get)

    @property
    def words(self) -> list[str]:
        """Its spellings, by id."""
        return self.lexicon.words

    def knows(self, word: str) -> bool:
        return word in self._ids


@dataclass(frozen=True)
class _Matches:
    """The trie's rows for each node. Column `k` is of `k + 1` symbols, or ABSENT."""

    ngrams: Ints  # that end with each node
    contexts: Ints  # that end just before it; one column fewer
    states: RowStates  # for each node, the contexts of its children


@dataclass(frozen=True)
class Trie:
    """The n-grams of every order, as one sorted array of keys.

    An n-gram's key is `suffix * symbols + first`, where `suffix` is the row of all but its first
    symbol. Its own row is its key's place among the sorted `keys`, which hold every order.

    Row `k` is the unigram of symbol `k`, and its key is negative: `k - symbols`.
    """

    keys: Ints
    symbols: int
    order: int

    @classmethod
    def from_orders(cls, firsts: Sequence[Ints], suffixes: Sequence[Ints]) -> "Trie":
        """Joins sorted orders, given each n-gram's first symbol and its suffix's row below."""
        symbols = len(firsts[0])
        keys, below = [np.arange(-symbols, 0, dtype=np.int64)], 0
        for first, suffix in zip(firsts[1:], suffixes[1:], strict=True):
            keys.append((suffix.astype(np.int64) + below) * symbols + first)
            below += len(keys[-2])
        return cls(np.concatenate(keys), symbols, len(firsts))

    def start(self) -> RowStates:
        """The state at the start of a sentence."""
        return RowStates(np.array([[START_ID, *[ABSENT] * (self.order - 2)]], np.int64))

    def match(self, starts: RowStates, parent: Ints, symbols: Ints) -> _Matches:
        """Finds the n-grams that end at each node of a forest, whose words are `symbols`."""
        nodes, (fresh,) = len(symbols), self.start().rows
        states, ngrams = starts.after_room_for(nodes), np.full((nodes, self.order), ABSENT)
        ngrams[:, 0] = symbols
        for column in range(self.order - 1):
            suffix = ngrams[:, column]
            states[:nodes, column] = np.where(symbols == END_ID, fresh[column], suffix)
            context = states[parent, column]
            asked = np.flatnonzero((context != ABSENT) & (suffix != ABSENT))
            keys = suffix[asked] * self.symbols + self.keys[context[asked]] % self.symbols
            rows = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
            ngrams[asked, column + 1] = np.where(self.keys[rows] == keys, rows, ABSENT)
        return _Matches(ngrams, states[parent], RowStates(states[:nodes]))


@dataclass(frozen=True)
class Backoff:
    """Each n-gram's probability and back-off weight, as in an ARPA file but in natural logs."""

    log_probability: Floats
    log_backoff: Floats

    def logp(self, matches: _Matches, trie: Trie) -> Floats:
        """Each node's log-probability, `[nodes]`, from its longest n-gram and the back-offs."""
        logp: Floats = self.log_probability[matches.ngrams[:, 0]].astype(float)
        for ngram, context in zip(matches.ngrams.T[1:], matches.contexts.T, strict=True):
            backed_off = logp + np.where(context == ABSENT, 0, self.log_backoff[context])
            logp = np.where(ngram == ABSENT, backed_off, self.log_probability[ngram])
        return logp

    def fits(self, trie: Trie) -> bool:
        """Whether the arrays, as read from a file, are valid for this trie."""
        arrays = self.log_probability, self.log_backoff
        return all(each.shape == trie.keys.shape and np.isfinite(each).all() for each in arrays)


@dataclass(frozen=True)
class Interpolation:
    """A trigram's relative frequencies of each order, mixed by how often its context was seen."""

    counts: Ints
    weights: Floats  # for each bin: of the uniform distribution, unigram, bigram and trigram

    def logp(self, matches: _Matches, trie: Trie) -> Floats:
        """Each node's log-probability, `[nodes]`."""
        weights = self.weights[self.bins(matches)]
        logp: Floats = np.log(np.einsum("nk,kn->n", weights, self.estimates(matches, trie)))
        return logp

    def estimates(self, matches: _Matches, trie: Trie) -> Floats:
        """The probability by each order, `[4, nodes]`. After an unseen context, the one below."""
        unigram, *longer = self._counts_of(matches.ngrams).T
        tokens = self.counts[: trie.symbols].sum() - self.counts[START_ID]
        estimates = [np.full(len(unigram), 1 / (trie.symbols - 1)), unigram / tokens]
        for count, total in zip(longer, self._counts_of(matches.contexts).T, strict=True):
            estimates.append(np.where(total > 0, count / total.clip(1), estimates[-1]))
        return np.stack(estimates)

    def bins(self, matches: _Matches) -> Ints:
        """Each node's row of `weights`, by the count of its context."""
        last, last_two = matches.contexts.T
        bins: Ints = np.frexp(self._counts_of(np.where(last == START_ID, last, last_two)))[1]
        return bins

    def fits(self, trie: Trie) -> bool:
        """Whether the arrays, as read from a file, are valid for this trie."""
        return bool(
            (trie.order, self.counts.shape, self.weights.shape) == (3, trie.keys.shape, (BINS, 4))
            and self.counts.dtype == np.int32
            and self.counts.min() >= 0
            and self.counts[START_ID + 1 : trie.symbols].any()
            and ((self.weights > 0) & (self.weights <= 1)).all()
        )

    def _counts_of(self, rows: Ints) -> Ints:
        return np.where(rows == ABSENT, 0, self.counts[rows])


class CountModel(LexiconModel):
    """An n-gram model of words or classes, smoothed by back-off or by interpolation."""

    def __init__(
        self, lexicon: Lexicon, trie: Trie, smoothing: Backoff | Interpolation, form: TextForm
    ) -> None:
        super().__init__(lexicon, form)
        self.trie, self.smoothing = trie, smoothing

    def start(self) -> RowStates:
        return self.trie.start()

    def score(self, starts: RowStates, forest: Forest, keep: Ints = NO_NODES) -> Scores[RowStates]:
        ids, known = self._view.look_up(forest)
        matches = self.trie.match(starts, forest.parent, self.lexicon.symbol[ids])
        logp = self.smoothing.logp(matches, self.trie) + self.lexicon.log_share[ids]
        return Scores(logp[:, None], known[:, None], matches.states.take(keep))
