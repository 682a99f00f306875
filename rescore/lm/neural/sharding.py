"""Which rows of each weight a rank holds: its share of each band, as input and as output."""

import itertools
import re
from collections.abc import Sequence

import torch
from torch import Tensor

from rescore.lm.neural.shape import Band
from rescore.parallel.shards import Shards


def own_spans(name: str, bands: Sequence[Band], shards: Shards) -> list[slice] | None:
    """None for a weight that every rank holds whole."""
    rows = [shards.rows(band.words) for band in bands]
    if band := re.search(r"\.band([0-9]+)\.vectors$", name):
        return [slice(rows[int(band[1])].start, rows[int(band[1])].stop)]
    if name == "softmax.bias":
        firsts = itertools.accumulate((band.words for band in bands), initial=0)
        return [slice(at + own.start, at + own.stop) for at, own in zip(firsts, rows, strict=False)]
    if name in ("softmax.band_vectors", "softmax.band_bias"):
        return [slice(0, len(bands) - 1 if shards.is_last else 0)]
    return None


def own_part(name: str, whole: Tensor, bands: Sequence[Band], shards: Shards) -> Tensor:
    """A view where that can be, so that the other rows of a mapped file are never read."""
    if shards.count == 1 or not whole.dim() or not (spans := own_spans(name, bands, shards)):
        return whole
    return torch.cat([whole[span] for span in spans]) if len(spans) > 1 else whole[spans[0]]


def put_back(name: str, whole: Tensor, part: Tensor, bands: Sequence[Band], shards: Shards) -> None:
    if not whole.dim() or not (spans := own_spans(name, bands, shards)):
        whole.copy_(part)
        return
    for span, rows in zip(spans, part.split([len(whole[span]) for span in spans]), strict=True):
        whole[span] = rows
