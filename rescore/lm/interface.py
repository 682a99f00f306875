"""What every language model offers: it scores a forest of words from some start states."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, Protocol, Self, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from rescore.text.normalize import SENTENCE_END, UNKNOWN_WORD, as_typed, case_forms
from rescore.utils.arrays import Bools, Floats, Hashes, Ints, ranges
from rescore.utils.compiled import in_place

END, UNKNOWN = 0, 1  # the entries of `</s>` and `<unk>` in every word table
NOT_FOUND = -1
NO_NODES: Ints = np.empty(0, np.int64)
# Context runs over this many sentences at most, so that one long recording still batches well.
CONTEXT_BLOCK = 200
# Nodes in one forest. It bounds memory, and gives the networks matrices of an efficient size.
BATCH_TOKENS = 100_000
# A search may merge a network's histories if they agree in this many last words.
MERGE_WORDS = 4

KEY_FACTOR, _KEY_SHIFT = np.uint64(0x9E3779B97F4A7C15), np.uint64(29)  # of the hash of states


class WordTable:
    """Numbers spellings as they appear. With `any_case`, models may match them in another case."""

    def __init__(self, words: Iterable[str] = (), *, any_case: bool = False) -> None:
        """`words` follow `</s>` and `<unk>` as they are, even if they repeat."""
        self.any_case = any_case
        self.spellings = [SENTENCE_END, UNKNOWN_WORD, *words]

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {word: at for at, word in reversed(list(enumerate(self.spellings)))}

    def add(self, words: Iterable[str]) -> list[int]:
        """Each word's entry. Those that are new are appended."""
        numbers = []
        for word in words:
            if word not in self._numbers:
                self._numbers[word] = len(self.spellings)
                self.spellings.append(word)
            numbers.append(self._numbers[word])
        return numbers

    def forms(self, word: str) -> tuple[str, ...]:
        """The spellings under which a model may hold `word`, the closest first."""
        return case_forms(word) if self.any_case else (word, *{as_typed(word)} - {word})


@dataclass(frozen=True)
class Forest:
    """Prefix trees of words to score. Node `i` is entry `word[i]` of `table`, after `parent[i]`.

    Parents come before their children. A root's parent is `~k`, for start state `k`.
    A child of an end-of-sentence node begins the next sentence of the same recording.
    A model may give any finite score to the nodes that are not `needed`, if that saves it work.

    The hypotheses "the cat" and "the hat" share their first node:

    >>> table = WordTable()
    >>> words = table.add(["the", "cat", "hat", "</s>", "</s>"])
    >>> forest = Forest(np.array([~0, 0, 0, 1, 2]), np.array(words), table)
    >>> [[table.spellings[word] for word in forest.word[nodes]] for nodes in forest.levels()]
    [['the'], ['cat', 'hat'], ['</s>', '</s>']]

    `model.score(model.start(), forest).logp` then has a row for each of the five nodes.
    """

    parent: Ints
    word: Ints
    table: WordTable
    needed: Bools | None = None

    @classmethod
    def chain(cls, words: Ints, table: WordTable) -> "Forest":
        """One sequence of words, after start state 0."""
        return cls(np.arange(len(words)) - 1, words, table)

    def __len__(self) -> int:
        return len(self.word)

    def depths(self) -> Ints:
        """The number of ancestors of each node, `[nodes]`, by pointer doubling."""
        ancestor = self.parent.copy()
        depth = (ancestor >= 0).astype(np.int64)
        while (climbing := np.flatnonzero(ancestor >= 0)).size:
            above = ancestor[climbing]
            depth[climbing] += depth[above]
            ancestor[climbing] = ancestor[above]
        return depth

    def ancestors(self, nodes: Ints) -> Ints:
        """The nodes that are above any of `nodes`, in order, by pointer doubling."""
        above = np.append(np.maximum(self.parent, -1), -1)  # a last node stands for all starts
        is_above = np.zeros(len(above), bool)
        is_above[above[nodes]] = True
        while (above >= 0).any():
            is_above[above[is_above]] = True
            above = above[above]
        return np.flatnonzero(is_above[:-1])

    def levels(self) -> list[Ints]:
        """The nodes of each depth, from the roots down."""
        depths = self.depths()
        return np.split(np.argsort(depths, kind="stable"), np.cumsum(np.bincount(depths)))[:-1]


class States(Protocol):
    """An immutable batch of histories."""

    def __len__(self) -> int: ...

    def take(self, rows: Ints) -> Self:
        """The states at those rows, which may repeat."""

    def join(self, others: Sequence[Self]) -> Self:
        """These states, followed by those of `others`."""

    def keys(self) -> Hashes:
        """A hash for each state, `[states]`. It is equal for histories that a search may merge."""


StatesT = TypeVar("StatesT", bound=States)


@dataclass(frozen=True)
class Head:
    """A network's first softmax, which chooses a frequent word or a cluster of rarer ones.

    `vectors` are `[choices, width]`. A rank holds the choices from `first` on, and `join` makes its
    target logits and its log-normalisers into those of the whole softmax.
    """

    vectors: Floats
    bias: Floats
    frequency: Floats  # of each choice, in the training text
    first: int = 0
    join: Callable[[Floats, Floats], tuple[Floats, Floats]] | None = None


