"""The words that a network knows, and how the rare ones share one output."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from rescore.arrays import Floats, Ints
from rescore.lm.table import END, UNKNOWN
from rescore.text.normalize import case_like

RARE = UNKNOWN
# Each rare word gives up this much of its count to the words that training never saw.
_DISCOUNT = 0.5


class Vocabulary:
    """`</s>`, `<unk>`, then words by falling count. Words from `outputs` on are in the rare class.

    A word's probability is that of its `output`, times its share of that output.
    """

    def __init__(self, words: Sequence[str], counts: Ints, outputs: int) -> None:
        self.words = words
        self.counts = counts
        self.outputs = outputs
        self.ids = {word: number for number, word in enumerate(words) if number != UNKNOWN}
        self.output: Ints = np.arange(len(words))
        self.output[outputs:] = RARE

        rare = np.maximum(counts[outputs:], 1) - _DISCOUNT  # a fixed vocabulary has zeros
        unseen = counts[UNKNOWN] + _DISCOUNT * max(len(rare), 1)
        self.log_share: Floats = np.zeros(len(words))
        self.log_share[outputs:] = np.log(rare / (rare.sum() + unseen))
        self.log_share[UNKNOWN] = np.log(unseen / (rare.sum() + unseen))

    @cached_property
    def in_usual_case(self) -> Callable[[str], str]:
        """Gives a new word the letter case of the others, if they have only one."""
        return case_like(" ".join(self.words[2:]))

    @classmethod
    def from_counts(cls, words: Sequence[str], counts: Ints, min_count: int) -> "Vocabulary":
        """`words` begins with `</s>` and `<unk>`, as a word table does."""
        by_count = np.argsort(-counts[2:], kind="stable") + 2
        order = np.concatenate([[END, UNKNOWN], by_count])
        outputs = 2 + int(np.count_nonzero(counts[2:] >= min_count))
        return cls([words[number] for number in order], counts[order], outputs)
