"""Scoring a list with a costly model only as far as it takes to find the winner.

Most of a hypothesis comes after its last difference from better ones, and scores much as it does
there. So at first it borrows those scores. Only a close contest is then scored to its end.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from rescore.arrays import Bools, Floats, Ints
from rescore.config import Config
from rescore.lattice.labels import NO_LABEL
from rescore.lattice.lattice import Lattice
from rescore.lattice.paths import best_paths
from rescore.lattice.prune import lowest_within
from rescore.search.push_forward import PushForward
from rescore.search.scored import Guided, Scored

# On LibriSpeech's dev-clean, these change the choice in about one list of two hundred.
_WORDS_AFTER = 2  # a difference, that are always scored
_CLOSE_BEAMS = 0.5
# A later round finds the first one's work in the model's cache, if that was not too much.
_WORDS_TOGETHER = 600


def score_lazily(
    stage: PushForward,
    batch: Sequence[Guided],
    follows: Sequence[bool],
    rescored: Callable[[int, Scored], Lattice],
    config: Config,
) -> list[Scored]:
    """As `stage.score`, but the scores serve only to choose each winner.

    `rescored` gives the lattice that it is chosen from, for a place in `batch` and some scores.
    """
    done: list[Scored] = []
    for group in _in_groups(batch):
        places = slice(len(done), len(done) + len(group))
        carried, needed = stage.carried, [each.needed for each in group]
        while True:
            stage.carried = carried
            scores = stage.score(batch[places], follows[places], needed)
            filled = list(map(_Borrowing.filled, group, scores))
            for at, (each, scored) in enumerate(zip(group, filled, strict=True), places.start):
                each.ask_for_contenders(rescored(at, scored), config)
            needed = [each.needed for each in group]
            if not any(arcs.any() for arcs in needed):
                break
        done += filled
    return done


class _Borrowing:
    """Each arc has the score of its lender, which may be itself. A graph borrows nothing."""

    def __init__(self, guided: Guided) -> None:
        lattice, labels = guided.lattice, guided.labels
        paths = best_paths(lattice) if lattice.is_tree else []
        self._paths = sorted(paths, key=lambda path: -guided.guide[path].sum())
        self._lender, self._logp = np.arange(len(guided)), np.zeros(0)
        spoken = [path[labels[path] != NO_LABEL] for path in self._paths]
        lenders: dict[tuple[tuple[int, ...], int], int] = {}
        beginnings = []
        for arcs in spoken:
            ngrams = _numbered_ngrams(labels[arcs].tolist())
            self._lender[arcs] = list(map(lenders.setdefault, ngrams, arcs.tolist()))
            beginnings.append(arcs[arcs <= arcs[self._lender[arcs] == arcs].max(initial=-1)])
        for arcs in beginnings:  # the model must read these words anyway
            self._lender[arcs] = arcs
        self.new_words = len(lenders) or len(guided)

        # The words that all begin with cannot change the winner, except by the untuned rule.
        self._matters = np.ones(len(guided), bool)
        if spoken and not lattice.profile:
            shared = _shared_length([labels[arcs] for arcs in spoken])
            self._matters[np.concatenate([arcs[:shared] for arcs in spoken])] = False
        self.needed: Bools = self._matters & (self._lender == np.arange(len(guided)))

    def filled(self, scored: Scored) -> Scored:
        """Takes the scores that were needed, and lends them."""
        earlier: Floats | float = self._logp if self._logp.size else 0.0
        self._logp = np.where(self.needed[:, None], scored.logp, earlier)
        return replace(scored, logp=self._logp[self._lender])

    def ask_for_contenders(self, rescored: Lattice, config: Config) -> None:
        scores = rescored.scores()
        totals = np.array([scores[path].sum() for path in self._paths])
        # A borrowed score's error counts at the new LM's scale, whatever the old LM's.
        scale = max(rescored.weights.lm_scale, config.lm_scale or 0.0)
        floor = lowest_within(totals.max(initial=-np.inf), _CLOSE_BEAMS * config.beam * scale)
        self.needed = np.zeros(len(scores), bool)
        if len(close := np.flatnonzero(totals >= floor)) > 1:
            arcs = np.concatenate([self._paths[place] for place in close])
            self.needed[arcs] = self._matters[arcs] & (self._lender[arcs] != arcs)
            self._lender[arcs] = arcs


def _numbered_ngrams(labels: list[int]) -> Iterator[tuple[tuple[int, ...], int]]:
    """A phrase is far likelier the second time, so each n-gram comes with its count so far."""
    counts: Counter[tuple[int, ...]] = Counter()
    for end in range(len(labels)):
        ngram = tuple(labels[max(end - _WORDS_AFTER, 0) : end + 1])
        counts[ngram] += 1
        yield ngram, counts[ngram]


def _shared_length(texts: list[Ints]) -> int:
    shortest = min(map(len, texts))
    starts = np.array([text[:shortest] for text in texts])
    return int(np.append((starts == starts[0]).all(0), False).argmin())


def _in_groups(batch: Sequence[Guided]) -> Iterator[list[_Borrowing]]:
    group: list[_Borrowing] = []
    words = 0
    for guided in batch:
        group.append(_Borrowing(guided))
        words += group[-1].new_words
        if words >= _WORDS_TOGETHER:
            yield group
            group, words = [], 0
    if group:
        yield group
