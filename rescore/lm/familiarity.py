"""Whether a language model knows the speech, judged from its score for one transcript."""

from collections.abc import Iterable

# In natural logs for each letter. English costs the bundled models about 1, and Spanish or
# Italian about 2. A model of 2,000 Italian words brings Italian down to 1.
_FAMILIAR_COST, _FOREIGN_COST = 1.4, 1.7
# An unknown word costs the same at any length, so a long one must not look cheap.
_MOST_LETTERS = 8
END_LETTERS = 4  # what the end of the sentence counts as


def familiarity(words: Iterable[str], logp: float) -> float:
    """How much of its weight a model deserves on this speech, from 0 to 1.

    `logp` is its natural-log probability of `words` and the end of the sentence. The measure is
    cross-entropy for each letter, which varies less between languages than that for each word.
    Letters are UTF-8 bytes, so a Chinese character counts as three.

    >>> familiarity("this is good".split(), -14.0), familiarity("das ist gut".split(), -40.0)
    (1.0, 0.0)
    """
    letters = sum(min(len(word.encode(errors="replace")), _MOST_LETTERS) + 1 for word in words)
    cost = -logp / (letters + END_LETTERS)
    return min(max((_FOREIGN_COST - cost) / (_FOREIGN_COST - _FAMILIAR_COST), 0.0), 1.0)
