"""A Transformer behind the forest interface, with its own tokens for words."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rescore.lm.interface import (
    END,
    MERGE_WORDS,
    NO_NODES,
    NOT_FOUND,
    Forest,
    ObjectStates,
    Scores,
    TableView,
)
from rescore.lm.pieces import PieceModel
from rescore.lm.pretrained.tree_attention import Query, Text, TreeAttention
from rescore.text.normalize import UNKNOWN_WORD, plain_words, prose_forms
from rescore.utils.arrays import Floats, Ints

_MOST_CONTEXT = 384  # tokens of the sentences before


class Texts(ObjectStates):
    """Each state is the tokens that the model would attend to."""

    def _key(self, item: Text) -> int:
        return hash(item[-MERGE_WORDS:])


class TokenModel:
    """A Transformer as a model of its own tokens. A full stop ends each sentence.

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
        kept: dict[int, Text] = dict.fromkeys(keep.tolist(), ())
        order: list[int] = []
        needed = [True] * len(forest) if forest.needed is None else forest.needed.tolist()

        def queries() -> Iterator[Query]:
            for node, text, children in self._walk(starts, forest, tokens):
                if node in kept:
                    kept[node] = text
                if asked := [child for child in children if needed[child]]:
                    order.extend(asked)
                    yield text, tokens[asked].tolist()

        logp = np.zeros(len(forest))
        logp[order] = self._attention.score(queries())
        return Scores(logp[:, None], known[:, None], Texts([kept[x] for x in keep.tolist()]))

    def next_logp(self, text: Text) -> Floats:
        """ln P of every token after `text`, which may have outgrown the window."""
        is_long = len(text) > self._attention.window
        return self._attention.next_logp(self._cut(text) if is_long else text)

    def _walk(
        self, starts: Texts, forest: Forest, tokens: Ints
    ) -> Iterator[tuple[int, Text, list[int]]]:
        """Each node, the text after it and its children: depth first, a sentence at a time."""
        children: dict[int, list[int]] = {}
        for node, parent in enumerate(forest.parent.tolist()):
            children.setdefault(parent, []).append(node)
        is_end, ids = (forest.word == END).tolist(), tokens.tolist()
        sentences = [(~number, text) for number, text in enumerate(starts.items)]
        while sentences:
            stack = [sentences.pop()]
            while stack:
                node, text = stack.pop()
                yield node, text, (after := children.get(node, []))
                for child in after:
                    longer = (*text, ids[child])
                    if len(longer) >= (self._context if is_end[child] else self._attention.window):
                        longer = self._cut(longer)
                    (sentences if is_end[child] else stack).append((child, longer))

    def _cut(self, text: Text) -> Text:
        return (text[0], *text[-(self._context // 2) :])


class PretrainedModel(PieceModel):
    """A Transformer as a model of words, which its tokeniser spells."""

    def __init__(self, tokens: TokenModel, tokenizer: Any) -> None:
        super().__init__(tokens)
        self.tokens, self.tokenizer = tokens, tokenizer
        self._lead = len(tokenizer.tokenize("."))

    def knows(self, word: str) -> bool:
        """True of any word without punctuation: it is given none but each sentence's full stop."""
        return plain_words(word) == [word]

    def split(self, forms: tuple[str, ...]) -> list[str]:
        """A word's tokens. A word without case takes the case that has fewer.

        That gives most names their capitals back.
        """
        forms = prose_forms(forms[0])
        return min(map(self._tokens_of, forms), key=len) or [UNKNOWN_WORD]

    def _tokens_of(self, word: str) -> list[str]:
        """As after another word. Llama 2's tokeniser adds a space of its own before any text."""
        tokens: list[str] = self.tokenizer.tokenize(f". {word}", split_special_tokens=True)
        return tokens[self._lead :]
