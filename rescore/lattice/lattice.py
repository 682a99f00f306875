"""The lattice type, its score columns, and the formula of a path's score.

Reading, searching, tuning and reporting all call that formula.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from rescore.utils.arrays import Floats, Ints, Objects

Score = TypeVar("Score", float, Floats)

# The first two entries of every lattice's `words`. Neither is spoken.
NO_WORD, FINAL = 0, 1
RESERVED_WORDS = ("", "</s>")


class Column(StrEnum):
    """The name of a score that the pipeline adds to a lattice, in natural logs of the LM.

    Each has its own array, so it can be weighted, replaced or shown without undoing a sum.
    """

    BOOST = auto()  # phrases of the user's list that the recogniser offered
    # The list's and the text's bonuses in a search of audio, which alone knows how to bound them.
    # This one is on the recogniser's scale, so that no LM scale undoes what the search chose.
    STEERING = auto()
    NEAR_MISS = auto()  # arcs to listed phrases that it did not offer
    LEXICON = auto()  # from a search of emissions: for unknown words, and listed ones that are rare
    CORRECTION = auto()  # arcs from a table of corrections
    NGRAM_FEATURES = auto()  # of a discriminative LM
    LIST_FEATURES = auto()  # of a discriminative LM: a hypothesis's rank, repeats and so on
    UNTUNED = auto()  # the terms that protect a list when no weights were tuned
    OLD_LM = auto()  # what interpolating with the first pass's LM changes
    LENGTH = auto()  # a penalty for each character, beyond the one for each word


class Features(NamedTuple, Generic[Score]):
    """The terms of a score: numbers for one path, or arrays for many arcs or paths.

    Scores are natural logs, and higher is better.
    """

    first_pass: Score  # acoustic, or all of an end-to-end recogniser's score
    lm: Score | float
    graph: Score  # pronunciations and transitions, with the sum of any `Column`s
    words: Any  # a count, or one for each
    old_lm: Score | float = 0.0  # the first pass's LM, where `lm` is a new one


@dataclass(frozen=True)
class Weights:
    """The weights that turn `Features` into one score.

    A lattice holds one LM, so its own weights have no `old_lm_weight`.
    """

    lm_scale: float = 0.0
    word_penalty: float = 0.0
    old_lm_weight: float = 0.0

    @property
    def unit(self) -> float:
        """The score difference that counts as one natural log, in beams and posteriors."""
        return max(self.lm_scale + self.old_lm_weight, 1.0)

    def total(self, features: Features[Score]) -> Score:
        """The weighted sum, in the shape of the features."""
        first_pass, lm, graph, words, old_lm = features
        language = self.lm_scale * (lm + graph)
        if self.old_lm_weight:
            language = language + self.old_lm_weight * (old_lm + graph)
        total: Score = first_pass + language + self.word_penalty * words
        return total


@dataclass(frozen=True)
class Alignment:
    """Kaldi's transition-ids, one a frame. Arc `i` has `length[i]` of `ids`, from `start[i]`."""

    ids: Ints
    start: Ints
    length: Ints


class ListProfile(NamedTuple):
    """Facts about a whole list, which hint at the recogniser that made it."""

    best_score: float
    spread: float  # from the best score to the worst
    has_scores: bool  # and not just ranks
    distinct: int  # hypotheses that differ in what is spoken
    is_formatted: bool  # with punctuation and both letter cases


