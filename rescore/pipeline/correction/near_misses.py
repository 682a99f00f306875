"""Spans of a hypothesis that sound like a listed name or phrase.

A span is replaced only where the recogniser showed doubt: it wrote something that is no word, gave
a low confidence, or offered the words only as an alternative.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from operator import mul
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from rescore.lattice.lattice import Column
from rescore.pipeline.correction.matching import (
    Lexicon,
    are_homophones,
    have_the_same_outline,
    likeness,
)
from rescore.pipeline.correction.protected import (
    changes_an_affix,
    looks_like_a_drug,
    protected_words,
)
from rescore.pipeline.correction.rules import Correction, Rule, Words
from rescore.text.frequency import ENGLISH, has_rare_words, is_word, language_of, zipf
from rescore.text.names import (
    Key,
    Names,
    between,
    is_in_capitals,
    key_of,
    parts_of,
    runs_on,
    with_parts,
)
from rescore.text.normalize import lower_case
from rescore.text.phrases import LONGEST_PHRASE

LOW_CONFIDENCE = 0.6
_LEAST_SURE = 0.3  # a real word costs this much of `Constants.real`, even at a confidence of 0
_MORE_WORDS = 2  # that a span may have than its phrase
_FEWEST_LETTERS, _LEAST_LIKENESS = 5, 0.6
_LIKENESS_OF_ONE_WORD, _LIKENESS_OF_REAL_WORDS, _LIKENESS_OF_ONE_NAME = 0.5, 0.75, 0.8
_LIKENESS_OF_A_SPELLING = 0.9  # for words that may be real, though no table has them
_FUNCTION_WORD = 6.5  # on the Zipf scale. "the rapist" is no compound
_LONG_LIST = 1000  # phrases. Past this, each is that much less likely to be spoken
_MOST_OFFERS, _LEAST_WEIGHT, _LEFT_TO_THE_LM = 3, -20.0, -1.0
_ENDINGS_OF_AN_S = {"'s": 0.0, "s": 1.0}  # with their costs


class Constants(NamedTuple):
    """The coefficients of a near miss's weight, in natural logs of the LM.

    `benchmarks/near_misses.py` chooses them.
    """

    base: float = 21.0
    unlike: float = 60.0  # times what the likeness lacks of 1
    length: float = 4.0  # times the log of the phrase's letters, against ten
    common: float = 4.0  # times the Zipf frequency of the phrase, which the LM already favours
    merged: float = 2.0  # for each real word that becomes part of another
    real: float = 10.0  # if real words are replaced; less, the lower their confidence


class NearMiss(NamedTuple):
    """A correction, the features that `Constants` weigh, and the limit of its weight."""

    correction: Correction
    features: tuple[float, ...]
    most_weight: float


class _Hypothesis:
    """The words of a hypothesis, and which of them are in doubt. Sets hold indices of `parts`."""

    def __init__(self, tokens: Words, names: Names, language: str) -> None:
        self.tokens, self.parts, self.key = tokens, parts_of(tokens), key_of(tokens)
        self.language, self.is_in_capitals = language, is_in_capitals(self.parts)
        self.listed = {at for span in names.find(self.key) for at in range(*span)}
        others = {at: x for at, x in enumerate(self.key) if x.isalpha() and x not in names.words}
        self.misspelt = {at for at, word in others.items() if not is_word(word, language)}
        self.doubted: dict[int, float] = {}  # how sure the recogniser was of a real word, up to 1

    def doubt_by(self, confidences: Sequence[float | None]) -> None:
        """Takes the recogniser's confidence in each token."""
        for at, part in enumerate(self.parts if confidences else ()):
            confidence = confidences[part.token]
            if confidence is not None and 0 <= confidence < LOW_CONFIDENCE:
                self.doubted[at] = _LEAST_SURE + (1 - _LEAST_SURE) * confidence / LOW_CONFIDENCE

    def doubt_beside(self, best: "_Hypothesis") -> None:
        """A misspelling that the recogniser passed over counts no more than any alternative."""
        chosen = set(best.key)
        self.doubted = {at: 1.0 for at, word in enumerate(self.key) if word not in chosen}
        self.misspelt -= self.doubted.keys()

    @cached_property
    def is_covered(self) -> bool:
        """Whether the tables know this language well enough to tell a misspelling from a word."""
        return 2 * len(self.misspelt) <= len(self.key) + 2 and has_rare_words(self.language)

    def protected(self, start: int = 0, end: int | None = None) -> list[str]:
        parts = self.parts[start:end]
        return protected_words(parts, self.language, has_case=not self.is_in_capitals)


