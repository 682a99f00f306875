"""Rescoring an n-best list without tuned weights, so that it gets no worse.

An LM knows which of two similar-sounding texts is likelier. It does not know whether a word was
spoken, or which number was, and it knows nothing of speech in another language. So it may promote
a hypothesis only for what it can judge, at a scale that suits the list.

Each list is judged by itself, so one call, a batch and any shard of it give the same result.
`benchmarks/untuned.py` chooses the constants, leaving one set out at a time.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from rescore.config import Config
from rescore.lattice.lattice import FINAL, Column, Lattice, ListProfile, Weights
from rescore.lattice.nbest import as_spoken, letters_in, path_sums
from rescore.lattice.paths import best_paths
from rescore.lm.normalizer import END_LETTERS, familiarity
from rescore.pipeline.correction.arcs import corrections_of
from rescore.text.alignment import edit_distance
from rescore.utils.arrays import Bools, Floats, Ints


class Constants(NamedTuple):
    """The LM's scale, and two terms in natural logs of the LM."""

    scale: float
    word_bonus: float
    letter_cost: float  # for each letter of the best hypothesis that is changed or dropped


# A list lies between the two. A recogniser that offers many distinct hypotheses of bare words,
# with summed scores, is searching among spellings, and knows little of the language.
STRONG_RECOGNISER = Constants(scale=0.1, word_bonus=7.0, letter_cost=1.0)
WEAK_RECOGNISER = Constants(scale=0.6, word_bonus=-1.5, letter_cost=0.0)
# One that writes case and punctuation also knows where words end. A bonus would split its names.
FORMATTED_TEXT = Constants(scale=0.1, word_bonus=0.0, letter_cost=1.0)
_WEAK_SPREADS, _WEAK_DISTINCT = (0.5, 1.5), (3, 8)
# Summed scores are at least this large, or this far apart. Smaller ones were divided by a length.
_SUMMED_SCORE, _SUMMED_SPREAD, _SMALLEST_UNIT = 4.0, 2.5, 0.02
_LEAST_WEIGHT = 0.05  # the scale stays above 0, since a boost shares it
_NEAR_COPY = 1 / 3  # the share of a hypothesis's words that may differ
_BOOST_SCALE = 0.5
_WEAK_BOOST = 3.0  # times as much for a weak recogniser, whose scores say little about rare words
_JUDGED_BY_THE_LM = (Column.CORRECTION, Column.NEAR_MISS)
_TIE = 0.01  # between equal scores, the first pass's choice stays

# Spellings of the same speech differ by a few letters. More than that is a word added or lost.
_SPELLING_LETTERS, _DELETION_COST = 4, 3.0
# Recognisers that learned from subtitles leave out fillers and repetitions, so these may be put
# back: up to this share of the letters beyond the first few.
_DISFLUENT_SHARE, _SHORT_LETTERS = 0.25, 20
_FILLER = re.compile(r"(?<!\S)(?:uh|um|oh|yeah|you know|i mean) ")
_REPEAT = re.compile(r"(?<!\S)((?:\S++ ){1,3}?)\1+")
_NUMBER = re.compile(
    r"(?<!\S)(?:(?:zero|one|two|three|five|twelve|first|second|third|fifth|eighth|ninth|twelfth"
    r"|(?:four|six|seven|eight|nine|ten|eleven|hundred|thousand|[mb]illion|trillion)(?:th)?"
    r"|(?:twen|thir|four|for|fif|six|seven|eigh|nine)(?:teen|teenth|ty|tieth)|point|minus) )+"
)
_DIGITS = re.compile(r"\d+|[$£€¥₹%]")


@dataclass(frozen=True)
class ListTerms:
    """Terms that join the LM's score in a list. Arrays are `[hypotheses]`, in FINAL-arc order."""

    guards: Floats  # the cost of changing or losing letters of the best hypothesis
    letters: Floats  # more than the best has, as a share of the best's
    best: int | Ints  # the place of the first pass's best

    def total(self, lm: Floats) -> Floats:
        """The sum of the terms, given the LM's log-probabilities `lm`. Both are `[hypotheses]`.

        Each extra letter earns the LM's cost per letter of the best, so length alone wins nothing.
        """
        total: Floats = self.guards - lm[self.best] * self.letters
        return total


