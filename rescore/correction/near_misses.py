"""Spans of a hypothesis that sound like a listed name or phrase.

A span is replaced only where the recogniser showed doubt: it wrote something that is no word, gave
a low confidence, or offered the words only as an alternative.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby, pairwise
from operator import mul
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from rescore.correction.protected import changes_an_affix, looks_like_a_drug, protected_words
from rescore.correction.rules import Correction, Rule, Words
from rescore.correction.sounds import Lexicon, are_homophones, likeness
from rescore.lattice.weights import Column
from rescore.text.frequency import ENGLISH, has_rare_words, is_word, language_of, zipf
from rescore.text.names import (
    COMMON_WORD,
    Key,
    Names,
    Part,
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
_MORE_WORDS = 2  # that a span may have than its phrase
_FEWEST_LETTERS, _LEAST_LIKENESS = 5, 0.6
_LIKENESS_OF_A_SPELLING = 0.9  # for words that may be real, though no table has them
_LIKENESS_OF_REAL_WORDS = 0.75
_SHORTEST_LIST, _USUAL_LIST = 50, 1000  # the more phrases, the less likely each is to be said
_MOST_OFFERS, _LEAST_WEIGHT = 3, -20.0  # for one span


class Constants(NamedTuple):
    """Of an arc's weight, in natural logs of the LM. `benchmarks/near_misses.py` chooses them."""

    base: float = 16.0
    unlike: float = 50.0  # times what the likeness lacks of 1
    length: float = 4.0  # times the log of the phrase's letters, against ten
    common: float = 3.0  # times the Zipf frequency of the phrase, which the LM already favours
    merged: float = 4.0  # for each real word that becomes part of another
    real: float = 10.0  # if real words are replaced; less, the lower their confidence


class NearMiss(NamedTuple):
    """A correction, and the features that `Constants` weigh."""

    correction: Correction
    features: tuple[float, ...]


