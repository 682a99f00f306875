"""The lattice type."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from rescore.arrays import Floats, Ints, Objects
from rescore.lattice.weights import Column, Features, Weights

if TYPE_CHECKING:
    from rescore.lattice.list_features import ListProfile

# The first two entries of every lattice's `words`. Neither is spoken.
NO_WORD, FINAL = 0, 1
RESERVED_WORDS = ("", "</s>")


@dataclass(frozen=True)
class Alignment:
    """Kaldi's transition-ids, one a frame. Arc `i` has `length[i]` of `ids`, from `start[i]`."""

    ids: Ints
    start: Ints
    length: Ints


@dataclass(frozen=True)
class Lattice:
    """An acyclic graph of words, as one array for each field of its arcs.

    Every arc lies on a path from node 0 to the last node, leads to a higher node, and comes after
    all the arcs into its source. The arcs into the last node, and no others, have the word FINAL.
    Scores are natural logs, and higher is better.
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
    profile: "ListProfile | None" = None  # of a whole list, kept while the search prunes it
    causes: Objects | None = None  # of each arc's correction or list features
    columns: Mapping[Column, Floats] = field(default_factory=dict)  # only those in use

    def __len__(self) -> int:
        return len(self.word)

    @property
    def nodes(self) -> int:
        return int(self.target[-1]) + 1

    @property
    def is_tree(self) -> bool:
        """Whether paths meet only at the end, as those of an n-best list do."""
        return int(np.count_nonzero(self.word != FINAL)) == self.nodes - 2

    @property
    def is_one_path(self) -> bool:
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
        """`[arcs]`: all that is on the recogniser's scale."""
        steering = self.columns.get(Column.STEERING)
        return self.first_pass if steering is None else self.first_pass + steering

    def graph_and_columns(self) -> Floats:
        """`[arcs]`: all that shares the LM's scale, but for the LM itself."""
        return sum((x for name, x in self.columns.items() if name != Column.STEERING), self.graph)

    def for_writing(self) -> "Lattice":
        """Files have no columns, so each is summed into the score that shares its scale."""
        first_pass, graph = self.first_pass_and_steering(), self.graph_and_columns()
        return replace(self, first_pass=first_pass, graph=graph, columns={})

    def score_arrays(self) -> list[Floats]:
        """Every array of arc scores, not copied."""
        return [self.first_pass, self.lm, self.graph, *self.columns.values()]

    def reweighted(self, **weights: float) -> "Lattice":
        return replace(self, weights=replace(self.weights, **weights))

    def spell(self, path: Ints) -> list[str]:
        return [self.words[word] for word in self.word[path].tolist() if word > FINAL]

    def select(self, arcs: Ints, source: Ints, target: Ints) -> "Lattice":
        """A lattice of copies of `arcs`, which join other nodes."""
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
    return np.full(len(lattice), None) if lattice.causes is None else lattice.causes
