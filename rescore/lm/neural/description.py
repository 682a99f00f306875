"""A network apart from its weights: its header, its words, and the order in which it reads."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from rescore.lm.interface import END, MERGE_WORDS, UNKNOWN, Forest
from rescore.lm.model_file import TextForm
from rescore.lm.neural.shape import Cluster, Shape
from rescore.lm.word_list import WordList
from rescore.text.normalize import case_like
from rescore.utils.arrays import Floats, Ints

KIND, VERSION = "network", 3
RARE = UNKNOWN  # the output that all the rare words share

# Each rare word gives up this much of its count to the words that training never saw.
_DISCOUNT = 0.5
_LARGEST_NORM = 1e8


class Vocabulary:
    """A network's words: `</s>`, `<unk>`, then the rest by falling count.

    Those from `outputs` on share the rare class. A word's probability is that of its `output`,
    times its share of that output.
    """

    def __init__(self, words: Sequence[str] | WordList, counts: Ints, outputs: int) -> None:
        self.word_list = words if isinstance(words, WordList) else WordList.of(words)
        self.size = len(words) - 1  # `<unk>` is no word
        self.counts = counts
        self.outputs = outputs
        self.output: Ints = np.arange(len(words))
        self.output[outputs:] = RARE

        rare = np.maximum(counts[outputs:], 1) - _DISCOUNT  # a fixed vocabulary has zeros
        unseen = counts[UNKNOWN] + _DISCOUNT * max(len(rare), 1)
        self.log_share: Floats = np.zeros(len(words))
        self.log_share[outputs:] = np.log(rare / (rare.sum() + unseen))
        self.log_share[UNKNOWN] = np.log(unseen / (rare.sum() + unseen))

    @property
    def words(self) -> list[str]:
        """The spellings, by id."""
        return self.word_list.words

    @cached_property
    def ids(self) -> dict[str, int]:
        """The id of every word but `<unk>`."""
        return {word: number for number, word in enumerate(self.words) if number != UNKNOWN}

    def find(self, word: str) -> int | None:
        """As `ids.get`, but without waiting for that dict."""
        number = self.word_list.find(word)
        return None if number == UNKNOWN else number

    @cached_property
    def in_usual_case(self) -> Callable[[str], str]:
        """Gives a new word the letter case of the others, if they have only one."""
        return case_like(" ".join(self.words[2:]))

    @classmethod
    def from_counts(cls, words: Sequence[str], counts: Ints, min_count: int) -> "Vocabulary":
        """Sorts words that begin with `</s>` and `<unk>`. Those under `min_count` are rare."""
        by_count = np.argsort(-counts[2:], kind="stable") + 2
        order = np.concatenate([[END, UNKNOWN], by_count])
        outputs = 2 + int(np.count_nonzero(counts[2:] >= min_count))
        return cls([words[number] for number in order], counts[order], outputs)


class Description(NamedTuple):
    """All that a network's file holds but its weights."""

    shape: Shape
    clusters: list[Cluster]
    vocabulary: Vocabulary
    form: TextForm


def take_description(header: dict[str, Any], arrays: dict[str, Any]) -> Description:
    """Reads the description from a file's parts, and leaves only the weights in `arrays`."""
    words = WordList(np.asarray(arrays.pop("words")).tobytes())
    counts = np.asarray(arrays.pop("counts")).copy()
    shape, clusters = Shape(**header["shape"]), [Cluster(**cluster) for cluster in header["bands"]]
    outputs = sum(cluster.words for cluster in clusters)
    if not (outputs <= len(words) == len(counts) and shape.layers <= len(arrays)):
        raise ValueError("its sizes disagree")
    form = TextForm(
        int(header["rules_version"]), bool(header.get("in_pieces")), bool(header.get("is_reversed"))
    )
    return Description(shape, clusters, Vocabulary(words, counts, outputs), form)


def check_norms(norms: list[Any]) -> None:
    """Raises `ValueError` if the norms of a file's weights show that it is damaged."""
    if not all(norm < _LARGEST_NORM for norm in norms):
        raise ValueError("a weight is not a number, or is huge")


class Level(NamedTuple):
    """The rows that a network advances in one step."""

    rows: slice
    sources: Ints  # for each row, the place of its state in the level before
    kept: Ints  # the places in `keep` of the nodes that are predicted from this level
    kept_from: Ints  # and the places of their states in it


class Levels:
    """A forest as the steps of a network, one for each depth.

    A row is a start state, or a node that is read. A leaf is only predicted, so it has none. Nor
    has a node that leads to none that is needed or kept.
    """

    def __init__(self, forest: Forest, starts: int, keep: Ints) -> None:
        parent = forest.parent
        self.asked = np.arange(len(forest))  # the nodes to predict
        if forest.needed is not None:
            self.asked = np.flatnonzero(forest.needed)
        inner = forest.ancestors(np.append(self.asked, keep))
        depth = forest.depths()[inner]
        self.nodes = inner[np.argsort(depth, kind="stable")]  # of the rows after the start states
        self._bounds = np.cumsum([0, starts, *np.bincount(depth)])
        number = np.zeros(len(forest), np.int64)
        number[self.nodes] = starts + np.arange(len(inner))
        self.rows = np.where(parent < 0, ~parent, number[np.maximum(parent, 0)])  # before each node
        self.size = int(self._bounds[-1])
        self._sources = np.append(np.arange(starts), self.rows[self.nodes])
        self._kept = self.rows[keep]

    def __iter__(self) -> Iterator[Level]:
        """The start states come first."""
        order, previous_first = np.argsort(self._kept, kind="stable"), 0
        rows = self._kept[order]
        spans = itertools.pairwise(self._bounds.tolist())
        kept_spans = itertools.pairwise(np.searchsorted(rows, self._bounds).tolist())
        for (first, last), (low, high) in zip(spans, kept_spans, strict=True):
            sources = self._sources[first:last] - previous_first
            yield Level(slice(first, last), sources, order[low:high], rows[low:high] - first)
            previous_first = first


class _Histories(Protocol):
    @property
    def recent(self) -> Ints: ...


def recent_words(starts: _Histories, forest: Forest, outputs: Ints, keep: Ints) -> Ints:
    """The last outputs of each kept node's history, `[keep, MERGE_WORDS]`, the latest first."""
    recent = np.empty((len(keep), MERGE_WORDS), np.int64)
    node = keep.copy()
    taken_from_start = np.zeros(len(keep), np.int64)
    for back in range(MERGE_WORDS):
        inside = node >= 0
        recent[inside, back] = outputs[node[inside]]
        recent[~inside, back] = starts.recent[~node[~inside], taken_from_start[~inside]]
        taken_from_start[~inside] += 1
        node[inside] = forest.parent[node[inside]]
    return recent
