"""A Transformer behind the forest interface, with its own tokens for words."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rescore.arrays import Floats, Hashes, Ints
from rescore.lm.interface import MERGE_WORDS, NO_NODES, Forest, Scores
from rescore.lm.pretrained.tree_attention import TreeAttention
from rescore.lm.table import END, NOT_FOUND, TableView

# Nodes in one pass. Attention's cost grows with its square, and the logits take memory.
_NODES_TOGETHER = 384
_MOST_CONTEXT = 384  # tokens of the sentences before

Text = tuple[int, ...]


@dataclass(frozen=True)
class Texts:
    """Each state is the tokens that the model would attend to."""

    texts: Sequence[Text]

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, rows: Ints) -> "Texts":
        return Texts([self.texts[row] for row in rows.tolist()])

    def join(self, others: Sequence["Texts"]) -> "Texts":
        return Texts([text for part in (self, *others) for text in part.texts])

    def keys(self) -> Hashes:
        hashes = [hash(text[-MERGE_WORDS:]) for text in self.texts]
        return np.array(hashes, np.int64).view(np.uint64)


class TokenModel:
    """A full stop ends each sentence.

    A text that outgrows the window loses its older part in one cut, not token by token, so that
    keys and values stay of use in between.
    """

    spans_sentences = True
    rules_version = 0

    def __init__(
        self, attention: TreeAttention, ids: Mapping[str, int], begin: int, full_stop: int
    ) -> None:
        self.vocabulary_sizes = (len(ids),)
        self._attention, self._ids, self._begin, self.full_stop = attention, ids, begin, full_stop
        self._context = min(_MOST_CONTEXT, attention.window // 2)
        self._view = TableView(ids.get)

    def knows(self, word: str) -> bool:
        return word in self._ids

    def start(self) -> Texts:
        return Texts([(self._begin,)])

    def score(self, starts: Texts, forest: Forest, keep: Ints = NO_NODES) -> Scores[Texts]:
        tokens = self._view.ids(forest.table)[forest.word]
        tokens[forest.word == END] = self.full_stop
        known = tokens != NOT_FOUND
        tokens[~known] = self._begin
        walk = _Walk(forest, tokens, self._attention.window, self._context)
        logp = np.zeros(len(forest))
        for text, nodes, parent in walk.passes(starts):
            logp[nodes] = self._attention.score(list(text), parent, tokens[nodes])
        kept = Texts([walk.text_after(node) for node in keep.tolist()])
        return Scores(logp[:, None], known[:, None], kept)

    def next_logp(self, text: Text) -> Floats:
        """Of every token. The text may have outgrown the window."""
        if len(text) > self._attention.window:
            text = (text[0], *text[-(self._context // 2) :])
        return self._attention.next_logp(list(text))


class _Walk:
    """Cuts a forest into segments, each a text and the tree after it, and those into passes.

    A segment stops at the end of a sentence, or of the window.
    """

    def __init__(self, forest: Forest, tokens: Ints, window: int, context: int) -> None:
        self._parent, self._tokens = forest.parent.tolist(), tokens.tolist()
        self._is_end, self._window, self._context = (forest.word == END).tolist(), window, context
        self._children: dict[int, list[int]] = {}
        for node, parent in reversed(list(enumerate(self._parent))):  # the first is popped first
            self._children.setdefault(parent, []).append(node)
        self._texts: dict[int, Text] = {}  # after each segment's root

    def passes(self, starts: Texts) -> Iterator[tuple[Text, Ints, Ints]]:
        """A text, some nodes, and their parents: among them, or counted from the text's end."""
        self._texts = {~number: text for number, text in enumerate(starts.texts)}
        roots = [root for root in self._texts if root in self._children]
        while roots:
            segment = self._segment(roots.pop(), roots)
            for first in range(0, len(segment), _NODES_TOGETHER):
                nodes = segment[first : first + _NODES_TOGETHER]
                # In depth-first order, a parent outside the pass is an ancestor of its first node.
                above = self._ancestry(self._parent[nodes[0]])
                place = {node: ~back for back, node in enumerate(above)}
                place |= {node: number for number, node in enumerate(nodes)}
                parent = np.array([place[self._parent[node]] for node in nodes])
                yield self.text_after(above[0]), np.array(nodes), parent

    def text_after(self, node: int) -> Text:
        *inside, root = self._ancestry(node)
        text = (*self._texts[root], *(self._tokens[each] for each in reversed(inside)))
        if inside and len(text) >= (self._context if self._is_end[node] else self._window):
            return (text[0], *text[-(self._context // 2) :])
        return text

    def _segment(self, root: int, roots: list[int]) -> list[int]:
        """The nodes under `root`, depth first. Those that begin other segments join `roots`."""
        nodes, length = [], len(self._texts[root]) + 1
        stack = [(child, length) for child in self._children[root]]
        while stack:
            node, length = stack.pop()
            nodes.append(node)
            if not self._is_end[node] and length < self._window:
                stack += ((child, length + 1) for child in self._children.get(node, ()))
            elif node in self._children:
                self._texts[node] = self.text_after(node)
                roots.append(node)
        return nodes

    def _ancestry(self, node: int) -> list[int]:
        """From `node` up to its segment's root."""
        line = [node]
        while line[-1] not in self._texts:
            line.append(self._parent[line[-1]])
        return line
