"""A Transformer's scores for a tree of tokens, in which each token attends to its ancestors."""

import inspect
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from rescore.arrays import Floats, Ints

_LONGEST_WINDOW = 1024


class TreeAttention:
    """It keeps the keys and values of the last text, which the next mostly begins with."""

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
        self._cache = DynamicCache()
        self._cached: list[int] = []

    def score(self, text: list[int], parent: Ints, token: Ints) -> Floats:
        """ln P of each token. A parent `~k` is the token of `text` that has `k` after it."""
        table, rows = self._tables(text, parent, token)
        logp: Floats = table[rows, token].cpu().double().numpy()
        return logp

    def next_logp(self, text: list[int]) -> Floats:
        """ln P of every token after `text`."""
        table, _ = self._tables(text, np.array([~0]), np.array([0]))
        logp: Floats = table[0].cpu().double().numpy()
        return logp

    @torch.inference_mode()
    def _tables(self, text: list[int], parent: Ints, token: Ints) -> tuple[torch.Tensor, Ints]:
        """A row of log-probabilities for each distinct parent, and each token's row."""
        fed = np.unique(parent[parent >= 0])  # a leaf is only predicted
        place = np.zeros(len(token), np.int64)
        place[fed] = len(text) + np.arange(len(fed))
        after = np.where(parent < 0, len(text) + parent, place[parent.clip(0)])
        asked, rows = np.unique(after, return_inverse=True)
        reused = self._reuse(text[: asked[0]])

        sees = np.tri(len(text) + len(fed), dtype=bool)
        for node in fed.tolist():
            sees[place[node]] = sees[after[node]]
            sees[place[node], place[node]] = True
        lowest = np.finfo(np.float32).min
        inputs = {
            "input_ids": np.append(text, token[fed])[None, reused:],
            "position_ids": sees.sum(1)[None, reused:] - 1,
            "attention_mask": np.where(sees, np.float32(0), lowest)[None, None, reused:],
            "logits_to_keep": asked - reused,
        }
        outputs = self._network(
            **{name: torch.as_tensor(x, device=self._network.device) for name, x in inputs.items()},
            **{self._cache_argument: self._cache},
            use_cache=True,
        )
        # The first branch lies in the cache as a text would. It is the one that is likely to go on.
        goes_on = np.append(after[fed] == place[fed] - 1, False)
        self._cached = [*text, *token[fed[: goes_on.argmin()]].tolist()]
        logits = outputs.logits[0]
        if len(logits) > len(asked):  # some architectures ignore `logits_to_keep`
            logits = logits[asked - reused]
        return torch.log_softmax(logits, 1), rows

    def is_obeyed(self) -> bool:
        """An encoder sees later tokens, and a recurrent or ALiBi model ignores the tree."""
        if "local" in getattr(self._network.config, "attention_layers", ()):
            return False  # GPT-Neo's window counts places in the cache, which no short probe shows
        try:
            tree = self.score([5, 6], np.array([~0, 0, 1, ~0, 3]), np.array([7, 8, 9, 10, 11]))
            with torch.inference_mode():
                text = torch.tensor([[5, 6, 10, 11]], device=self._network.device)
                plain = torch.log_softmax(self._network(text).logits[0], 1)[[1, 2], [10, 11]]
            again = self.score([5, 6, 10], np.array([~0]), np.array([11]))
        except (RuntimeError, TypeError, ValueError, AttributeError, IndexError):
            return False
        return np.allclose([*tree[3:], *again], plain[[0, 1, 1]].cpu().numpy(), atol=2e-3)

    def _reuse(self, text: list[int]) -> int:
        """Cuts the cache back to what `text` shares with it, and returns that length."""
        pairs = zip([*text, -1], [*self._cached, -2], strict=False)
        shared = next(place for place, (ours, theirs) in enumerate(pairs) if ours != theirs)
        if not shared:
            self._cache = DynamicCache()
        elif surplus := self._cache.get_seq_length() - shared:
            self._cache.crop(-surplus)
        return shared
