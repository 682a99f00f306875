"""The vote: a posterior for each word of each column, from the recognisers' slots there."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rescore.pipeline.combination.alignment import Aligned
from rescore.pipeline.combination.network import NOTHING, Network, words_of
from rescore.text.alignment import edit_distance
from rescore.utils.arrays import Floats

_PRIOR_WORDS, _PRIOR_RATE = 20, 0.1  # so that a few words cannot make a recogniser perfect
_ESTIMATE_WORDS = 200  # of references, that an estimate without them counts as
# Standard deviations, in logs: of a rate about its mean doubt, and of a disagreement about the sum.
_OF_DOUBTS, _OF_DISAGREEMENTS = 1.0, 0.05
_LEAST_DOUBT, _MOST_DOUBT = 0.001, 0.85
_DOUBT_IN_SILENCE = 0.5  # an empty transcript may as well be a failure
_TIE = 1e-4  # for the word of the earliest input


def doubts_and_rates(
    utterances: Iterable[Mapping[int, Network]], recognisers: int
) -> tuple[Floats, Floats]:
    """Two `[recognisers]`: the mean `Slot.doubt`, and the error rate, without references.

    Two recognisers agree about as often as both are right, so three give one another's rates. Their
    own doubts settle what that leaves open, as with two.
    """
    from scipy.optimize import least_squares  # slow to load

    words = np.full((recognisers, recognisers), float(_PRIOR_WORDS))
    errors = words * _PRIOR_RATE * (2 - np.eye(recognisers))  # the diagonal has the doubts
    for networks in utterances:
        texts = {at: words_of(each) for at, each in networks.items()}
        for at, network in networks.items():
            words[at, at] += len(texts[at])
            errors[at, at] += sum(slot.doubt for slot in network if slot.best)
        for one, other in itertools.combinations(sorted(texts), 2):
            words[one, other] += max(len(texts[one]), len(texts[other]))
            errors[one, other] += edit_distance(texts[one], texts[other])
    losses = -np.log1p(-errors / words)  # these add up, where accuracies multiply
    pairs = np.nonzero(np.triu(words, 1) > _PRIOR_WORDS)
    members = np.eye(recognisers)[pairs[0]] + np.eye(recognisers)[pairs[1]]
    spreads = np.append(
        np.hypot(errors[pairs] ** -0.5, _OF_DISAGREEMENTS), [_OF_DOUBTS] * len(words)
    )
    prior = np.log(losses.diagonal())

    def misfit(logs: Floats) -> Floats:
        of_pairs = np.log(losses[pairs] / (members @ np.exp(logs)))
        scaled: Floats = np.append(of_pairs, prior - logs) / spreads
        return scaled

    logs = least_squares(misfit, prior).x
    return (errors / words).diagonal(), -np.expm1(-np.exp(logs))


def with_references(estimates: Floats, errors: Floats, words: Floats) -> Floats:
    """Smooths measured error rates toward their `estimates`. All are `[recognisers]`."""
    return (errors + _ESTIMATE_WORDS * estimates) / (words + _ESTIMATE_WORDS)


class Constants(NamedTuple):
    """The vote's constants, fitted to dev sets. `benchmarks/combination.py` tries others."""

    # Shares of a recogniser's doubt in its word:
    offered: float = 0.7  # for all its rivals
    unoffered: float = 0.016  # for any other word
    inserted: float = 0.05  # for no word at all
    # Its doubt where it has no word, beside:
    missed: float = 1.8  # that in the words on each side
    passed_over: float = 0.6  # the posterior of its rivals there
    # Recognisers share errors, so their votes are not independent, and a worse one's counts less.
    sharpness: float = 0.75
    discount: float = 0.55  # the power of its error rate, over the best one's


class _Opinion(NamedTuple):
    best: str
    doubt: float
    rivals: dict[str, float]


CONSTANTS = Constants()


