"""Favouring the user's names and phrases in a lattice, by the trie that also steers searches."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from pathlib import Path

import numpy as np
import regex

from rescore.config import Config
from rescore.decode.phrases import WORD_START, PhraseTrie, boost_scale, phrase_bonuses
from rescore.lattice.lattice import Column, Lattice
from rescore.lattice.nbest import path_sums
from rescore.lattice.paths import best_paths
from rescore.lm.interface import (
    END,
    NO_NODES,
    UNKNOWN,
    Forest,
    LanguageModel,
    RowStates,
    Scores,
    WordTable,
)
from rescore.lm.normalizer import Normalizer
from rescore.metrics.wer import listed_words
from rescore.pipeline.compose import TOO_LARGE, compose
from rescore.pipeline.correction.protected import changes_protected, number_words
from rescore.pipeline.jobs import Faults, Job, Labelled
from rescore.text.comparison import Comparison
from rescore.text.frequency import ENGLISH
from rescore.text.names import Names
from rescore.text.normalize import is_non_speech, plain_words, spoken_words
from rescore.text.phrases import LONGEST_PHRASE
from rescore.utils.arrays import Ints
from rescore.utils.errors import InputError, quote

# A Roman numeral, or a letter that is not one of several, as those of "F B I" are. An opening
# "A" or "I" is a word.
_LETTER_CODE = regex.compile(
    r"(?!^[AI] )(?<!\S|\b\w )(?:[A-Zb-hj-z]|[IVX]{2,4}|i{2,3}|iv)(?!\S| \w\b)"
)
_UNLISTED = "\ua66e"  # a letter that stands for an unknown word, and for the end of a sentence


class Booster:
    """A boost list. `weight` is for the phrases that have none of their own."""

    def __init__(
        self,
        listed: Mapping[str, float | None],
        weight: float,
        normalizer: Normalizer,
        path: Path | None = None,
    ) -> None:
        self.listed, self.names = listed, Names(listed)
        self._words: dict[Comparison, set[str]] = {}
        self.switched_off = {x for x, own in listed.items() if not (weight if own is None else own)}
        self._own_weights = {x: own for text, own in listed.items() for x in _without_numbers(text)}
        self._forms = {text: _forms(text, normalizer, path) for text in self._own_weights}
        if not any(self._forms.values()) and self._forms.keys() >= listed.keys():
            raise InputError("the file has no words", path)
        self._units = phrase_bonuses(dict.fromkeys(self._own_weights, 1.0))
        weights = {text: weight if own is None else own for text, own in self._own_weights.items()}
        self.bonuses = self._by_form(weights)  # for each way to write or say a phrase
        self.trie = PhraseTrie.of(self.bonuses)
        self.model = PhraseModel(self.trie)
        self.largest_bonus = max(self.bonuses.values(), default=0.0)

    def earned(self, tokens: Sequence[str]) -> float:
        """What the phrases among some tokens earn."""
        return float(self.trie.earned([" ".join(x for x in tokens if not is_non_speech(x))])[0])

    def words(self, comparison: Comparison) -> set[str]:
        """The words of the phrases, as they are spelled when errors are counted."""
        if comparison not in self._words:
            phrases = (text for text in self.listed if text not in self.switched_off)
            self._words[comparison] = listed_words(phrases, comparison)
        return self._words[comparison]

    def earned_apart(self, labels: Ints, table: WordTable) -> list[float]:
        """What a path earns by phrases with their own weights, and by each unit of `weight`."""
        text = " ".join(table.spellings[x] if x > UNKNOWN else _UNLISTED for x in labels.tolist())
        return [float(trie.earned([text])[0]) for trie in self._tries_apart]

    @cached_property
    def _tries_apart(self) -> list[PhraseTrie]:
        fixed = {text: own for text, own in self._own_weights.items() if own}
        units = {text: float(own is None) for text, own in self._own_weights.items()}
        return [PhraseTrie.of(self._by_form(weights)) for weights in (fixed, units)]

    def _by_form(self, weights: dict[str, float]) -> dict[str, float]:
        bonuses = ((text, weight * self._units[text]) for text, weight in weights.items())
        rising = sorted(bonuses, key=lambda pair: pair[1])
        return {form: bonus for text, bonus in rising for form in self._forms[text]}


def _without_numbers(text: str) -> list[str]:
    """The stretches of a phrase that earn a bonus.

    A list must not choose between 500 mg and 850 mcg. So a number or a code earns nothing, nor does
    the word after it, which may be its unit. Nor does the letter of "Vitamin D" or "Type II".
    """
    if " " in text and len(stretches := _LETTER_CODE.split(text)) > 1:
        return [
            x for stretch in stretches if stretch.strip() for x in _without_numbers(stretch.strip())
        ]
    numbers = number_words(ENGLISH)
    if text.replace(" ", "").isalpha() and numbers.isdisjoint(text.lower().split()):
        return [text]
    tokens = regex.split(r"[\s\p{Pd}/]+", text)
    is_number = [x.lower() in numbers or any(map(str.isdigit, x)) for x in tokens]
    if not any(is_number):
        return [text]
    earns = [
        not (one or before) for one, before in zip(is_number, [False, *is_number], strict=False)
    ]
    runs = itertools.groupby(zip(earns, tokens, strict=True), itemgetter(0))
    return [" ".join(token for _, token in run) for is_kept, run in runs if is_kept]


def _forms(text: str, normalizer: Normalizer, path: Path | None) -> list[str]:
    """The phrase as the models may see it: "AT&T" is also "AT and T"."""
    if text and spoken_words(text) == text.split():
        return [text]
    forms = []
    for tokens in (text.split(), plain_words(text)):
        labels = list(itertools.chain.from_iterable(normalizer.spell(tokens)))
        if len(labels) > LONGEST_PHRASE:
            raise InputError(f"{quote(text)} has over {LONGEST_PHRASE} words", path)
        if labels and END not in labels and UNKNOWN not in labels:
            forms.append(" ".join(normalizer.table.spellings[label] for label in labels))
    return [*forms, text] if forms else []


class PhraseModel:
    """A trie as a model of words, whose score is the bonus of the phrases that a word ends."""

    vocabulary_sizes = (0,)
    rules_version = 0
    spans_sentences = False

    def __init__(self, trie: PhraseTrie) -> None:
        self._trie = trie

    def knows(self, word: str) -> bool:
        """False: a listed word is not thereby in the vocabulary."""
        return False

    def start(self) -> RowStates:
        """The trie's state before a sentence."""
        return RowStates(np.array([[WORD_START]]))

    def score(self, starts: RowStates, forest: Forest, keep: Ints = NO_NODES) -> Scores[RowStates]:
        """Each node's bonus, as `[nodes, 1]`, and the trie's states at the nodes in `keep`."""
        labels, word = np.unique(forest.word, return_inverse=True)
        texts = [forest.table.spellings[x] if x > UNKNOWN else _UNLISTED for x in labels.tolist()]
        states = starts.after_room_for(len(forest))
        bonus = self._trie.walk(texts, word, forest.parent, states.reshape(-1))[:, None]
        return Scores(bonus, np.ones(bonus.shape, bool), RowStates(states[keep]))


