"""How each kind of model draws its next word. `</s>` ends the sentence; `<unk>` is never drawn."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from rescore.arrays import Floats, Ints
from rescore.lm.interface import Forest, LanguageModel
from rescore.lm.mixture import Mixture
from rescore.lm.pieces import WORD_END
from rescore.lm.sampling.choice import Chooser
from rescore.lm.table import END, UNKNOWN, WordTable
from rescore.text.words import SENTENCE_END

LONGEST_WORD = 60  # in pieces or tokens; the likeliest piece may repeat for ever
_BLOCK_ENDS = (1000, 5000, 20_000)
_ROUNDING = 1e-5  # in a sum of probabilities


class WordSampler(Protocol):
    @property
    def model(self) -> LanguageModel[Any]: ...

    def draw(self, state: Any, chooser: Chooser, *, may_end: bool) -> str:
        """The word after one of `model`'s states."""


def after(model: LanguageModel[Any], state: Any, words: Sequence[int], table: WordTable) -> Any:
    """The state once those entries of `table` have been said."""
    if not words:
        return state
    chain = Forest(np.arange(len(words)) - 1, np.array(words), table)
    return model.score(state, chain, np.array([len(words) - 1])).states


class VocabularySampler:
    """Models that list their words. The common ones are scored first, and mostly suffice."""

    def __init__(self, model: Mixture, vocabularies: Sequence[list[str]]) -> None:
        self.model, self._table = model, WordTable(any_case=True)
        for member, words in zip(model.models, vocabularies, strict=True):
            # One that the member already reads in another's letter case would count twice.
            forms = map(self._table.forms, self._table.spellings[2:])
            reached = {next(filter(member.knows, each), None) for each in forms}
            self._table.add(word for word in words if word not in reached)
        entries, stranger = np.arange(2, len(self._table.spellings)), [UNKNOWN]
        unigram = self._logp(after(model, model.start(), stranger, self._table), entries)
        self._words = np.append(END, entries[np.argsort(-unigram, kind="stable")])

    def draw(self, state: Any, chooser: Chooser, *, may_end: bool) -> str:
        chosen = chooser.choose_lazily(self._blocks(state, may_end))
        return self._table.spellings[int(self._words[chosen])]

    def _blocks(self, state: Any, may_end: bool) -> Iterator[tuple[Floats, float]]:
        rest = 1.0
        for words in filter(len, np.split(self._words, _BLOCK_ENDS)):
            logp = self._logp(state, words)
            rest -= np.exp(logp).sum()
            if words[0] == END and not may_end:
                logp[0] = -np.inf
            yield logp, np.log(max(rest, 0) + _ROUNDING)

    def _logp(self, state: Any, words: Ints) -> Floats:
        scores = self.model.score(state, _side_by_side(words, self._table))
        return self.model.mix(scores.logp, scores.known)


class PieceSampler:
    """A model of subwords or characters spells the word out."""

    def __init__(self, model: Any, pieces: list[str]) -> None:
        self.model, self._table = model, WordTable()
        self._table.add(pieces)
        entries = np.append(END, np.arange(2, len(self._table.spellings)))
        self._candidates = _side_by_side(entries, self._table)

    def draw(self, state: Any, chooser: Chooser, *, may_end: bool) -> str:
        word = ""
        for _ in range(LONGEST_WORD):
            logp = self.model.inner.score(state, self._candidates).logp[:, 0]
            if word or not may_end:
                logp[0] = -np.inf
            piece = int(self._candidates.word[chooser.choose(logp)])
            word += self._table.spellings[piece]
            if piece == END or (word.endswith(WORD_END) and word != WORD_END):
                break
            state = after(self.model.inner, state, [piece], self._table)
        return word.removesuffix(WORD_END) or SENTENCE_END


def _side_by_side(words: Ints, table: WordTable) -> Forest:
    return Forest(np.full(len(words), ~0), words, table)