@dataclass(frozen=True)
class Trace:
    """What a network's head saw of a forest, so that an adapted head can score it again.

    Node `i` is the next `lengths[i]` tokens: a word, its pieces, or nothing.
    """

    contexts: Floats  # [distinct contexts, width]
    rows: Ints  # each token's context
    choices: Ints  # each token's output of the head
    rest: Floats  # each token's log-probability, given its choice
    lengths: Ints

    @cached_property
    def firsts(self) -> Ints:
        """Each node's first token, `[nodes]`."""
        firsts: Ints = np.cumsum(self.lengths) - self.lengths
        return firsts

    def take(self, nodes: Ints) -> "Trace":
        """The trace of those nodes, with only the contexts that they use. Node -1 has no tokens."""
        lengths = np.where(nodes < 0, 0, self.lengths[nodes])
        tokens = ranges(self.firsts[nodes], lengths)
        used, rows = np.unique(self.rows[tokens], return_inverse=True)
        return Trace(self.contexts[used], rows, self.choices[tokens], self.rest[tokens], lengths)

    def by_node(self, by_token: Floats) -> Floats:
        """Sums values of `[tokens]` into `[nodes]`."""
        nodes = len(self.lengths)
        sums = np.bincount(np.repeat(np.arange(nodes), self.lengths), by_token, nodes)
        return sums.astype(np.float64, copy=False)


@dataclass(frozen=True)
class Scores(Generic[StatesT]):
    """A scored forest. `logp` and `known` are `[nodes, models]`; `states` follow the kept nodes.

    Where a model does not know a word, `logp` is that of all its unknown words together.
    """

    logp: Floats
    known: Bools
    states: StatesT
    traces: Mapping[int, Trace] = field(default_factory=dict)  # by column, for those that can adapt


class LanguageModel(Protocol[StatesT]):
    """A model of words, with its own type of states."""

    @property
    def vocabulary_sizes(self) -> tuple[int, ...]:
        """For each column of the scores, how many words that model knows."""

    @property
    def rules_version(self) -> int:
        """The version of the `--normalize` rules that made its training text, or 0."""

    @property
    def spans_sentences(self) -> bool:
        """Whether the whole history can matter, as in a network, or only the last words."""

    def knows(self, word: str) -> bool:
        """Whether this very spelling is scored as itself, and not as `<unk>`."""

    def start(self) -> StatesT:
        """One state: the start of a sentence, with no history."""

    def score(self, starts: StatesT, forest: Forest, keep: Ints = NO_NODES) -> Scores[StatesT]:
        """Each node's natural-log probability, and the states after the nodes in `keep`."""


class TableView:
    """One model's ids for the entries of word tables. Each spelling is looked up only once."""

    def __init__(self, find: Callable[[str], int | None]) -> None:
        self._find = find
        self._ids: WeakKeyDictionary[WordTable, Ints] = WeakKeyDictionary()

    def ids(self, table: WordTable) -> Ints:
        """The model's id for each entry of `table`, or NOT_FOUND."""
        ids = self._ids.get(table, np.empty(0, np.int64))
        if len(ids) < len(table.spellings):
            words = table.spellings[len(ids) :]
            added = list(map(self._find, words))  # its closest form is the word itself
            for at in [at for at, found in enumerate(added) if found is None]:
                added[at] = self._first(x for x in table.forms(words[at]) if x != words[at])
            ids = self._ids[table] = np.append(ids, np.array(added, np.int64))
        return ids

    def look_up(self, forest: Forest, unknown: int = UNKNOWN) -> tuple[Ints, Bools]:
        """Each node's id, with `unknown` for a word that the model lacks, and which it knows."""
        ids = self.ids(forest.table)[forest.word]
        known = ids != NOT_FOUND
        ids[~known] = unknown
        return ids, known

    def _first(self, forms: Iterable[str]) -> int:
        return next((found for found in map(self._find, forms) if found is not None), NOT_FOUND)


@dataclass(frozen=True)
class RowStates:
    """States that are each a row of integers, `[states, width]`. Equal rows may merge."""

    rows: Ints

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Ints) -> "RowStates":
        return RowStates(self.rows.take(rows, 0))

    def join(self, others: Sequence["RowStates"]) -> "RowStates":
        return RowStates(np.concatenate([part.rows for part in (self, *others)]))

    def keys(self) -> Hashes:
        keys = np.empty(len(self), np.uint64)
        _fill_keys(np.ascontiguousarray(self.rows, np.int64), keys)
        return keys

    def after_room_for(self, nodes: int) -> Ints:
        """A blank row for each node, then these rows reversed, so that a parent ~k is state k."""
        return np.concatenate([np.empty((nodes, self.rows.shape[1]), np.int64), self.rows[::-1]])


@dataclass(frozen=True)
class ObjectStates:
    """States that are any Python objects. Only those that are one object may merge."""

    items: Sequence[Any]

    def __len__(self) -> int:
        return len(self.items)

    def take(self, rows: Ints) -> Self:
        return replace(self, items=[self.items[row] for row in rows.tolist()])

    def join(self, others: Sequence[Self]) -> Self:
        return replace(self, items=[item for part in (self, *others) for item in part.items])

    def keys(self) -> Hashes:
        return np.fromiter(map(self._key, self.items), np.int64, len(self)).view(np.uint64)

    def _key(self, item: Any) -> int:
        return id(item)


def combine_keys(columns: Sequence[Ints | Hashes]) -> Hashes:
    """One hash for each row, from columns that are each `[states]`."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        keys = (keys ^ column.astype(np.uint64)) * KEY_FACTOR
        keys ^= keys >> _KEY_SHIFT
    return keys


@in_place
def _fill_keys(rows: Ints, keys: Hashes) -> None:
    """`combine_keys` of the columns, in one pass over the rows."""
    for row in range(len(rows)):
        key = np.uint64(0)
        for column in range(rows.shape[1]):
            key = (key ^ np.uint64(rows[row, column])) * KEY_FACTOR
            key ^= key >> _KEY_SHIFT
        keys[row] = key