def list_terms(nbest: Lattice, profile: ListProfile) -> ListTerms:
    """The terms of each hypothesis, against the first pass's best."""
    return _Hypotheses(nbest).terms(_constants(profile))


def with_list_terms(nbest: Lattice, profile: ListProfile, lm: Floats) -> Lattice:
    """The list with `ListTerms` as a column, for a given scale. `lm` is `[arcs]`."""
    return _with_column(nbest, list_terms(nbest, profile).total(path_sums(nbest, lm)))


def untuned(
    nbest: Lattice, profile: ListProfile, lm: Floats, config: Config, *, is_estimate: bool = False
) -> tuple[Weights, Lattice]:
    """Weights that suit the list, and the list with the rule's column. `lm` is `[arcs]`.

    An estimate, as for pruning, comes from weaker models, and cannot tell what the others know.
    """
    hypotheses, constants, logp = _Hypotheses(nbest), _constants(profile), path_sums(nbest, lm)
    best, weight = hypotheses.best, 1 if is_estimate else hypotheses.familiarity(logp, config.unit)
    terms, scale = hypotheses.terms(constants).total(logp), _scale(profile, weight)
    if config.word_penalty is None:
        words = np.array(list(map(len, hypotheses.spoken)))
        terms += constants.word_bonus * (words - words[best])
    gain = np.maximum(logp + terms - (logp[best] + terms[best]) + _TIE, 0)
    if np.count_nonzero(gain) > 1:  # the LM favours some other than the best
        terms -= gain * ~(hypotheses.promotable() if weight else hypotheses.from_the_best())

    # A listed phrase is the user's word, and counts however little the LM does.
    factor = _BOOST_SCALE * score_unit(profile) / scale
    columns = {
        name: scores if name in _JUDGED_BY_THE_LM else factor * scores
        for name, scores in nbest.columns.items()
    }
    if Column.BOOST in columns:
        columns[Column.BOOST] *= 1 + (_WEAK_BOOST - 1) * _weakness(profile)
    nbest = replace(nbest, graph=factor * nbest.graph, columns=columns)
    return Weights(scale, config.word_penalty or 0.0), _with_column(nbest, terms)


def untuned_scale(
    nbest: Lattice, profile: ListProfile, lm: Floats, config: Config
) -> tuple[str, float]:
    """The main reason for the scale that `untuned` gives, and that scale."""
    weight = _Hypotheses(nbest).familiarity(path_sums(nbest, lm), config.unit)
    reasons = {
        "unfamiliar_text": weight < 0.5,
        "no_scores": not profile.has_scores,
        "small_scores": min(score_unit(profile), _ramp(profile.spread, *_WEAK_SPREADS)) < 0.5,
        "formatted_text": profile.is_formatted,
        "few_hypotheses": _weakness(profile) < 0.5,
    }
    return next(filter(reasons.get, reasons), "trusted"), _scale(profile, weight)


def full_scale(profile: ListProfile) -> float:
    """The scale that `untuned` gives a list whose language the models know."""
    return _scale(profile, 1.0)


def score_unit(profile: ListProfile) -> float:
    """About what one natural log is worth in the list's scores."""
    if not profile.best_score:  # ranks, or scores that are relative to the best
        return 1.0
    unit = max(abs(profile.best_score) / _SUMMED_SCORE, profile.spread / _SUMMED_SPREAD)
    return min(max(unit, _SMALLEST_UNIT), 1.0)


