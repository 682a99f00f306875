"""Spans of a hypothesis that sound like a listed name or phrase."""

import math
from collections.abc import Iterator, Mapping
from operator import mul
from typing import Any, NamedTuple

from rescore.correction.rules import Correction, Rule, Words
from rescore.correction.sounds import Lexicon, letters_of, likeness
from rescore.correction.transcript import Transcript, plain
from rescore.lattice.weights import Column
from rescore.lm.interface import LanguageModel
from rescore.text.normalize import case_forms

_MORE_WORDS = 3  # that a span may have than its phrase
_FEWEST_LETTERS, _LEAST_LIKENESS = 5, 0.7


class Constants(NamedTuple):
    """Of an arc's weight, in natural logs of the LM. `benchmarks/near_misses.py` chooses them."""

    base: float = 8.0
    unlike: float = 60.0  # times what the likeness lacks of 1
    length: float = 4.0  # times the log of the phrase's letters, against ten
    known: float = 6.0  # if the models know every word of the span


class NearMisses:
    """`bonuses` has what the boost gives each phrase."""

    def __init__(self, bonuses: Mapping[str, float], model: LanguageModel[Any]) -> None:
        self._bonuses, self._model = bonuses, model
        self._listed = {plain(text.split()): text for text, bonus in bonuses.items() if bonus}
        self._phrases = [x for x in self._listed if len(letters_of(x)) >= _FEWEST_LETTERS]
        self._lexicon = Lexicon(self._phrases)
        self._longest = max(map(len, self._listed), default=0) + _MORE_WORDS

    def corrections(self, transcript: Transcript) -> Iterator[Correction]:
        """A listed phrase that is already there is left alone."""
        words, spans = transcript.words, list(transcript.spans(self._longest))
        taken = {at for a, b in spans if words[a:b] in self._listed for at in range(a, b)}
        matches = []
        for span, at, alike in self._lexicon.like([words[a:b] for a, b in spans], _LEAST_LIKENESS):
            (start, end), phrase = spans[span], self._phrases[at]
            if _may_be(words[start:end], phrase) and not taken.issuperset(range(start, end)):
                matches.append((alike, start, end, phrase))
        # Of the spans that overlap, only the one most like a phrase is taken for it.
        covered = set[tuple[Words, int]]()
        for _, start, end, phrase in sorted(matches, reverse=True):
            if covered.isdisjoint(places := {(phrase, at) for at in range(start, end)}):
                covered |= places
                text, heard = self._listed[phrase], words[start:end]
                weight = round(sum(map(mul, Constants(), self.features(heard, phrase))), 2)
                rule = Rule(heard, tuple(text.split()), weight=weight)
                if found := transcript.corrected(start, end, rule.meant, (rule,)):
                    yield found._replace(boost=self._bonuses[text], column=Column.NEAR_MISS)

    def features(self, heard: Words, phrase: Words) -> tuple[float, ...]:
        """What `Constants` weigh."""
        are_known = all(any(map(self._model.knows, case_forms(word))) for word in heard)
        return 1, likeness(heard, phrase) - 1, math.log(len(letters_of(phrase)) / 10), -are_known


def _may_be(heard: Words, phrase: Words) -> bool:
    """A span that holds the phrase, even with an ending such as 's, is no miss."""
    holds = letters_of(phrase) in letters_of(heard) and letters_of(phrase) != letters_of(heard)
    is_possessive = heard[-1] in (f"{phrase[-1]}'s", f"{phrase[-1]}'")
    return not (holds or is_possessive) and len(heard) <= len(phrase) + _MORE_WORDS
