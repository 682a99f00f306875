"""N-best lists as lattices and back, and what a list shows of itself and of each hypothesis."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from rescore.lattice.lattice import FINAL, RESERVED_WORDS, Features, Lattice, ListProfile, Weights
from rescore.lattice.paths import best_forward, best_paths
from rescore.lattice.utterance import Word
from rescore.text.alignment import edit_distance
from rescore.text.characters import split_unspaced
from rescore.text.normalize import BOUNDARIES, RULES_VERSION, is_non_speech, training_words
from rescore.utils.arrays import Floats, Ints

Span = tuple[float, float]

_VOTERS = 10  # the best hypotheses, repeats included


class Hypothesis(NamedTuple):
    """One entry of an n-best list. Scores are natural logs, and higher is better."""

    words: Sequence[str]
    first_pass: float = 0.0
    lm: float = 0.0
    graph: float = 0.0
    times: Sequence[Span] | None = None  # one for each word

    def total(self, weights: Weights) -> float:
        """The weighted sum of its scores and its number of words."""
        return weights.total(Features(self.first_pass, self.lm, self.graph, len(self.words)))


def from_nbest(hypotheses: Sequence[Hypothesis], weights: Weights | None = None) -> Lattice:
    """The lattice of an n-best list: a prefix tree, so that shared beginnings are scored once.

    Each hypothesis has its scores on a FINAL arc of its own, and those are in the list's order.
    A list without hypotheses becomes one with an empty hypothesis.

    >>> lattice = from_nbest([Hypothesis(["a", "cap"], -2.5), Hypothesis(["a", "cat"], -2.0)])
    >>> len(lattice)  # a, cap, cat, and the two ends
    5
    >>> totals(lattice)
    [('a cat', -2.0), ('a cap', -2.5)]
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


def to_nbest(lattice: Lattice, paths: Sequence[Ints] | None = None) -> list[Hypothesis]:
    """The hypotheses along `paths`, each an array of arcs. By default, along `best_paths`."""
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


def path_sums(nbest: Lattice, values: Floats) -> Floats:
    """Sums `[arcs]` of values along a list's paths: `[hypotheses]`, in the list's order."""
    ends = nbest.word == FINAL
    sums: Floats = best_forward(nbest.source, nbest.target, values)[0][nbest.source[ends]]
    sums += values[ends]
    return sums


def with_confidence(path: Lattice, words: Sequence[Word]) -> Lattice:
    """A lattice of one hypothesis, with the recogniser's own confidence in each word, or NaN."""
    known = [word.confidence for word in words if word.word not in BOUNDARIES]
    if len(known) + 1 != len(path):
        return path
    return replace(path, confidence=np.array([*known, 1.0], float))


def by_rank(texts: Sequence[str]) -> Lattice:
    """The lattice of a list that has an order but no scores. Repeats are dropped as padding."""
    distinct = list(dict.fromkeys(tuple(text.split()) for text in texts))
    return from_nbest(list(map(Hypothesis, distinct, rank_scores(distinct))))


def rank_scores(texts: Sequence[tuple[str, ...]]) -> list[float]:
    """Scores for a ranked list: each step down costs 1, and a repeat scores as at first."""
    ranks: dict[tuple[str, ...], int] = {}
    return [float(-ranks.setdefault(words, len(ranks))) for words in texts]


def are_ranks(scores: Iterable[float]) -> bool:
    """Whether a list's scores are those of `rank_scores`, and so tell only its order."""
    distinct = set(scores)
    return distinct == set(range(0, -len(distinct), -1))


class ListFeatures(NamedTuple):
    """How one hypothesis stands in its list, as features for a discriminative model."""

    best: float = 0.0  # 1 for the first pass's choice
    rank: float = 0.0  # the log of its place among the distinct hypotheses
    repeats: float = 0.0  # the log of how often the list has it
    # Its mean edit distance to the best hypotheses: its Bayes risk under a flat posterior
    # (Stolcke et al. 1997).
    disagreement: float = 0.0
    behind: float = 0.0  # the best score less its own, times the best's words
    letters_lost: float = 0.0  # against the best
    letters_added: float = 0.0


def profile_of(nbest: Lattice) -> ListProfile:
    """Measures a whole list. Call it before any hypothesis is pruned or added."""
    totals = set(path_sums(nbest, nbest.scores()).tolist())
    tokens = [token for token in nbest.words[FINAL + 1 :] if not is_non_speech(token)]
    text = "".join(tokens)
    return ListProfile(
        best_score=max(totals),
        spread=max(totals) - min(totals),
        has_scores=not are_ranks(totals),
        distinct=len({as_spoken(nbest.spell(path)) for path in best_paths(nbest)}),
        is_formatted=text.lower() != text != text.upper() and any(x[-1] in ".,?!" for x in tokens),
    )


def list_features(nbest: Lattice) -> list[ListFeatures]:
    """The features of each hypothesis of a list, in the order of their FINAL arcs."""
    paths, totals = best_paths(nbest), path_sums(nbest, nbest.scores())
    texts = {int(path[-1]): tuple(nbest.spell(path)) for path in paths}
    repeats = Counter(texts.values())
    voters = [as_spoken(text) for text in list(texts.values())[:_VOTERS]]
    features = {}
    for rank, (text, count) in enumerate(repeats.items(), 1):
        words = as_spoken(text)
        more = float(letters_in(words) - letters_in(voters[0]))
        features[text] = ListFeatures(
            best=float(rank == 1),
            rank=math.log(rank),
            repeats=math.log(count),
            disagreement=sum(edit_distance(words, other) for other in voters) / len(voters),
            letters_lost=max(-more, 0.0),
            letters_added=max(more, 0.0),
        )
    behind = (totals.max() - totals) * len(paths[0])
    return [
        features[text]._replace(behind=gap)
        for (_, text), gap in zip(sorted(texts.items()), behind.tolist(), strict=True)
    ]


def as_spoken(tokens: Iterable[str], *, by_character: bool = True) -> tuple[str, ...]:
    """The words in lower case, without noises or punctuation. `$5` is `five dollars`.

    With `by_character`, each character of a script without spaces is a word.
    """
    return tuple(
        word
        for token in tokens
        for word in (_spoken if len(token) < 100 else _spoken.__wrapped__)(token, by_character)
    )


def letters_in(words: Sequence[str]) -> int:
    """The total length of the words, without spaces."""
    return sum(map(len, words))


@lru_cache(maxsize=1 << 14)
def _spoken(token: str, by_character: bool) -> tuple[str, ...]:
    words = [] if is_non_speech(token) else training_words(token, RULES_VERSION)
    return tuple(
        part for word in words for part in (split_unspaced(word) if by_character else [word])
    )