@dataclass
class _Match:
    """The parts of a hypothesis from `start` to `end`, and a listed `text` that they sound like."""

    hypothesis: _Hypothesis
    start: int
    end: int
    text: str
    key: Key
    names: Names

    def __post_init__(self) -> None:
        self.parts = self.hypothesis.parts[self.start : self.end]
        self.old = self.hypothesis.key[self.start : self.end]
        self.is_aligned = len(self.old) == len(self.key)
        self.is_respaced = not self.is_aligned and "".join(self.old) == "".join(self.key)
        # A misspelling's last s may be a possessive or a plural.
        self.has_s = (
            self.hypothesis.language == ENGLISH
            and self.end - 1 in self.hypothesis.misspelt
            and self.old[-1].endswith("s")
            and not self.old[-1].endswith("ss")
            and not self.key[-1].endswith(("s", "z", "x", "ce", "se", "ze"))
        )
        self.new = (*self.key[:-1], self.key[-1] + "s" * self.has_s)

    @property
    def is_a_split_name(self) -> bool:
        """Whether the recogniser took the same letters for a name, as in "Open AI"."""
        are_capitalised = all(x.key.isalpha() and x.text[0].isupper() for x in self.parts)
        return self.is_respaced and are_capitalised and not self.hypothesis.is_in_capitals

    @cached_property
    def real_words(self) -> list[int]:
        """The indices of the real words that would be replaced, not just spelled another way."""
        # "film makers" may be a listed "filmmakers". "sales force" is no name without capitals.
        is_a_compound = self.is_respaced and self.text.islower()
        if self.is_a_split_name or (is_a_compound and max(map(zipf, self.old)) < _FUNCTION_WORD):
            return []
        words, misspelt = self.hypothesis.key, self.hypothesis.misspelt
        span = range(self.start, self.end)
        has_misspelling = not misspelt.isdisjoint(span)
        if self.is_aligned:
            return [
                at
                for at, new in zip(span, self.new, strict=True)
                if words[at] != new and at not in misspelt
                if not (has_misspelling and are_homophones(words[at], new))
            ]
        real = [at for at in span if at not in misspelt and words[at] not in self.key]
        # Words beside a misspelling may be its other syllables, as in "cube are netties".
        return [at for at in real if not has_misspelling or self._is_like_a_word(words[at])]

    def _is_like_a_word(self, word: str) -> bool:
        return any(Levenshtein.normalized_similarity(word, x) >= _LEAST_LIKENESS for x in self.key)

    @cached_property
    def changes(self) -> list[tuple[str, str]]:
        """The old and new letters of each word that changes, or else of the whole span."""
        if not self.is_aligned:
            return [("".join(self.old), "".join(self.new))]
        return [(old, new) for old, new in zip(self.old, self.new, strict=True) if old != new]

    def is_allowed(self) -> bool:
        """Whether the recogniser doubted all that would be replaced, and nothing else is lost."""
        hypothesis, language = self.hypothesis, self.hypothesis.language
        if not self.changes or any(at not in hypothesis.doubted for at in self.real_words):
            return False
        if self.key not in self.names.texts and (self.real_words or not self.is_aligned):
            return False  # one word of a longer phrase only mends a spelling
        if self.is_a_split_name:
            return True
        if not self.is_aligned and self._gains_or_loses_a_word():
            return False
        listed, has_case = parts_of(self.text.split()), self.names.shows_case(self.text)
        protected = {
            *hypothesis.protected(self.start, self.end),
            *protected_words(listed, language, has_case=has_case),
        }
        if [x for x in self.old if x in protected] != [x for x in self.key if x in protected]:
            return False
        return not any(
            likeness(old, new) < self._least_likeness(old, new)
            or changes_an_affix(old, new, language)
            for old, new in self.changes
        )

    def _gains_or_loses_a_word(self) -> bool:
        """Whether the span and the phrase are as alike without one of the words of either."""
        alike = likeness(self.old, self.new)
        return any(
            likeness(ours[:at] + ours[at + 1 :], theirs) >= alike
            for ours, theirs in ((self.old, self.new), (self.new, self.old))
            for at in range(len(ours))
        )

    def _least_likeness(self, old: str, new: str) -> float:
        if not self.hypothesis.is_covered or (looks_like_a_drug(old) and looks_like_a_drug(new)):
            return _LIKENESS_OF_A_SPELLING
        return _LIKENESS_OF_REAL_WORDS if self.real_words else _LIKENESS_OF_ONE_WORD

    @cached_property
    def features(self) -> tuple[float, ...]:
        """What `Constants` weigh."""
        hypothesis, span = self.hypothesis, range(self.start, self.end)
        sure = max((hypothesis.doubted[at] for at in self.real_words), default=0.0)
        common = min(zipf(word, hypothesis.language) for word in self.key) * (sure or 1)
        merged = len({*span} - hypothesis.misspelt) if len(self.old) > len(self.key) else 0
        length = math.log(len("".join(self.key)) / 10)
        return 1, likeness(self.old, self.new) - 1, length, -common, -merged, -sure

    @property
    def most_weight(self) -> float:
        """Where the words may well be right as they are, only the LM can choose the phrase."""
        is_a_compound = self.is_respaced and not self.is_a_split_name
        if is_a_compound and self.hypothesis.misspelt.isdisjoint(range(self.start, self.end)):
            return math.inf if self.real_words else _LEFT_TO_THE_LM
        # No table has every rare name, so one that sounds different may be another's.
        may_be_another = (
            self.is_aligned
            and len(self.changes) == 1
            and (likeness(*self.changes[0]) < _LIKENESS_OF_ONE_NAME)
        )
        return 2 * _LEFT_TO_THE_LM if may_be_another or self._renames() else math.inf

    def _renames(self) -> bool:
        """Whether a capitalised name that the recogniser did not doubt would sound different."""
        if not self.is_aligned or self.hypothesis.is_in_capitals:
            return False
        return any(
            part.text[0].isupper()
            and at not in self.hypothesis.doubted
            and not have_the_same_outline(part.key, new)
            for at, (part, new) in enumerate(zip(self.parts, self.new, strict=True), self.start)
        )

    def written(self, ending: str) -> Words | None:
        """The span's tokens with the phrase in them. None if an ending or a mark would be lost."""
        tokens, old, listed = self.hypothesis.tokens, self.parts, self.text.split()
        first, last, new = old[0].token, old[-1].token + 1, parts_of(listed)
        ending = ending.upper() if self.hypothesis.is_in_capitals else ending
        if ending and old[-1].ending:
            return None
        if self.is_aligned:
            texts = {x: self._cased(y.text, x.text) for x, y in zip(old, new, strict=True)}
            texts[old[-1]] += ending
            return tuple(with_parts(tokens, texts)[first:last])
        if any(between(tokens, *pair).strip("-'’") for pair in pairwise(old)):
            return None
        name = self._cased(self.text.removesuffix(new[-1].ending), old[0].text)
        text = tokens[first][: old[0].start] + name + ending + tokens[last - 1][old[-1].end :]
        tags = (token for token in tokens[first:last] if not key_of([token]))
        return (*text.split(), *tags)

    def _cased(self, text: str, replaced: str) -> str:
        if self.hypothesis.is_in_capitals:
            return text.upper()
        text = text if self.names.shows_case(self.text) else lower_case(text)
        return text.capitalize() if text.islower() and replaced[0].isupper() else text


