"""A Transformer's scores for a tree of tokens, in which each token attends to its ancestors."""

import inspect
import itertools
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from rescore.utils.arrays import Floats

Text = tuple[int, ...]  # of token ids
Query = tuple[Text, Sequence[int]]  # a text, and some tokens that may come next

_MOST_TOKENS = 2048  # in the cache
_LONGEST_WINDOW = 1024
# Tokens in one pass. Fewer wait for the weights to be read, and more for attention.
_TOKENS_TOGETHER = 160
_MOST_ATTENDED = _LONGEST_WINDOW + _TOKENS_TOGETHER  # in one pass, with those from the cache
_ROWS_NORMALISED_TOGETHER = 4  # they stay in the processor's cache


class _PrefixCache:
    """The keys and values of each recent text's last token. Losing one costs only time."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Text, torch.Tensor] = OrderedDict()  # all the layers in a row
        self._shapes: list[tuple[int, int]] = []  # the heads and width of each part of a row

    def __contains__(self, text: Text) -> bool:
        return text in self._entries

    def past(self, texts: Sequence[Text]) -> DynamicCache:
        past = DynamicCache()
        if texts:
            rows = torch.stack([self._entries[text] for text in texts])
            parts = rows.split([heads * width for heads, width in self._shapes], 1)
            shaped = [
                part.unflatten(1, shape).transpose(0, 1)[None]
                for part, shape in zip(parts, self._shapes, strict=True)
            ]
            for layer, (keys, values) in enumerate(zip(shaped[::2], shaped[1::2], strict=True)):
                past.update(keys, values, layer)
        return past

    def add(self, texts: Sequence[Text], past: DynamicCache) -> None:
        """Theirs are the last places of `past`."""
        parts = [x[0, :, -len(texts) :] for each in past.layers for x in (each.keys, each.values)]
        self._shapes = [(len(part), part.shape[2]) for part in parts]
        rows = torch.cat([part.transpose(0, 1).flatten(1) for part in parts], 1)
        for text, row in zip(texts, rows, strict=True):
            self._entries[text] = row.clone()  # a view would hold all the rows

    def keep(self, texts: Iterable[Text]) -> None:
        """Those longest unused make room."""
        for text in texts:
            self._entries.move_to_end(text)
        while len(self._entries) > _MOST_TOKENS:
            self._entries.popitem(last=False)


class _Pass:
    """Some texts and all their prefixes. Each stands for its last token, after its ancestors."""

    def __init__(self, cache: _PrefixCache) -> None:
        self._cache = cache
        self.queries: list[Query] = []
        self.texts: dict[Text, None] = {}
        self._fed: set[Text] = set()  # the others' keys and values are in the cache

    def has_room(self, text: Text) -> bool:
        is_full = max(len(self._fed), len(self.queries)) >= _TOKENS_TOGETHER
        return not is_full and len(self.texts) + len(self._new(text)) <= _MOST_ATTENDED

    def add(self, query: Query) -> None:
        new = self._new(query[0])
        self.queries.append(query)
        self.texts.update(dict.fromkeys(reversed(new)))
        self._fed.update([query[0], *(text for text in new if text not in self._cache)])

    def in_order(self) -> tuple[list[Text], list[Text]]:
        """Those from the cache, and those to feed."""
        cached = [text for text in self.texts if text not in self._fed]
        return cached, [text for text in self.texts if text in self._fed]

    def mask(self, cached: list[Text], fed: list[Text]) -> Floats:
        place = {text: number for number, text in enumerate([*cached, *fed])}
        sees = np.eye(len(place), dtype=bool)
        for text in self.texts:
            if len(text) > 1:
                sees[place[text]] |= sees[place[text[:-1]]]
        return np.where(sees[len(cached) :], np.float32(0), np.finfo(np.float32).min)

    def _new(self, text: Text) -> list[Text]:
        prefixes = (text[:length] for length in range(len(text), 0, -1))
        return list(itertools.takewhile(lambda prefix: prefix not in self.texts, prefixes))


class TreeAttention:
    """Scores many texts in one pass, and shares the work on their prefixes and recent ones'."""

    def __init__(self, network: Any) -> None:
        self._network = network
        limits = (
            getattr(config, name, None)
            for config in (network.config, network.config.get_text_config())
            for name in ("max_position_embeddings", "sliding_window")
        )
        self.window: int = min([_LONGEST_WINDOW, *filter(None, limits)])
        # transformers has renamed this argument.
        is_renamed = "cache" in inspect.signature(network.forward).parameters
        self._cache_argument = "cache" if is_renamed else "past_key_values"
        self._cache = _PrefixCache()

    def score(self, queries: Iterable[Query]) -> Floats:
        """ln P of each query's tokens in turn. It is quickest if like texts come together."""
        return np.array([logp for batch in self._passes(queries) for logp in self._answer(batch)])

    def next_logp(self, text: Text) -> Floats:
        """ln P of every token after `text`."""
        (batch := _Pass(self._cache)).add((text, ()))
        logp: Floats = torch.log_softmax(self._logits(batch)[0], 0).cpu().double().numpy()
        return logp

    def is_obeyed(self) -> bool:
        """Whether the network gives the same scores under the tree's mask as on plain text.

        An encoder sees later tokens, and a recurrent or ALiBi model ignores the tree.
        """
        if "local" in getattr(self._network.config, "attention_layers", ()):
            return False  # GPT-Neo's window counts places in the cache, which no short probe shows
        try:
            tree = self.score([((5, 6, 7, 8), [9]), ((5, 6), [10]), ((5, 6, 10), [11])])
            with torch.inference_mode():
                text = torch.tensor([[5, 6, 10, 11]], device=self._network.device)
                plain = torch.log_softmax(self._network(text).logits[0], 1)[[1, 2], [10, 11]]
            again = self.next_logp((5, 6, 10))[11]
        except (RuntimeError, TypeError, ValueError, AttributeError, IndexError):
            return False
        return np.allclose([*tree[1:], again], plain[[0, 1, 1]].cpu().numpy(), atol=2e-3)

    def _passes(self, queries: Iterable[Query]) -> Iterator[_Pass]:
        """Each must be answered before the next is drawn up, since that changes the cache."""
        batch = _Pass(self._cache)
        for query in queries:
            if batch.queries and not batch.has_room(query[0]):
                yield batch
                batch = _Pass(self._cache)
            batch.add(query)
        if batch.queries:
            yield batch

    def _answer(self, batch: _Pass) -> list[float]:
        logits = self._logits(batch)
        totals = torch.cat([x.logsumexp(1) for x in logits.split(_ROWS_NORMALISED_TOGETHER)])
        rows = [row for row, (_, tokens) in enumerate(batch.queries) for _ in tokens]
        tokens = [token for _, tokens in batch.queries for token in tokens]
        logp: list[float] = (logits[rows, tokens] - totals[rows]).tolist()
        return logp

    @torch.inference_mode()
    def _logits(self, batch: _Pass) -> torch.Tensor:
        """A row for each query."""
        cached, fed = batch.in_order()
        place = {text: number for number, text in enumerate(fed)}
        asked = [place[text] for text, _ in batch.queries]
        inputs = {
            "input_ids": [[text[-1] for text in fed]],
            "position_ids": [[len(text) - 1 for text in fed]],
            "attention_mask": batch.mask(cached, fed)[None, None],
            "logits_to_keep": (rows := sorted(set(asked))),
        }
        past = self._cache.past(cached)
        outputs = self._network(
            **{name: torch.as_tensor(x, device=self._network.device) for name, x in inputs.items()},
            **{self._cache_argument: past},
            use_cache=True,
        )
        self._cache.add(fed, past)
        self._cache.keep(batch.texts)
        logits: torch.Tensor = outputs.logits[0]
        if len(logits) > len(rows):  # some architectures ignore `logits_to_keep`
            return logits[asked]
        return logits if asked == rows else logits[np.searchsorted(rows, asked).tolist()]
