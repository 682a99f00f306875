"""N-best lists as lattices, and back."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rescore.arrays import Ints
from rescore.lattice.lattice import FINAL, RESERVED_WORDS, Lattice
from rescore.lattice.paths import best_paths
from rescore.lattice.utterance import Word
from rescore.lattice.weights import Features, Weights
from rescore.text.words import BOUNDARIES

Span = tuple[float, float]


class Hypothesis(NamedTuple):
    words: Sequence[str]
    first_pass: float = 0.0
    lm: float = 0.0
    graph: float = 0.0
    times: Sequence[Span] | None = None  # one for each word

    def total(self, weights: Weights) -> float:
        return weights.total(Features(self.first_pass, self.lm, self.graph, len(self.words)))


def from_nbest(hypotheses: Sequence[Hypothesis], weights: Weights | None = None) -> Lattice:
    """A prefix tree, with each hypothesis's scores on a FINAL arc of its own, in list order.

    A list without hypotheses becomes one with an empty hypothesis.
    """
    hypotheses = hypotheses or [Hypothesis(())]
    is_timed = all(each.times is not None or not each.words for each in hypotheses)
    # A step is a node, a word and, where they are known, its times.
    children: dict[tuple[Any, ...], int] = {}
    leaves, ends = [], []
    for hypothesis in hypotheses:
        node, spans = 0, hypothesis.times or [(0.0, 0.0)]
        for place, word in enumerate(hypothesis.words):
            if word not in BOUNDARIES:
                step = (node, word, spans[place]) if is_timed else (node, word)
                node = children.get(step) or children.setdefault(step, len(children) + 1)
        leaves.append(node)
        ends.append((spans[-1][1], spans[-1][1]))

    numbers = {word: number for number, word in enumerate(RESERVED_WORDS)}
    words = [numbers.setdefault(step[1], len(numbers)) for step in children]
    scores = np.zeros((3, len(children) + len(leaves)))
    scores[:, len(children) :] = np.array([hypothesis[1:4] for hypothesis in hypotheses]).T
    return Lattice(
        words=list(numbers),
        source=np.array([step[0] for step in children] + leaves),
        target=np.arange(1, scores.shape[1] + 1).clip(max=len(children) + 1),
        word=np.array(words + [FINAL] * len(leaves)),
        first_pass=scores[0],
        lm=scores[1],
        graph=scores[2],
        weights=weights or Weights(),
        times=np.array([step[2] for step in children] + ends) if is_timed else None,
    )


def with_confidence(path: Lattice, words: Sequence[Word]) -> Lattice:
    """A lattice of one hypothesis, with the recogniser's own confidence in each word, or NaN."""
    known = [word.confidence for word in words if word.word not in BOUNDARIES]
    if len(known) + 1 != len(path):
        return path
    return replace(path, confidence=np.array([*known, 1.0], float))


def by_rank(texts: Sequence[str]) -> Lattice:
    """A list without scores. Repeats are padding."""
    distinct = list(dict.fromkeys(tuple(text.split()) for text in texts))
    return from_nbest(list(map(Hypothesis, distinct, rank_scores(distinct))))


def rank_scores(texts: Sequence[tuple[str, ...]]) -> list[float]:
    """Each step down a list costs one natural log. A repeat scores as it did at first."""
    ranks: dict[tuple[str, ...], int] = {}
    return [float(-ranks.setdefault(words, len(ranks))) for words in texts]


def are_ranks(scores: Iterable[float]) -> bool:
    """Whether a list's scores are those of `rank_scores`, and so tell only its order."""
    distinct = set(scores)
    return distinct == set(range(0, -len(distinct), -1))


def to_nbest(lattice: Lattice, paths: Sequence[Ints] | None = None) -> list[Hypothesis]:
    """The hypotheses along `paths`. By default they are the best, best first."""
    fields = np.stack(
        [lattice.first_pass_and_steering(), lattice.lm, lattice.graph_and_columns()], 1
    )
    hypotheses = []
    for path in paths or best_paths(lattice):
        first_pass, lm, graph = fields[path].sum(0).tolist()
        hypotheses.append(Hypothesis(lattice.spell(path), first_pass, lm, graph))
    return hypotheses


def totals(lattice: Lattice) -> list[tuple[str, float]]:
    """Each hypothesis's text and whole score, best first."""
    return [
        (" ".join(each.words), round(each.total(lattice.weights), 6)) for each in to_nbest(lattice)
    ]
