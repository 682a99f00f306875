"""How often each recogniser is wrong."""

import itertools
from collections.abc import Iterable, Mapping

import numpy as np
from rapidfuzz.distance import Levenshtein

from rescore.arrays import Floats
from rescore.combination.network import Network, words_of

PRIOR_WORDS, PRIOR_RATE = 20, 0.1  # so that a few words cannot make a recogniser perfect
_ESTIMATE_WORDS = 200  # of references, that an estimate without them counts as
# Standard deviations, in logs: of a rate about its mean doubt, and of a disagreement about the sum.
_OF_DOUBTS, _OF_DISAGREEMENTS = 1.0, 0.05


def doubts_and_rates(
    utterances: Iterable[Mapping[int, Network]], recognisers: int
) -> tuple[Floats, Floats]:
    """Each one's mean doubt in its words, and its error rate as judged without references.

    Two recognisers agree about as often as both are right, so three give one another's rates.
    Their own doubts settle what that leaves open, as with two.
    """
    from scipy.optimize import least_squares  # slow to load

    words = np.full((recognisers, recognisers), float(PRIOR_WORDS))
    errors = words * PRIOR_RATE * (2 - np.eye(recognisers))  # the diagonal has the doubts
    for networks in utterances:
        texts = {at: words_of(each) for at, each in networks.items()}
        for at, network in networks.items():
            words[at, at] += len(texts[at])
            errors[at, at] += sum(slot.doubt for slot in network if slot.best)
        for one, other in itertools.combinations(sorted(texts), 2):
            words[one, other] += max(len(texts[one]), len(texts[other]))
            errors[one, other] += Levenshtein.distance(texts[one], texts[other], score_hint=0)
    losses = -np.log1p(-errors / words)  # these add up, where accuracies multiply
    pairs = np.nonzero(np.triu(words, 1) > PRIOR_WORDS)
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
    """Each recogniser's error rate, from its estimate and its errors in `words` of references."""
    return (errors + _ESTIMATE_WORDS * estimates) / (words + _ESTIMATE_WORDS)
