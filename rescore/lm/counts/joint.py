"""A joint model of words and tags: P(w, t | h) = P(t | h) P(w | t, h).

Each word has one tag, so this is the word's own probability too. Each factor is a mixture of
back-off paths, which ask different things of the history.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rescore.lm.counts.model import ABSENT, Lexicon, LexiconModel
from rescore.lm.interface import END, NO_NODES, Forest, RowStates, Scores
from rescore.lm.model_file import TextForm
from rescore.utils.arrays import Floats, Ints

ROOT = 0  # the row of the empty context
BINS_OF_A_DEPTH = 3
_BIN_EDGES = (0.4, 0.7)  # of a context's back-off weight, which falls as its count grows


class BackoffPath(NamedTuple):
    """What a back-off path asks of the history. Its last question is the first to be dropped."""

    of_tags: bool  # or else of words
    places: tuple[int, ...]  # how far back; 0 is the last word
    for_words: int  # how many of them the word's factor uses


def paths_of(order: int) -> list[BackoffPath]:
    """The back-off paths: the last words, their tags, and the word before the last.

    Stored models rely on these.
    """
    last = tuple(range(order - 1))
    paths = [BackoffPath(False, last, len(last)), BackoffPath(True, last, min(len(last), 2))]
    return paths + [BackoffPath(False, (1,), 1)] * (order > 2)


def find(keys: Ints, rows: Ints, symbols: Ints, width: int) -> Ints:
    """Where each `row * width + symbol` is among the sorted `keys`, or ABSENT."""
    found, asked = np.full(len(rows), ABSENT), np.flatnonzero(rows != ABSENT)
    wanted = rows[asked] * width + symbols[asked]
    by_key = np.argsort(wanted)  # searches in order share what is in the cache
    asked, wanted = asked[by_key], wanted[by_key]
    places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    found[asked] = np.where(keys[places] == wanted, places, ABSENT)
    return found


@dataclass(frozen=True)
class Factor:
    """Interpolated Kneser-Ney. An event is a context's row and a symbol, as `find` joins them."""

    events: Ints
    discounted: Floats  # each event's own share of its context's probability
    backoff: Floats  # what each context leaves to the shorter ones

    def estimate(
        self, contexts: Sequence[Ints], symbols: Ints, width: int, uniform: Floats
    ) -> tuple[Floats, list[Ints]]:
        """The probabilities, and the events' rows, for contexts from the shortest on."""
        probability, events = uniform, list[Ints]()
        for rows in contexts:
            # An event is seen in a context only if it is in the shorter one.
            asked = np.where(events[-1] == ABSENT, ABSENT, rows) if events else rows
            events.append(found := find(self.events, asked, symbols, width))
            probability = probability * np.where(rows == ABSENT, 1, self.backoff[rows])
            probability += np.where(found == ABSENT, 0, self.discounted[found])
        return probability, events

    def bins(self, contexts: Sequence[Ints]) -> Ints:
        """Each node's bin, by its longest seen context and that one's back-off weight."""
        rows = np.stack(contexts)
        depth = (rows[1:] != ABSENT).sum(0)
        bins: Ints = depth * BINS_OF_A_DEPTH + np.digitize(self.backoff[rows.max(0)], _BIN_EDGES)
        return bins


@dataclass(frozen=True)
class Tree:
    """One path's contexts and estimates. The words' contexts are the tags' events."""

    contexts: Ints  # keys, of a shorter context's row and the next answer; ROOT's is -1
    tags: Factor
    words: Factor


class Estimates(NamedTuple):
    """Each back-off path's estimate of one factor, and the bins whose weights mix them."""

    by_path: Floats  # [paths, nodes]
    bins: Ints


class JointModel(LexiconModel):
    """The joint model, whose state is the last words.

    `weights` are `[2, bins, paths]`, for the tag and the word.
    """

    def __init__(
        self, lexicon: Lexicon, order: int, trees: Sequence[Tree], weights: Floats, form: TextForm
    ) -> None:
        super().__init__(lexicon, form)
        self.order, self.trees, self.weights = order, trees, weights
        self.tags = int(lexicon.symbol.max()) + 1  # with those of `</s>` and `<unk>`

    def start(self) -> RowStates:
        return RowStates(np.full((1, self.order - 1), END))

    def score(self, starts: RowStates, forest: Forest, keep: Ints = NO_NODES) -> Scores[RowStates]:
        ids, known = self._view.look_up(forest)
        states = self.histories(starts, forest.parent, ids)
        logp = np.zeros(len(ids))
        factors = self.estimates(states[forest.parent], ids)
        for weights, (by_path, bins) in zip(self.weights, factors, strict=True):
            logp += np.log(np.einsum("np,pn->n", weights[bins], by_path))
        return Scores(logp[:, None], known[:, None], RowStates(states[keep]))

    def histories(self, starts: RowStates, parent: Ints, ids: Ints) -> Ints:
        """The state after each node, and then `starts`, so that `parent` indexes them."""
        states = starts.after_room_for(len(ids))
        states[: len(ids), 0] = ids
        for place in range(1, self.order - 1):
            states[: len(ids), place] = np.where(ids == END, END, states[parent, place - 1])
        return states

    def estimates(self, histories: Ints, ids: Ints) -> tuple[Estimates, Estimates]:
        """Estimates of P(tag) and P(word | tag), after `histories` of `[nodes, order - 1]`."""
        tag_of, width = self.lexicon.symbol, len(self.lexicon.words)
        any_tag, any_word = np.full(len(ids), 1 / self.tags), np.exp(self.lexicon.log_share[ids])
        of_tags, of_words, bins = [], [], list[Ints]()
        for path, tree in zip(paths_of(self.order), self.trees, strict=True):
            contexts = [np.full(len(ids), ROOT)]
            for words in histories.T[list(path.places)]:
                answers = tag_of[words] if path.of_tags else words
                contexts.append(find(tree.contexts, contexts[-1], answers, width))
            of_tag, events = tree.tags.estimate(contexts, tag_of[ids], width, any_tag)
            events = events[: path.for_words + 1]
            of_tags.append(of_tag)
            of_words.append(tree.words.estimate(events, ids, width, any_word.astype(float))[0])
            bins = bins or [tree.tags.bins(contexts), tree.words.bins(events)]
        return Estimates(np.stack(of_tags), bins[0]), Estimates(np.stack(of_words), bins[1])
