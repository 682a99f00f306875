"""The words of language models as a search reads them: spellings, hashes and unigram scores.

The bundled models list over 400,000 words between them, so no string is made for each.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from rescore.decode.scorer import Spellings, hashed, spell
from rescore.lm import interface
from rescore.lm.interface import Forest, LanguageModel
from rescore.lm.loading import listed_words
from rescore.lm.ngram.probing import ProbingModel
from rescore.lm.pieces import RESERVED
from rescore.utils.arrays import Bools, Floats, Ints
from rescore.utils.compiled import in_place
from rescore.utils.errors import InputError
from rescore.utils.numbering import Numbering

_Kept = TypeVar("_Kept")


@dataclass(frozen=True)
class Lexicon:
    """Words, and a hash of each that is the same in any letter case. They may repeat."""

    spellings: Spellings
    rows: Ints  # of the words, among those
    keys: Ints

    @classmethod
    def of(cls, words: Iterable[str]) -> "Lexicon":
        """From any words. A lexicon is given back as it is."""
        return words if isinstance(words, Lexicon) else cls.of_spellings(Spellings.of_words(words))

    @classmethod
    def of_spellings(cls, spellings: Spellings) -> "Lexicon":
        """From all of them."""
        keys = np.empty(len(spellings.first) - 1, np.int64)
        _hash_words(spellings, keys, spellings.room())
        return cls(spellings, np.arange(len(keys)), keys)

    @classmethod
    def joined(cls, parts: Sequence["Lexicon"]) -> "Lexicon":
        """The words of each part in turn."""
        firsts = np.cumsum([0, *(len(part.spellings.first) - 1 for part in parts)])
        rows = np.concatenate([x.rows + first for x, first in zip(parts, firsts, strict=False)])
        keys = np.concatenate([part.keys for part in parts])
        return cls(Spellings.joined([part.spellings for part in parts]), rows, keys)

    def __iter__(self) -> Iterator[str]:
        text, first = self.spellings.text.tobytes(), self.spellings.first
        spans = zip(first[self.rows].tolist(), first[self.rows + 1].tolist(), strict=True)
        return (text[start:end].decode(errors="replace") for start, end in spans)

    def __len__(self) -> int:
        return len(self.keys)


def _kept_with_model(function: Callable[[Any], _Kept]) -> Callable[[Any], _Kept]:
    """`tune` and `learn` mix one model in many ways, so what is found of it lasts as it does."""
    kept = WeakKeyDictionary[Any, _Kept]()

    def found(model: Any) -> _Kept:
        if model not in kept:
            kept[model] = function(model)
        return kept[model]

    return found


@_kept_with_model
def lexicon_of(model: LanguageModel[Any]) -> Lexicon:
    """A stored model's words. Their `rows` are its ids, if it has a `WordList`."""
    if not (listed := getattr(getattr(model, "vocabulary", model), "word_list", None)):
        return Lexicon.of(listed_words(model, Path()))
    lines = Lexicon.of_spellings(Spellings.of_lines(listed.text))
    rows = np.flatnonzero(~np.isin(lines.keys, Lexicon.of(["", *RESERVED]).keys))
    if not len(rows):
        raise InputError("this model knows no words")
    return Lexicon(lines.spellings, rows, lines.keys[rows])


class Unigrams(NamedTuple):
    """One model's words, likeliest first, and then `<unk>` and `</s>`, which have no keys."""

    keys: Ints
    logp: Floats
    known: Bools
    ids: Ints  # in an n-gram model's tables

    def rows(self, numbering: Numbering, words: Ints) -> Ints:
        """The row of `<unk>`, of each of the numbered `words`, and of `</s>`."""
        numbers, unknown = numbering.add(self.keys)[0], len(self.keys)
        rows = np.full(max(numbers.max(), words.max()) + 1, unknown)
        np.minimum.at(rows, numbers, np.arange(unknown))
        return np.concatenate([[unknown], rows[words], [unknown + 1]])


@_kept_with_model
def unigrams_of(model: LanguageModel[Any]) -> Unigrams:
    """Each word's score without context."""
    lexicon, marks = lexicon_of(model), [interface.UNKNOWN, interface.END]
    if isinstance(model, ProbingModel):
        ids = np.append(lexicon.rows, model.ids(interface.WordTable())[marks])
        logp, known = model.after_unknown()[ids], ids > 0
    else:
        table = interface.WordTable(lexicon, any_case=True)
        ids = np.append(np.arange(len(marks), len(table.spellings)), marks)
        # After an unknown word, a model has no context to go by.
        forest = Forest(np.append(~0, 0 * ids), np.append(interface.UNKNOWN, ids), table)
        scores = model.score(model.start(), forest)
        logp, known = scores.logp[1:, 0], scores.known[1:, 0]
    order = np.argsort(-logp[: len(lexicon)])
    rows = np.append(order, len(lexicon) + np.arange(len(marks)))
    return Unigrams(lexicon.keys[order], logp[rows], known[rows], ids[rows])


@in_place
def _hash_words(words: Spellings, keys: Ints, symbols: Ints) -> None:
    for word in range(len(keys)):
        key = 1
        for place in range(spell(words, word, 0, symbols)[0]):
            key = hashed(key, symbols[place])
        keys[word] = key
