"""A unigram cache for audio (Kuhn and De Mori 1990): a recording's rare words tend to recur.

The models' own adaptation cannot move a strong recogniser, since their scale is small beside it.
This cache is on the recogniser's scale, and each segment gains from all the others.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from rescore.decode.steering import written_language
from rescore.lattice.lattice import FINAL, Lattice
from rescore.lattice.mbr import arc_posteriors
from rescore.pipeline.correction.protected import number_words
from rescore.text.frequency import frequency
from rescore.text.normalize import plain_words, word_key
from rescore.utils.arrays import Floats

_SCALE = 0.5  # against the recogniser's natural logs
_COMMONEST, _RAREST = 1e-4, 1e-6  # shares of running text
_FEWEST_WORDS = 1700  # a word is no likelier for being in a shorter recording


class RareWordCache:
    """How often each word of a recording is expected to have been spoken, by its posteriors."""

    def __init__(self) -> None:
        self._counts = defaultdict[str, float](float)

    def add(self, segments: Sequence[Lattice], weight: float) -> list[Floats]:
        """Counts the words of more segments, and returns `[arcs]` of bonuses for each.

        A rare word earns a share of `ln(1 + weight P_recording / P_general)`. Its own segment is
        left out of `P_recording`, so that a mistake is no reason for itself.
        """
        counts = list(map(_expected_counts, segments))
        for each in counts:
            for word, count in each.items():
                self._counts[word] += count
        language = written_language([word for word, n in self._counts.items() if n > 0.5])
        if not language:
            return [np.zeros(len(lattice)) for lattice in segments]
        share = weight / max(sum(self._counts.values()), _FEWEST_WORDS)

        def bonus(word: str, own: dict[str, float]) -> float:
            general = max(frequency(word, language), _RAREST)
            # That one dose was fifteen is no reason for the next not to be fifty.
            is_number = any(map(str.isdigit, word)) or word in number_words(language)
            if general > _COMMONEST or is_number:
                return 0.0
            return _SCALE * math.log1p(share * (self._counts[word] - own[word]) / general)

        return [
            np.array([sum(bonus(x, own) for x in keys) for keys in _keys(lattice)])[lattice.word]
            for lattice, own in zip(segments, counts, strict=True)
        ]


def _expected_counts(lattice: Lattice) -> dict[str, float]:
    posteriors = arc_posteriors(lattice, lattice.scores() / lattice.weights.unit)
    expected = np.bincount(lattice.word, posteriors, len(lattice.words))
    counts = defaultdict[str, float](float)
    for keys, count in zip(_keys(lattice), expected.tolist(), strict=True):
        for key in keys:
            counts[key] += count
    return counts


def _keys(lattice: Lattice) -> list[list[str]]:
    """The words in each entry of a lattice's `words`. A possessive counts as its name."""
    spoken = (plain_words(text) for text in lattice.words[FINAL + 1 :])
    return [[], [], *([word_key(x).removesuffix("'s") for x in words] for words in spoken)]