class _Hypotheses:
    """The texts of a list in FINAL-arc order, to compare with the first pass's best.

    A correction spells the same speech, so it stands for the tokens that it replaced.
    """

    def __init__(self, nbest: Lattice) -> None:
        paths = sorted(best_paths(nbest), key=lambda path: path[-1])
        self.best = int(path_sums(nbest, nbest.scores()).argmax())
        self._tokens = [_uncorrected(nbest, path) for path in paths]

    @cached_property
    def spoken(self) -> list[list[str]]:
        """The words of each. An apostrophe is no sound, so "it is" is longer than "it's"."""
        return [[x.replace("'", "") for x in as_spoken(each)] for each in self._tokens]

    def familiarity(self, logp: Floats, unit: str) -> float:
        """How well the models know the language of the best hypothesis, from 0 to 1.

        One misrecognised word makes a short sentence costly, so a near copy that the models know
        well speaks for it.
        """
        # To a model of words, a run of Chinese characters is one word.
        words_of = partial(as_spoken, by_character=unit == "char")
        best = words_of(self._tokens[self.best])
        if (own := familiarity(best, float(logp[self.best]))) == 1:
            return own
        of_copies = max(
            familiarity(words, score)
            for words, score in zip(map(words_of, self._tokens), logp.tolist(), strict=True)
            if len(words) == len(best) and edit_distance(best, words) <= _NEAR_COPY * len(best)
        )
        return of_copies if of_copies > 0.5 else own

    def terms(self, constants: Constants) -> ListTerms:
        """The costs of each hypothesis's differences from the best."""
        texts = list(map("".join, self.spoken))
        best = texts[self.best]
        more = np.array([len(text) - len(best) for text in texts], float)
        changed = np.array([edit_distance(best, text) for text in texts]) - np.maximum(more, 0)
        lost = np.maximum(-more - _SPELLING_LETTERS, 0)
        guards = -constants.letter_cost * changed - _DELETION_COST * lost
        return ListTerms(guards, more / (len(best) + END_LETTERS), self.best)

    def from_the_best(self) -> Bools:
        """Whether each is the best, or a correction of it."""
        return np.array([tokens == self._tokens[self.best] for tokens in self._tokens])

    def promotable(self) -> Bools:
        """Whether each keeps the numbers of the best, and adds no words to it."""
        best = self.spoken[self.best]
        numbers = _numbers(self._tokens[self.best], best)
        return np.array(
            [
                not (numbers and numbers - _numbers(tokens, words)) and not _adds_words(best, words)
                for tokens, words in zip(self._tokens, self.spoken, strict=True)
            ]
        )


def _uncorrected(nbest: Lattice, path: Ints) -> list[str]:
    tokens = nbest.spell(path)
    for arc, correction in reversed(corrections_of(nbest, path).items()):
        start = np.count_nonzero(nbest.word[path[path < arc]] > FINAL)
        tokens[start : start + len(correction.written)] = correction.heard
    return tokens


def _numbers(tokens: Sequence[str], words: Sequence[str]) -> Counter[str]:
    """Each run of digits, sign of a unit, and run of English number words."""
    return Counter(_DIGITS.findall(" ".join(tokens)) + _NUMBER.findall(" ".join([*words, ""])))


def _adds_words(best: Sequence[str], other: Sequence[str]) -> bool:
    if not _is_longer(other, best):
        return False
    letters = letters_in(best)
    is_slight = letters_in(other) - letters <= _DISFLUENT_SHARE * (letters - _SHORT_LETTERS)
    return not is_slight or _is_longer(_fluent(other), _fluent(best))


def _is_longer(words: Sequence[str], than: Sequence[str]) -> bool:
    more = letters_in(words) - letters_in(than)
    return more > (0 if len(words) > len(than) else _SPELLING_LETTERS)


def _fluent(words: Sequence[str]) -> list[str]:
    return _REPEAT.sub(r"\1", _FILLER.sub("", " ".join([*words, ""]))).split()


def _with_column(nbest: Lattice, of_hypotheses: Floats) -> Lattice:
    scores = np.zeros(len(nbest))
    scores[nbest.word == FINAL] = of_hypotheses
    return nbest.with_column(Column.UNTUNED, scores)


def _scale(profile: ListProfile, weight: float) -> float:
    return _constants(profile).scale * score_unit(profile) * max(weight, _LEAST_WEIGHT)


def _constants(profile: ListProfile) -> Constants:
    if profile.is_formatted:
        return FORMATTED_TEXT
    pairs, weakness = zip(STRONG_RECOGNISER, WEAK_RECOGNISER, strict=True), _weakness(profile)
    return Constants(*(strong + weakness * (weak - strong) for strong, weak in pairs))


def _weakness(profile: ListProfile) -> float:
    # Writing case and punctuation takes a good model of the language.
    if profile.is_formatted or not profile.has_scores:
        return 0.0
    return _ramp(profile.spread, *_WEAK_SPREADS) * _ramp(profile.distinct, *_WEAK_DISTINCT)


def _ramp(value: float, low: float, high: float) -> float:
    return min(max((value - low) / (high - low), 0.0), 1.0)