class _Hypothesis:
    """The words of a hypothesis, and which of them are in doubt."""

    def __init__(self, tokens: Words, names: Names, language: str) -> None:
        self.tokens, self.parts, self.key = tokens, parts_of(tokens), key_of(tokens)
        self.language, self.is_in_capitals = language, is_in_capitals(self.parts)
        self.listed = {at for span in names.find(self.key) for at in range(*span)}
        self.misspelt = {
            at
            for at, word in enumerate(self.key)
            if word.isalpha() and word not in names.words and not is_word(word, language)
        }
        self.rare = {
            at
            for at, word in enumerate(self.key)
            if language == ENGLISH and zipf(word) < COMMON_WORD and word not in names.words
        }
        self.doubted: dict[int, float] = {}  # real words, from 0 (surely wrong) to 1

    @cached_property
    def is_covered(self) -> bool:
        """Whether the tables know this language well enough to tell a misspelling from a word."""
        return 2 * len(self.misspelt) <= len(self.key) + 2 and has_rare_words(self.language)

    def protected(self, start: int = 0, end: int | None = None) -> list[str]:
        parts = self.parts[start:end]
        return protected_words(parts, self.language, has_case=not self.is_in_capitals)

    def is_capitalised(self, at: int) -> bool:
        """Whether the recogniser took the word for a name."""
        return self.parts[at].text[:1].isupper() and not self.is_in_capitals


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
        # A word of a longer name may be said alone, or beside another first name or number.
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
        self._crowding = math.log(max(len(names.texts), _SHORTEST_LIST) / _USUAL_LIST)

    def find(
        self, hypotheses: Sequence[Words], confidences: Sequence[float | None] = ()
    ) -> list[list[NearMiss]]:
        """For each hypothesis, best first. `confidences` are of the first one's tokens."""
        language = language_of(key_of(hypotheses[0]))
        best, *others = (_Hypothesis(x, self._names, language) for x in hypotheses)
        for at, part in enumerate(best.parts if confidences else ()):
            confidence = confidences[part.token]
            if (
                confidence is not None
                and 0 <= confidence < LOW_CONFIDENCE
                and at not in best.misspelt
            ):
                best.doubted[at] = confidence / LOW_CONFIDENCE
        chosen = set(best.key)
        for other in others:
            # A misspelling that the recogniser passed over says nothing against its own choice.
            new = {at for at, word in enumerate(other.key) if word not in chosen}
            other.doubted = dict.fromkeys(new, 1.0)
            other.misspelt -= new
        spans = [[*self._spans(each)] for each in (best, *others)]
        alike = self._alike({x for each in spans for *_, x in each})
        found = [
            [miss for a, b, letters in some for miss in self._offers(each, a, b, alike[letters])]
            for each, some in zip((best, *others), spans, strict=True)
        ]
        for other, misses in zip(others, found[1:], strict=True):
            if misses and other.protected() != best.protected():
                misses.clear()  # its weight would bring the other number in with it
        return list(map(_distinct, found))

    def _spans(self, hypothesis: _Hypothesis) -> Iterator[tuple[int, int, str]]:
        """The start, end and letters of each run of parts that could be a near miss."""
        key, doubtful = (
            hypothesis.key,
            hypothesis.misspelt | hypothesis.rare | {*hypothesis.doubted},
        )
        for start in range(len(key)):
            letters, has_misspelt, has_doubt, has_sure = "", False, False, False
            for at in range(start, min(start + self._longest, len(key))):
                if len(letters := letters + key[at]) > self._most_letters:
                    break
                has_misspelt |= at in hypothesis.misspelt
                has_doubt |= at in doubtful
                has_sure |= at not in doubtful and key[at] not in self._names.words
                is_split = at > start and letters in self._by_letters
                if len(letters) >= _FEWEST_LETTERS - 1 and (
                    has_misspelt or (has_doubt and not has_sure) or is_split
                ):
                    yield start, at + 1, letters

    def _alike(self, spans: set[str]) -> Mapping[str, list[Key]]:
        ordered, alike = sorted(spans), defaultdict[str, list[Key]](list)
        for span, phrase, _ in self._lexicon.like([(x,) for x in ordered], _LEAST_LIKENESS):
            alike[ordered[span]].append(self._keys[phrase])
        return alike

    def _offers(
        self, hypothesis: _Hypothesis, start: int, end: int, keys: list[Key]
    ) -> list[NearMiss]:
        """The best few phrases for one span."""
        if not keys or hypothesis.listed.issuperset(range(start, end)):
            return []
        if not runs_on(hypothesis.tokens, hypothesis.parts[start:end]):
            return []
        said, ranked = hypothesis.key[start:end], []
        for key in keys:
            if (real := self._realness(hypothesis, start, end, key)) is None:
                continue
            letters, listed = "".join(said), "".join(key)
            has_s = hypothesis.language == ENGLISH and _ends_in_s(letters) and not _hisses(listed)
            has_s &= end - 1 in hypothesis.misspelt
            alike = likeness(letters, listed + "s" * has_s)
            merged = len({*range(start, end)} - hypothesis.misspelt) if len(said) > len(key) else 0
            common = min(zipf(word, hypothesis.language) for word in key)
            features = 1, alike - 1, math.log(len(listed) / 10), -common, -merged, -real
            weight = sum(map(mul, Constants(), features)) - self._crowding
            if weight >= _LEAST_WEIGHT and self._is_allowed(
                hypothesis, start, end, key, has_s, real
            ):
                ranked.append((weight, key, has_s, features))
        offers = []
        for weight, key, has_s, features in sorted(ranked, reverse=True)[:_MOST_OFFERS]:
            for ending in ("'s", "s") if has_s else ("",):
                rule = Rule(
                    said, tuple(self._texts[key].split()), weight=round(weight - (ending == "s"), 2)
                )
                if found := self._correction(hypothesis, start, end, rule, ending):
                    offers.append(NearMiss(found, features))
        return offers

    def _realness(self, hypothesis: _Hypothesis, start: int, end: int, key: Key) -> float | None:
        """0 if only a misspelling would change, and up to 1 for real words that are in doubt.

        None if a real word would be replaced that the recogniser was sure of.
        """
        said = hypothesis.key[start:end]
        if said == key or len(said) > len(key) + _MORE_WORDS:
            return None
        if "".join(said) == "".join(key) and key in self._names.texts:
            # "non stop" may be a listed "nonstop". But "sales force" is no name without capitals.
            are_capitalised = all(map(hypothesis.is_capitalised, range(start, end)))
            if are_capitalised or self._texts[key].islower():
                return 0.0
        is_aligned = len(said) == len(key)
        changed = [
            at
            for at, word in enumerate(said, start)
            if (word != key[at - start] if is_aligned else word not in key)
        ]
        real = [at for at in changed if at not in hypothesis.misspelt]
        if key not in self._names.texts and (real or not is_aligned):
            return None
        if is_aligned:
            real = [
                at
                for at in real
                if not are_homophones(hypothesis.key[at], key[at - start])
                or not (at in hypothesis.rare or len(real) < len(changed))
            ]
        elif len(real) < len(changed):
            # Short words beside a misspelling may be its other syllables, as in "cube are netties".
            real = [at for at in real if _stands_for_a_word(hypothesis.key[at], key)]
        if not changed or any(at not in hypothesis.doubted for at in real):
            return None
        return max((hypothesis.doubted[at] for at in real), default=0.0)

    def _is_allowed(
        self, hypothesis: _Hypothesis, start: int, end: int, key: Key, has_s: bool, real: float
    ) -> bool:
        said, language = hypothesis.key[start:end], hypothesis.language
        letters, listed = "".join(said), "".join(key) + "s" * has_s
        is_respaced = letters == listed and letters.isalpha() and len(said) != len(key)
        if is_respaced and all(map(hypothesis.is_capitalised, range(start, end))):
            return True
        alike, text = likeness(letters, listed), self._texts[key]
        theirs = protected_words(
            parts_of(text.split()), language, has_case=self._names.shows_case(text)
        )
        ours = hypothesis.protected(start, end)
        if [x for x in said if x in ours or x in theirs] != [
            x for x in key if x in ours or x in theirs
        ]:
            return False
        if len(said) == len(key):
            pairs = [
                (x, y)
                for x, y in zip(said, (*key[:-1], key[-1] + "s" * has_s), strict=True)
                if x != y
            ]
            if not pairs or any(likeness(*pair) < _LEAST_LIKENESS - 0.1 for pair in pairs):
                return False
        else:
            pairs = [(letters, listed)]
            shorter = ("".join(said[1:]), "".join(said[:-1])) if len(said) > 1 else ()
            if any(likeness(x, listed) >= alike for x in shorter):
                return False  # it would swallow a word beside the name
        for old, new in pairs:
            may_be_real = not hypothesis.is_covered or (
                looks_like_a_drug(old) and looks_like_a_drug(new)
            )
            least = (
                _LIKENESS_OF_A_SPELLING if may_be_real else _LIKENESS_OF_REAL_WORDS if real else 0
            )
            if changes_an_affix(old, new, language) or likeness(old, new) < least:
                return False
        return True

    def _correction(
        self, hypothesis: _Hypothesis, start: int, end: int, rule: Rule, ending: str
    ) -> Correction | None:
        """With the phrase in place of some parts. Endings, marks and tags stay."""
        tokens, old = hypothesis.tokens, hypothesis.parts[start:end]
        first, last = old[0].token, old[-1].token + 1
        has_case = self._names.shows_case(" ".join(rule.meant))

        def cased(word: str, like: Part) -> str:
            if hypothesis.is_in_capitals:
                return word.upper()
            word = word if has_case else lower_case(word)
            return word.capitalize() if word.islower() and like.text[:1].isupper() else word

        new = parts_of(rule.meant)
        ending = ending.upper() if hypothesis.is_in_capitals else ending
        if old[-1].ending and ending:
            return None
        if len(old) == len(new):
            texts = {x: cased(y.text, x) for x, y in zip(old, new, strict=True)}
            texts[old[-1]] += ending
            written = with_parts(tokens, texts)[first:last]
        elif any(between(tokens, *pair).strip("-'’") for pair in pairwise(old)):
            return None
        else:
            name = " ".join(with_parts(rule.meant, {x: cased(x.text, old[0]) for x in new[:1]}))
            name = name.removesuffix(new[-1].ending)
            name = (
                name.upper()
                if hypothesis.is_in_capitals
                else name
                if has_case
                else name[0] + lower_case(name[1:])
            )
            text = tokens[first][: old[0].start] + name + ending + tokens[last - 1][old[-1].end :]
            written = [*text.split(), *(x for x in tokens[first:last] if not key_of([x]))]
        before, after = (
            tokens[max(first - LONGEST_PHRASE, 0) : first],
            tokens[last:][:LONGEST_PHRASE],
        )
        old_bonus, new_bonus = (
            self._bonus_of([*before, *x, *after]) for x in (tokens[first:last], written)
        )
        earned = new_bonus - old_bonus
        return Correction(
            first,
            last,
            tokens[first:last],
            tuple(written),
            (rule,),
            max(earned, 0),
            Column.NEAR_MISS,
        )


def _stands_for_a_word(word: str, key: Key) -> bool:
    return any(Levenshtein.normalized_similarity(word, each) >= 0.6 for each in key)


def _ends_in_s(letters: str) -> bool:
    return letters.endswith("s") and not letters.endswith("ss")


def _hisses(letters: str) -> bool:
    return letters.endswith(("s", "z", "x", "ce", "se", "ze"))


def _distinct(misses: list[NearMiss]) -> list[NearMiss]:
    """Of those that change the same tokens in the same way, the one with the highest weight."""

    def change(miss: NearMiss) -> list[tuple[int, str]]:
        start, _, old, new = miss.correction[:4]
        if len(old) != len(new):
            return [(start, " ".join(new)), (start + len(old), "")]
        return [(at, y) for at, (x, y) in enumerate(zip(old, new, strict=True), start) if x != y]

    groups = groupby(sorted(misses, key=change), change)
    return [max(group, key=lambda miss: miss.correction.weight) for _, group in groups]
