"""From a recogniser's tokens to the words that the models score, and whether they know them."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import regex

from rescore.lattice.lattice import FINAL, Lattice
from rescore.lattice.paths import label_arcs
from rescore.lm.interface import END, UNKNOWN, LanguageModel, WordTable
from rescore.lm.mixture import Mixture
from rescore.text.characters import split_unspaced
from rescore.text.normalize import (
    SPOKEN_RULES,
    is_non_speech,
    is_plain_word,
    is_unknown_token,
    lower_case,
    plain_words,
    spoken_words,
)
from rescore.utils.arrays import Ints

_SYMBOL = regex.compile(r"[\p{Sc}%&+=@°#]")
# In `$5 million`, the currency is spoken after the next token.
_CURRENCY = regex.compile(r"\p{Sc}")
_AMOUNT = regex.compile(r"\p{Sc}[0-9.,]*[0-9]$")
_MULTIPLIER = regex.compile(r"(?:thousand|[mb]illion|trillion|bn)\b", regex.IGNORECASE)

# In natural logs for each letter. English costs the bundled models about 1, and Spanish or
# Italian about 2. A model of 2,000 Italian words brings Italian down to 1.
_FAMILIAR_COST, _FOREIGN_COST = 1.4, 1.7
# An unknown word costs the same at any length, so a long one must not look cheap.
_MOST_LETTERS = 8
END_LETTERS = 4  # what the end of the sentence counts as


class Normalizer:
    """Turns a recogniser's tokens into entries of `table`, spelled to suit the models.

    A token that some model knows, in any letter case, is scored whole.

    Any other loses its punctuation, which may leave no word or several. Non-speech is no word. A
    written form such as `$5` becomes the spoken words, if the models were trained so. With
    `guesses_forms`, it also does where they know those words, but not the form. With the unit
    `char`, each character of a script without spaces is a word.
    """

    def __init__(
        self, model: LanguageModel[Any], unit: str = "word", *, guesses_forms: bool = True
    ) -> None:
        self.table = WordTable(any_case=True)
        self._model, self._unit, self._guesses_forms = model, unit, guesses_forms
        self._members = model.models if isinstance(model, Mixture) else [model]
        self._is_unknown = {UNKNOWN: True}
        self._spelled: dict[tuple[str, bool], list[int]] = {}

    def spell(self, tokens: Sequence[str], *, whole: bool = False) -> list[list[int]]:
        """The table entries for each token of a sentence. With `whole`, none is taken apart."""
        entries = self._each(tokens, whole)
        for at, (token, following) in enumerate(itertools.pairwise(tokens)):
            if not whole and _MULTIPLIER.match(following) and _AMOUNT.search(token):
                pair = self._pair(token, following)
                entries[at], [entries[at + 1]] = _shared(entries[at], [pair])
        return entries

    def label(self, lattice: Lattice, *, whole: bool = False) -> tuple[Lattice, Ints]:
        """As `spell`, for every path at once. The result is that of `label_arcs`."""
        words, entries = lattice.words, lattice.word.copy()
        spellings = [[], [END], *self._each(words[FINAL + 1 :], whole)]
        for into, out in [] if whole else _nodes_after_amounts(lattice):
            amount = lattice.word[into[0]]
            if (entries[into] != amount).any():  # it follows another amount, and has its currency
                continue
            pairs = [
                self._pair(words[amount], words[x])
                if _MULTIPLIER.match(words[x])
                else spellings[amount] + spellings[x]
                for x in lattice.word[out]
            ]
            first, rests = _shared(spellings[amount], pairs)
            entries[into], entries[out] = len(spellings), len(spellings) + 1 + np.arange(len(out))
            spellings += [first, *rests]
        return label_arcs(lattice, spellings, entries)

    def _pair(self, amount: str, multiplier: str) -> list[int]:
        return self._each([f"{amount} {multiplier}"], whole=False)[0]

    def _each(self, tokens: Sequence[str], whole: bool) -> list[list[int]]:
        # Text all in capitals has no case to match: a cased model's "THE" is a rare word.
        if all(token == token.upper() or not token[0].isalpha() for token in tokens):
            tokens = [lower_case(token) for token in tokens]
        present, entries = set(tokens), []
        for token in tokens:
            # Beside "series", "series'" is another word of the lexicon, and must not tie with it.
            bare = token.strip("'")
            key = token, whole or (bare != token and bare in present)
            if key not in self._spelled:
                self._spelled[key] = self._spell(*key)
            entries.append(self._spelled[key])
        return entries

    def _spell(self, token: str, whole: bool) -> list[int]:
        if is_plain_word(token):
            return self.table.add([token])
        if is_unknown_token(token):
            return [UNKNOWN]
        if not token or is_non_speech(token):
            return []
        return self.table.add(
            word
            for part in self.split(token)
            for plain in ([part] if whole else self._words_of(part))
            for word in self.split(plain)
        )

    def is_unknown(self, label: int) -> bool:
        """Whether no model knows that entry of the table."""
        if label not in self._is_unknown:
            forms = self.table.forms(self.table.spellings[label])
            self._is_unknown[label] = not any(
                x.knows(form) for x in self._members for form in forms
            )
        return self._is_unknown[label]

    def split(self, token: str) -> list[str]:
        """The token in the unit that is scored: itself, or its characters in an unspaced script."""
        return split_unspaced(token) if self._unit == "char" else [token]

    def _words_of(self, token: str) -> list[str]:
        written = [token] if self._is_known(token) else plain_words(token)
        # Dropping a symbol would lose a word.
        is_lost = self._unknown(written) or (written != [token] and _SYMBOL.search(token))
        may_speak = self._model.rules_version >= SPOKEN_RULES or (self._guesses_forms and is_lost)
        if (
            not may_speak
            or self._unit != "word"
            or (spoken := spoken_words(token)) == plain_words(token)
        ):
            return written
        return spoken if self._unknown(spoken) <= self._unknown(written) else written

    def _unknown(self, words: list[str]) -> int:
        return sum(not self._is_known(word) for word in words)

    def _is_known(self, token: str) -> bool:
        return any(map(self._model.knows, self.table.forms(token)))


def _shared(first: list[int], wholes: list[list[int]]) -> tuple[list[int], list[list[int]]]:
    """As much of `first` as all of `wholes` begin with, and the rest of each."""
    length = len(first)
    while any(whole[:length] != first[:length] for whole in wholes):
        length -= 1
    return first[:length], [whole[length:] for whole in wholes]


def _nodes_after_amounts(lattice: Lattice) -> list[tuple[list[int], list[int]]]:
    """The arcs into and out of each node that only `$5` enters, and that `million` leaves."""
    if not _CURRENCY.search("".join(lattice.words)):
        return []
    multipliers = [at for at, word in enumerate(lattice.words) if _MULTIPLIER.match(word)]
    nodes = lattice.source[np.isin(lattice.word, multipliers)]
    into, out = defaultdict[int, list[int]](list), defaultdict[int, list[int]](list)
    for arcs, ends in (into, lattice.target), (out, lattice.source):
        for arc in np.flatnonzero(np.isin(ends, nodes)).tolist():
            arcs[ends[arc]].append(arc)
    return [
        (arcs, out[node])
        for node, arcs in sorted(into.items())
        if len(set(lattice.word[arcs])) == 1
        and _AMOUNT.search(lattice.words[lattice.word[arcs[0]]])
    ]


def familiarity(words: Iterable[str], logp: float) -> float:
    """How much of its weight a model deserves on this speech, from 0 to 1.

    `logp` is its natural-log probability of `words` and the end of the sentence. The measure is
    cross-entropy for each letter, which varies less between languages than that for each word.
    Letters are UTF-8 bytes, so a Chinese character counts as three.

    >>> familiarity("this is good".split(), -14.0), familiarity("das ist gut".split(), -40.0)
    (1.0, 0.0)
    """
    letters = sum(min(len(word.encode(errors="replace")), _MOST_LETTERS) + 1 for word in words)
    cost = -logp / (letters + END_LETTERS)
    return min(max((_FOREIGN_COST - cost) / (_FOREIGN_COST - _FAMILIAR_COST), 0.0), 1.0)
