"""Whisper's network (Radford et al. 2022), run so that a beam search is cheap.

All the hypotheses of a segment form one tree of tokens. They share the encoder's keys and values,
and each attends to its own ancestors under a mask, so no cache is ever copied or reordered.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rescore.lm.neural.linear import has_fast_bf16
from rescore.lm.pretrained.loading import replace_products
from rescore.utils.arrays import Floats, Ints
from rescore.utils.compiled import compiled

FRAME_SHIFT = 0.02  # seconds
ROOT = -1  # the parent of a tree's first token
_FIRST_NODES = 256
_SMOOTHED_FRAMES = 7


class Whisper:
    """Wraps a `WhisperForConditionalGeneration`, whose matrices it lays out for `precision`."""

    def __init__(self, model: Any, precision: str) -> None:
        replace_products(model, precision)
        self.encoder, self.decoder = model.model.encoder, model.model.decoder
        self.output, self.device = model.proj_out, model.device
        is_low = precision != "fp32" and has_fast_bf16(self.device)
        self.dtype = torch.bfloat16 if is_low else torch.float32  # of attention to the audio
        layers, heads = model.config.decoder_layers, model.config.decoder_attention_heads
        upper_half = [
            (layer, head) for layer in range(layers // 2, layers) for head in range(heads)
        ]
        named = getattr(model.generation_config, "alignment_heads", None) or upper_half
        # A distilled model may still name the heads of its teacher.
        self.alignment_heads = [(x, y) for x, y in named if x < layers and y < heads] or upper_half

    def encode(self, features: Tensor) -> Tensor:
        """From log-mel `features`, `[bands, 2 * frames]`, to `[frames, units]`."""
        encoder = self.encoder
        hidden = functional.gelu(encoder.conv1(features.to(self.device)[None]))
        hidden = functional.gelu(encoder.conv2(hidden))[0].T + encoder.embed_positions.weight
        hidden = hidden.contiguous()
        for layer in encoder.layers:
            attention, normed = layer.self_attn, layer.self_attn_layer_norm(hidden)
            queries = _queries(attention, normed).to(self.dtype)
            heads = zip(queries, *self.keys_and_values(attention, normed), strict=True)
            # One head at a time, so that its weights stay in the processor's cache.
            mixed = torch.stack([(q @ k).softmax(-1) @ v for q, k, v in heads])
            hidden = _feed_forward(layer, hidden + _output(attention, mixed))
        encoded: Tensor = encoder.layer_norm(hidden)
        return encoded

    def keys_and_values(self, attention: Any, frames: Tensor) -> tuple[Tensor, Tensor]:
        """`[heads, size, frames]` and `[heads, frames, size]`."""
        keys, values = (
            _by_head(attention, project(frames).to(self.dtype))
            for project in (attention.k_proj, attention.v_proj)
        )
        return keys.mT.contiguous(), values.contiguous()


class TokenTree:
    """The decoder's states for one segment of audio. Nodes are numbered as they are added."""

    def __init__(self, network: Whisper, encoded: Tensor) -> None:
        self._network, layers = network, network.decoder.layers
        self._audio = [network.keys_and_values(layer.encoder_attn, encoded) for layer in layers]
        heads, size, _ = self._audio[0][0].shape
        # Each node's key, its value, and its query of the audio, from which word times come.
        self._states = encoded.new_empty((len(layers), 3, heads, _FIRST_NODES, size))
        self._lines: dict[int, list[int]] = {ROOT: []}  # each node's ancestors, and itself

    def __len__(self) -> int:
        return len(self._lines) - 1

    def grow(self, parents: Sequence[int], tokens: Sequence[int]) -> Tensor:
        """Adds a node for each token, and gives the logits of what follows: `[tokens, vocabulary]`.

        A parent may be one of the nodes that the same call adds.
        """
        decoder, device = self._network.decoder, self._network.device
        first, end = len(self), len(self) + len(tokens)
        while end > self._states.shape[3]:
            self._states = torch.cat([self._states, torch.empty_like(self._states)], 3)
        hiding = np.full((len(tokens), end), -np.inf, np.float32)
        for node, parent in enumerate(parents, first):
            self._lines[node] = [*self._lines[parent], node]
            hiding[node - first, self._lines[node]] = 0
        mask = torch.from_numpy(hiding).to(device)
        hidden = decoder.embed_tokens.weight[list(tokens)]
        hidden += decoder.embed_positions.weight[[len(self._lines[x]) for x in parents]]
        for layer, states, audio in zip(decoder.layers, self._states, self._audio, strict=True):
            keys, values, asked = states[:, :, :end]
            attention, normed = layer.self_attn, layer.self_attn_layer_norm(hidden)
            keys[:, first:] = _by_head(attention, attention.k_proj(normed))
            values[:, first:] = _by_head(attention, attention.v_proj(normed))
            weights = torch.baddbmm(mask, _queries(attention, normed), keys.mT).softmax(-1)
            hidden = hidden + _output(attention, weights @ values)

            attention = layer.encoder_attn
            asked[:, first:] = queries = _queries(attention, layer.encoder_attn_layer_norm(hidden))
            weights = (queries.to(self._network.dtype) @ audio[0]).softmax(-1)
            hidden = _feed_forward(layer, hidden + _output(attention, weights @ audio[1]))
        logits: Tensor = self._network.output(decoder.layer_norm(hidden))
        return logits

    def first_frames(self, node: int, tokens: int, frames: int) -> Ints:
        """`[tokens + 1]`: where each of the last `tokens` up to `node` begins, and where they end.

        It warps the attention of the alignment heads onto the first `frames` frames.
        """
        nodes = self._lines[node][-tokens - 1 :]  # a token is heard by the node before it
        logits = [
            self._states[layer, 2, head, nodes] @ self._audio[layer][0][head, :, :frames].float()
            for layer, head in self._network.alignment_heads
        ]
        weights = torch.stack(logits).softmax(-1)
        weights = (weights - weights.mean(1, True)) / (weights.std(1, False, True) + 1e-9)
        padded = functional.pad(weights.mean(0)[None], [_SMOOTHED_FRAMES // 2] * 2, "replicate")
        smooth = padded[0].unfold(1, _SMOOTHED_FRAMES, 1).median(2).values
        return _warp(smooth.double().cpu().numpy())


def _by_head(attention: Any, rows: Tensor) -> Tensor:
    return rows.view(len(rows), attention.num_heads, -1).transpose(0, 1)


def _queries(attention: Any, rows: Tensor) -> Tensor:
    return _by_head(attention, attention.q_proj(rows).mul_(attention.scaling))


def _output(attention: Any, by_head: Tensor) -> Tensor:
    output: Tensor = attention.out_proj(by_head.transpose(0, 1).flatten(1).float())
    return output


def _feed_forward(layer: Any, hidden: Tensor) -> Tensor:
    change: Tensor = layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(hidden))))
    return change.add_(hidden)


@compiled
def _warp(gains: Floats) -> Ints:
    """Dynamic time warping of `[rows, frames]`: each row's first frame on the path of most gain."""
    rows, frames = gains.shape
    best = np.full((rows + 1, frames + 1), -np.inf)
    best[0, 0] = 0
    for row in range(rows):
        for frame in range(frames):
            before = max(best[row, frame], best[row, frame + 1], best[row + 1, frame])
            best[row + 1, frame + 1] = before + gains[row, frame]
    first, row, frame = np.zeros(rows, np.int64), rows - 1, frames - 1
    while row > 0:
        first[row] = frame
        both, up, left = best[row, frame], best[row, frame + 1], best[row + 1, frame]
        if left > max(both, up):
            frame -= 1
        elif up > both:
            row -= 1
        else:
            row, frame = row - 1, frame - 1
    return first