@dataclass(frozen=True)
class Lattice:
    """An acyclic graph of words, as one array for each field of its arcs.

    Every arc lies on a path from node 0 to the last node, leads to a higher node, and comes after
    all the arcs into its source. The arcs into the last node, and no others, have the word FINAL.
    Scores are natural logs, and higher is better. `word` holds indices into `words`.

    >>> lattice = Lattice(
    ...     words=[*RESERVED_WORDS, "their", "there", "is"],
    ...     source=np.array([0, 0, 1, 2]),
    ...     target=np.array([1, 1, 2, 3]),
    ...     word=np.array([2, 3, 4, FINAL]),
    ...     first_pass=np.array([-1.0, -1.5, -1.0, 0.0]),
    ...     lm=np.array([-6.0, -3.0, -2.0, -1.0]),
    ...     graph=np.zeros(4),
    ... )
    >>> from rescore.lattice.paths import best_words
    >>> best_words(lattice), best_words(lattice.reweighted(lm_scale=0.5))
    (['their', 'is'], ['there', 'is'])
    """

    words: Sequence[str]
    source: Ints
    target: Ints
    word: Ints
    first_pass: Floats  # acoustic, or all of an end-to-end recogniser's score
    lm: Floats  # the language model's, where it is known apart
    graph: Floats  # pronunciations and transitions; in Kaldi's lattices, the old LM as well
    weights: Weights = Weights()
    times: Floats | None = None  # [arcs, 2]: start and end, in seconds
    alignment: Alignment | None = None
    confidence: Floats | None = None
    profile: ListProfile | None = None  # of a whole list, kept while the search prunes it
    causes: Objects | None = None  # of each arc's correction or list features
    columns: Mapping[Column, Floats] = field(default_factory=dict)  # only those in use

    def __len__(self) -> int:
        return len(self.word)

    @property
    def nodes(self) -> int:
        """How many nodes there are. The last is the final one."""
        return int(self.target[-1]) + 1

    @property
    def is_tree(self) -> bool:
        """Whether paths meet only at the end, as those of an n-best list do."""
        return int(np.count_nonzero(self.word != FINAL)) == self.nodes - 2

    @property
    def is_one_path(self) -> bool:
        """Whether it holds one transcript, with no alternatives."""
        return len(self) < self.nodes

    @property
    def lacks_lm(self) -> bool:
        """Whether the first pass used an LM and left its scores out, as PocketSphinx does."""
        return self.weights.lm_scale > 0 and not self.lm.any() and not self.graph.any()

    def scores(self) -> Floats:
        """`[arcs]`: each arc's share of a path's total, under the lattice's own weights."""
        scores = self.first_pass_and_steering(), self.lm, self.graph_and_columns()
        return self.weights.total(Features(*scores, self.word > FINAL))

    def column(self, name: Column) -> Floats:
        """`[arcs]`: the named scores, or zeros if nothing has added any."""
        return self.columns[name] if name in self.columns else np.zeros(len(self))

    def with_column(self, name: Column, scores: Floats) -> "Lattice":
        """A lattice with `scores`, of shape `[arcs]`, added to the named column."""
        return replace(self, columns={**self.columns, name: self.column(name) + scores})

    def first_pass_and_steering(self) -> Floats:
        """`[arcs]`: the sum of the scores that are on the recogniser's scale."""
        steering = self.columns.get(Column.STEERING)
        return self.first_pass if steering is None else self.first_pass + steering

    def graph_and_columns(self) -> Floats:
        """`[arcs]`: the sum of the scores that are on the LM's scale, without the LM's own."""
        return sum((x for name, x in self.columns.items() if name != Column.STEERING), self.graph)

    def for_writing(self) -> "Lattice":
        """The lattice without columns: each is added to the score that shares its scale."""
        first_pass, graph = self.first_pass_and_steering(), self.graph_and_columns()
        return replace(self, first_pass=first_pass, graph=graph, columns={})

    def score_arrays(self) -> list[Floats]:
        """Every array of arc scores, not copied."""
        return [self.first_pass, self.lm, self.graph, *self.columns.values()]

    def reweighted(self, **weights: float) -> "Lattice":
        """The same arcs, with the named fields of `weights` replaced."""
        return replace(self, weights=replace(self.weights, **weights))

    def spell(self, path: Ints) -> list[str]:
        """The words on `path`, an array of arcs. Arcs without a word are skipped."""
        return [self.words[word] for word in self.word[path].tolist() if word > FINAL]

    def select(self, arcs: Ints, source: Ints, target: Ints) -> "Lattice":
        """A lattice of copies of `arcs`, with new nodes. All three arrays are `[new arcs]`."""
        alignment = self.alignment
        return replace(
            self,
            source=source,
            target=target,
            word=self.word[arcs],
            first_pass=self.first_pass[arcs],
            lm=self.lm[arcs],
            graph=self.graph[arcs],
            times=None if self.times is None else self.times[arcs],
            alignment=alignment
            and Alignment(alignment.ids, alignment.start[arcs], alignment.length[arcs]),
            confidence=None if self.confidence is None else self.confidence[arcs],
            causes=None if self.causes is None else self.causes[arcs],
            columns={name: scores[arcs] for name, scores in self.columns.items()},
        )

    def along(self, paths: Sequence[Ints]) -> "Lattice":
        """A lattice of these paths, each with nodes of its own."""
        arcs = np.concatenate(paths)
        ends = self.word[arcs] == FINAL
        inner = np.cumsum(~ends)
        target = np.where(ends, inner[-1] + 1, inner)
        return self.select(arcs, np.where(np.roll(ends, 1), 0, np.roll(target, 1)), target)


def causes_of(lattice: Lattice) -> Objects:
    """`[arcs]`: the lattice's `causes`, or None for each arc if it has none."""
    return np.full(len(lattice), None) if lattice.causes is None else lattice.causes
