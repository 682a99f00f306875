"""Saving and loading count models."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from rescore.lm.counts.joint import (
    BINS_OF_A_DEPTH,
    ROOT,
    BackoffPath,
    Factor,
    JointModel,
    Tree,
    paths_of,
)
from rescore.lm.counts.model import END_ID, Backoff, CountModel, Interpolation, Lexicon, Trie
from rescore.lm.model_file import ArrayFile, TextForm
from rescore.utils.arrays import Floats, Ints

_HIGHEST_ORDER = 6
_FILE = ArrayFile("count model", version=2)
_FACTORS = ("tags", "words")


def save_count_model(model: CountModel | JointModel, path: Path) -> None:
    """Writes a model of classes, a deleted-interpolation trigram or a joint model."""
    arrays = {
        "words": np.frombuffer("\n".join(model.lexicon.words).encode(), np.uint8),
        "symbol": model.lexicon.symbol,
        "log_share": model.lexicon.log_share,
    }
    if isinstance(model, JointModel):
        # The number of induced tags is only for `info`.
        header = {"smoothing": "joint", "order": model.order, "tags": model.tags - 2}
        arrays["weights"] = model.weights
        for number, tree in enumerate(model.trees):
            arrays[f"{number}/contexts"] = tree.contexts
            for name in _FACTORS:
                arrays |= {f"{number}/{name}/{k}": x for k, x in vars(getattr(tree, name)).items()}
    else:
        smoothing = "backoff" if isinstance(model.smoothing, Backoff) else "interpolation"
        header = {"smoothing": smoothing, "order": model.trie.order}
        arrays |= {"keys": model.trie.keys, **vars(model.smoothing)}
    header |= {"rules_version": model.form.rules_version, "in_pieces": model.form.in_pieces}
    _FILE.write(path, header, arrays)


def load_count_model(path: Path) -> CountModel | JointModel:
    """Reads a count model, and checks that no look-up can leave its arrays."""
    with _FILE.read(path) as (header, arrays):
        words = arrays.pop("words").tobytes().decode().split("\n")
        lexicon = Lexicon(words, arrays.pop("symbol"), arrays.pop("log_share"))
        form = TextForm(int(header["rules_version"]), bool(header["in_pieces"]))
        if header["smoothing"] == "joint":
            return _joint_model(lexicon, int(header["order"]), arrays, form)
        keys = arrays.pop("keys")
        trie = Trie(keys, -int(keys[0]), int(header["order"]))
        kind = {"backoff": Backoff, "interpolation": Interpolation}[header["smoothing"]]
        smoothing = kind(**arrays)
        if not (_is_sound(trie) and _fits(lexicon, trie.symbols) and smoothing.fits(trie)):
            raise ValueError("its arrays disagree")
        return CountModel(lexicon, trie, smoothing, form)


def _joint_model(
    lexicon: Lexicon, order: int, arrays: dict[str, Any], form: TextForm
) -> JointModel:
    def factor(prefix: str) -> Factor:
        return Factor(*(arrays[f"{prefix}/{each.name}"] for each in fields(Factor)))

    if not (2 <= order <= _HIGHEST_ORDER and _fits(lexicon, len(lexicon.words))):
        raise ValueError("its arrays disagree")
    paths, weights = paths_of(order), arrays["weights"]
    trees = [
        Tree(arrays[f"{number}/contexts"], *(factor(f"{number}/{name}") for name in _FACTORS))
        for number in range(len(paths))
    ]
    has_weights = weights.shape == (2, order * BINS_OF_A_DEPTH, len(paths)) and _are_shares(weights)
    width = len(lexicon.words)
    if not (
        has_weights and all(_is_whole(*each, width) for each in zip(trees, paths, strict=True))
    ):
        raise ValueError("its arrays disagree")
    return JointModel(lexicon, order, trees, weights, form)


def _is_whole(tree: Tree, path: BackoffPath, width: int) -> bool:
    """Every context that a search can reach has a back-off weight."""
    if not all(map(_are_keys, (tree.contexts, tree.tags.events, tree.words.events))):
        return False
    end = ROOT + 1
    for _ in range(path.for_words):
        end = int(np.searchsorted(tree.contexts, end * width))
    reached = len(tree.contexts), int(np.searchsorted(tree.tags.events, end * width))
    return all(
        (factor.backoff.shape, factor.discounted.shape) == ((contexts,), factor.events.shape)
        and _are_shares(factor.backoff)
        and 0 <= factor.discounted.min() <= factor.discounted.max() <= 1
        for factor, contexts in zip((tree.tags, tree.words), reached, strict=True)
    )


def _are_shares(values: Floats) -> bool:
    return bool(0 < values.min() <= values.max() <= 1)


def _are_keys(keys: Ints) -> bool:
    return bool(keys.dtype == np.int64 and keys.ndim == 1 and (keys[1:] > keys[:-1]).all())


def _is_sound(trie: Trie) -> bool:
    return (
        _are_keys(trie.keys)
        and 2 <= trie.order <= _HIGHEST_ORDER
        and END_ID < trie.symbols <= len(trie.keys)
    )


def _fits(lexicon: Lexicon, symbols: int) -> bool:
    return bool(
        lexicon.symbol.shape == lexicon.log_share.shape == (len(lexicon.words),)
        and len(lexicon.words) >= 2
        and lexicon.symbol.dtype == np.int32
        and 0 <= lexicon.symbol.min() <= lexicon.symbol.max() < symbols
        and np.isfinite(lexicon.log_share).all()
    )