class NearMisses:
    """Finds the near misses of a list's phrases, but for those `left_out`.

    `bonus_of` gives what some tokens earn from the boost, which a near miss must not earn too.
    """

    def __init__(
        self,
        names: Names,
        bonus_of: Callable[[Sequence[str]], float],
        left_out: Container[str] = (),
    ) -> None:
        self._names, self._bonus_of = names, bonus_of
        wanted = {key: text for key, text in names.texts.items() if text not in left_out}
        # A word of a longer name may be spoken alone, or beside another first name or number.
        self._texts = {
            (part.key,): part.text
            for key, text in wanted.items()
            if len(key) > 1
            for part in parts_of(text.split())
        } | wanted
        self._keys = [key for key in self._texts if len("".join(key)) >= _FEWEST_LETTERS]
        self._by_letters = {"".join(key): key for key in self._keys}
        self._lexicon = Lexicon(self._keys)
        self._longest = max(map(len, self._keys), default=0) + _MORE_WORDS
        self._most_letters = 1.5 * max(map(len, self._by_letters), default=0)
        self.crowding = math.log(max(len(names.texts) / _LONG_LIST, 1))

    def find(
        self, hypotheses: Sequence[Words], confidences: Sequence[float | None] = ()
    ) -> list[list[NearMiss]]:
        """The near misses in each of the `hypotheses`, of which the first is the recogniser's best.

        `confidences` has one value for each token of that first hypothesis, or is empty.
        """
        language = language_of(key_of(hypotheses[0]))
        best, *others = every = [_Hypothesis(x, self._names, language) for x in hypotheses]
        best.doubt_by(confidences)
        for other in others:
            other.doubt_beside(best)
        spans = [list(self._spans(each)) for each in every]
        alike = self._alike({letters for some in spans for *_, letters in some})
        found = [
            [miss for a, b, letters in some for miss in self._offers(each, a, b, alike[letters])]
            for each, some in zip(every, spans, strict=True)
        ]
        for other, misses in zip(others, found[1:], strict=True):
            if misses and other.protected() != best.protected():
                misses.clear()  # its weight would bring the other number in with it
        return list(map(_distinct, found))

    def _spans(self, hypothesis: _Hypothesis) -> Iterator[tuple[int, int, str]]:
        """The start, end and letters of each run of parts that is worth looking up."""
        key, doubtful = hypothesis.key, hypothesis.doubted
        for start in range(len(key)):
            letters, has_misspelt, has_doubt, has_sure = "", False, False, False
            for at in range(start, min(start + self._longest, len(key))):
                if len(letters := letters + key[at]) > self._most_letters:
                    break
                has_misspelt |= at in hypothesis.misspelt
                has_doubt |= at in doubtful
                has_sure |= at not in doubtful and key[at] not in self._names.words
                is_split = at > start and letters in self._by_letters
                is_doubtful = has_misspelt or (has_doubt and not has_sure)
                if is_split or (is_doubtful and len(letters) >= _FEWEST_LETTERS - 1):
                    yield start, at + 1, letters

    def _alike(self, spans: set[str]) -> Mapping[str, list[Key]]:
        ordered, alike = sorted(spans), defaultdict[str, list[Key]](list)
        for span, phrase, _ in self._lexicon.like([(x,) for x in ordered], _LEAST_LIKENESS):
            alike[ordered[span]].append(self._keys[phrase])
        return alike

    def _offers(
        self, hypothesis: _Hypothesis, start: int, end: int, keys: list[Key]
    ) -> Iterator[NearMiss]:
        """The best few phrases for one span. A phrase that is already there is left alone."""
        is_listed = hypothesis.listed.issuperset(range(start, end))
        if not keys or is_listed or not runs_on(hypothesis.tokens, hypothesis.parts[start:end]):
            return
        keys = [key for key in keys if end - start <= len(key) + _MORE_WORDS]
        matches = (_Match(hypothesis, start, end, self._texts[x], x, self._names) for x in keys)
        allowed = [each for each in matches if each.is_allowed()]
        for match in sorted(allowed, key=self._weight, reverse=True)[:_MOST_OFFERS]:
            for ending, cost in _ENDINGS_OF_AN_S.items() if match.has_s else [("", 0.0)]:
                weight = min(self._weight(match), match.most_weight) - cost
                if weight >= _LEAST_WEIGHT and (written := match.written(ending)):
                    yield NearMiss(
                        self._correction(match, written, weight),
                        match.features,
                        match.most_weight - cost,
                    )

    def _weight(self, match: _Match) -> float:
        return float(sum(map(mul, Constants(), match.features))) - self.crowding

    def _correction(self, match: _Match, written: Words, weight: float) -> Correction:
        tokens, first, last = (
            match.hypothesis.tokens,
            match.parts[0].token,
            match.parts[-1].token + 1,
        )
        before = tokens[max(first - LONGEST_PHRASE, 0) : first]
        old, after = tokens[first:last], tokens[last : last + LONGEST_PHRASE]
        earned = self._bonus_of(before + written + after) - self._bonus_of(before + old + after)
        rule = Rule(match.old, tuple(match.text.split()), weight=round(weight, 2))
        return Correction(first, last, old, written, (rule,), max(earned, 0), Column.NEAR_MISS)


def _distinct(misses: list[NearMiss]) -> list[NearMiss]:
    """Of those that change the same tokens in the same way, the one with the highest weight."""

    def change(miss: NearMiss) -> list[tuple[int, str]]:
        start, _, old, new = miss.correction[:4]
        if len(old) != len(new):
            return [(start, " ".join(new)), (start + len(old), "")]
        return [(at, y) for at, (x, y) in enumerate(zip(old, new, strict=True), start) if x != y]

    groups = groupby(sorted(misses, key=change), change)
    return [max(group, key=lambda miss: miss.correction.weight) for _, group in groups]