def scaled_boost(lattice: Lattice, config: Config) -> float:
    """What the list's bonuses are multiplied by in this lattice."""
    return boost_scale(lattice.weights.lm_scale, config.lm_scale or 0.0)


def with_boost(
    booster: Booster, batch: list[Job[Labelled]], config: Config, table: WordTable, faults: Faults
) -> Iterator[Job[Labelled]]:
    """The lattices, with the list's bonuses in their column."""
    for job in with_bonuses(booster.model, Column.BOOST, batch, table, faults):
        lattice = job.work.lattice
        scaled = {Column.BOOST: scaled_boost(lattice, config) * lattice.column(Column.BOOST)}
        lattice = replace(lattice, columns={**lattice.columns, **scaled})
        if lattice.is_tree:
            lattice = _without_unsafe_gains(lattice, booster.names)
        yield job.holding(Labelled(lattice, job.work.labels))


def _without_unsafe_gains(nbest: Lattice, names: Names) -> Lattice:
    """A hypothesis that changes a dose or a negation earns no more than the first pass's best.

    Otherwise a well-spelled name would carry "15 mg" past a misspelt one with "50 mg".
    """
    bonuses = path_sums(nbest, nbest.column(Column.BOOST))
    if not np.ptp(bonuses):
        return nbest
    first = path_sums(nbest, replace(nbest, columns={}).scores()).argmax()
    paths = sorted(best_paths(nbest), key=lambda path: path[-1])
    tokens, taken_back = nbest.spell(paths[first]), np.zeros(len(nbest))
    for path, gain in zip(paths, bonuses - bonuses[first], strict=True):
        if gain > 0 and changes_protected(tokens, nbest.spell(path), names.words):
            taken_back[path[-1]] = -gain
    return nbest.with_column(Column.BOOST, taken_back)


def with_bonuses(
    model: LanguageModel[RowStates],
    column: Column,
    batch: list[Job[Labelled]],
    table: WordTable,
    faults: Faults,
) -> Iterator[Job[Labelled]]:
    """The lattices, split as far as `model` needs, with its bonuses in `column`."""
    composed = compose(model, table, [job.work for job in batch])
    for job, scored in zip(batch, composed, strict=True):
        if not scored:
            faults.append(job.failing(TOO_LARGE))
            continue
        lattice = scored.lattice.with_column(column, scored.logp[:, 0])
        yield job.holding(Labelled(lattice, scored.labels))