@dataclass(frozen=True)
class Vote:
    """A weighted vote among recognisers. `doubts` and `rates` are `[recognisers]`."""

    doubts: Floats  # each recogniser's mean doubt in its words
    rates: Floats  # and its error rate
    constants: Constants = CONSTANTS

    def weights(self, numbers: Sequence[int]) -> list[float]:
        """The weight of each of these recognisers, from its error rate. The best has 1."""
        least = min(self.rates[list(numbers)], default=0.0)
        return [float((least / self.rates[x]) ** self.constants.discount) for x in numbers]

    def posteriors(self, utterance: Aligned) -> list[dict[str, float]]:
        """Each column's log posteriors: a weighted product of the recognisers' probabilities."""
        numbers, columns = sorted(utterance.recognisers), []
        sharpness = self.constants.sharpness if len(numbers) > 1 else 1.0
        powers = [sharpness * weight for weight in self.weights(numbers)]
        for opinions in zip(*(self._opinions(utterance, x) for x in numbers), strict=True):
            scores = {word: 0.0 for each in opinions for word in (each.best, *each.rivals)}
            scores[opinions[0].best] = _TIE
            for word, (power, opinion) in itertools.product(
                scores, zip(powers, opinions, strict=True)
            ):
                scores[word] += power * math.log(self._probability(word, opinion))
            most = max(scores.values())
            total = most + math.log(sum(math.exp(score - most) for score in scores.values()))
            columns.append({word: score - total for word, score in scores.items()})
        return columns

    def reestimated(self, utterances: Sequence[Aligned]) -> "Vote":
        """The vote with the error rates that its own posteriors imply: one step of EM."""
        words = np.full(len(self.rates), float(_PRIOR_WORDS))
        errors = words * _PRIOR_RATE
        for utterance in utterances:
            for column, scores in zip(utterance.columns, self.posteriors(utterance), strict=True):
                for number in utterance.recognisers:
                    best = column[number].best if number in column else NOTHING
                    errors[number] += 1 - math.exp(scores[best])
                    words[number] += 1 - math.exp(scores.get(NOTHING, -math.inf))
        return replace(self, rates=errors / words)

    def _probability(self, word: str, opinion: _Opinion) -> float:
        if word == opinion.best:
            return 1 - opinion.doubt
        share = self.constants.unoffered if word else self.constants.inserted
        return opinion.doubt * (share + self.constants.offered * opinion.rivals.get(word, 0.0))

    def _opinions(self, utterance: Aligned, number: int) -> Iterator[_Opinion]:
        """One recogniser's, in each column. Its doubts are moved to about its error rate."""
        slots, rate = [column.get(number) for column in utterance.columns], self.rates[number]
        factor = float(_odds(rate) / _odds(self.doubts[number]))
        doubts = [1 - 1 / (1 + factor * _odds(x.doubt)) if x and x.best else None for x in slots]
        before, after = _latest(doubts, rate), _latest(doubts[::-1], rate)[::-1]
        is_silent = not any(doubts)
        for at, (slot, doubt) in enumerate(zip(slots, doubts, strict=True)):
            if doubt is None:
                doubt = self.constants.missed * (before[at] + after[at]) / 2
                doubt += self.constants.passed_over * slot.doubt if slot else 0.0
            best, rivals = (slot.best, slot.rivals) if slot else (NOTHING, {})
            yield _Opinion(best, _bounded(_DOUBT_IN_SILENCE if is_silent else doubt), rivals)


def _latest(values: Sequence[float | None], first: float) -> list[float]:
    """At each boundary, the last value before it."""
    return list(itertools.accumulate(values, lambda x, y: x if y is None else y, initial=first))


def _bounded(doubt: float) -> float:
    return min(max(doubt, _LEAST_DOUBT), _MOST_DOUBT)


def _odds(doubt: float) -> float:
    return _bounded(doubt) / (1 - _bounded(doubt))
