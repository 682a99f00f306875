"""Saving and loading count models."""

from pathlib import Path

import numpy as np

from rescore.lm.array_file import ArrayFile
from rescore.lm.counts.model import CountModel, Lexicon
from rescore.lm.counts.smoothing import Backoff, Interpolation
from rescore.lm.counts.trie import END_ID, Trie
from rescore.lm.text_form import TextForm

HIGHEST_ORDER = 6
_FILE = ArrayFile("count model", version=1)


def save_count_model(model: CountModel, path: Path) -> None:
    header = {
        "smoothing": "backoff" if isinstance(model.smoothing, Backoff) else "interpolation",
        "order": model.trie.order,
        "rules_version": model.form.rules_version,
        "in_pieces": model.form.in_pieces,
    }
    arrays = {
        "words": np.frombuffer("\n".join(model.lexicon.words).encode(), np.uint8),
        "symbol": model.lexicon.symbol,
        "log_share": model.lexicon.log_share,
        "keys": model.trie.keys,
        **vars(model.smoothing),
    }
    _FILE.write(path, header, arrays)


def load_count_model(path: Path) -> CountModel:
    with _FILE.read(path) as (header, arrays):
        words = arrays.pop("words").tobytes().decode().split("\n")
        lexicon = Lexicon(words, arrays.pop("symbol"), arrays.pop("log_share"))
        keys = arrays.pop("keys")
        trie = Trie(keys, -int(keys[0]), int(header["order"]))
        kind = {"backoff": Backoff, "interpolation": Interpolation}[header["smoothing"]]
        smoothing = kind(**arrays)
        if not (_is_sound(trie) and _fits(lexicon, trie) and smoothing.fits(trie)):
            raise ValueError("its arrays disagree")
        form = TextForm(int(header["rules_version"]), bool(header["in_pieces"]))
        return CountModel(lexicon, trie, smoothing, form)


def _is_sound(trie: Trie) -> bool:
    return bool(
        trie.keys.dtype == np.int64
        and trie.keys.ndim == 1
        and 2 <= trie.order <= HIGHEST_ORDER
        and END_ID < trie.symbols <= len(trie.keys)
        and (trie.keys[1:] > trie.keys[:-1]).all()
    )


def _fits(lexicon: Lexicon, trie: Trie) -> bool:
    return bool(
        lexicon.symbol.shape == lexicon.log_share.shape == (len(lexicon.words),)
        and len(lexicon.words) >= 2
        and lexicon.symbol.dtype == np.int32
        and 0 <= lexicon.symbol.min() <= lexicon.symbol.max() < trie.symbols
        and np.isfinite(lexicon.log_share).all()
    )
