"""What an n-best list shows by itself: as a whole, and of each hypothesis."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from rescore.arrays import Floats
from rescore.lattice.lattice import FINAL, Lattice
from rescore.lattice.paths import best_forward, best_paths
from rescore.text.characters import split_unspaced
from rescore.text.normalize import RULES_VERSION, training_words
from rescore.text.words import is_non_speech

_VOTERS = 10  # the best hypotheses, repeats included
# The hint starts it in a narrow band, which widens only as far as two hypotheses differ.
edit_distance = partial(Levenshtein.distance, score_hint=0)


class ListProfile(NamedTuple):
    """Facts about a whole list, which hint at the recogniser that made it."""

    best_score: float
    spread: float  # from the best score to the worst
    has_scores: bool  # and not just ranks
    distinct: int  # hypotheses that differ in what is spoken
    is_formatted: bool  # with punctuation and both letter cases


class ListFeatures(NamedTuple):
    """How one hypothesis stands in its list, as features for a discriminative model."""

    best: float = 0.0  # 1 for the first pass's choice
    rank: float = 0.0  # the log of its place among the distinct hypotheses
    repeats: float = 0.0  # the log of how often the list has it
    # Its mean edit distance to the best hypotheses: its Bayes risk under a flat posterior
    # (Stolcke et al. 1997).
    disagreement: float = 0.0
    behind: float = 0.0  # the best score less its own, times the best's words
    letters_lost: float = 0.0  # against the best
    letters_added: float = 0.0


def profile_of(nbest: Lattice) -> ListProfile:
    """Take it before any hypothesis is pruned or added."""
    totals = set(path_sums(nbest, nbest.scores()).tolist())
    tokens = [token for token in nbest.words[FINAL + 1 :] if not is_non_speech(token)]
    text = "".join(tokens)
    return ListProfile(
        best_score=max(totals),
        spread=max(totals) - min(totals),
        has_scores=totals != set(range(0, -len(totals), -1)),
        distinct=len({as_spoken(nbest.spell(path)) for path in best_paths(nbest)}),
        is_formatted=text.lower() != text != text.upper() and any(x[-1] in ".,?!" for x in tokens),
    )


def list_features(nbest: Lattice) -> list[ListFeatures]:
    """For each hypothesis, in the order of their FINAL arcs."""
    paths, totals = best_paths(nbest), path_sums(nbest, nbest.scores())
    texts = {int(path[-1]): tuple(nbest.spell(path)) for path in paths}
    repeats = Counter(texts.values())
    voters = [as_spoken(text) for text in list(texts.values())[:_VOTERS]]
    features = {}
    for rank, (text, count) in enumerate(repeats.items(), 1):
        words = as_spoken(text)
        more = float(letters_in(words) - letters_in(voters[0]))
        features[text] = ListFeatures(
            best=float(rank == 1),
            rank=math.log(rank),
            repeats=math.log(count),
            disagreement=sum(edit_distance(words, other) for other in voters) / len(voters),
            letters_lost=max(-more, 0.0),
            letters_added=max(more, 0.0),
        )
    behind = (totals.max() - totals) * len(paths[0])
    return [
        features[text]._replace(behind=gap)
        for (_, text), gap in zip(sorted(texts.items()), behind.tolist(), strict=True)
    ]


def path_sums(nbest: Lattice, values: Floats) -> Floats:
    """From `[arcs]` to `[hypotheses]`, in the order of their FINAL arcs."""
    ends = nbest.word == FINAL
    sums: Floats = best_forward(nbest.source, nbest.target, values)[0][nbest.source[ends]]
    sums += values[ends]
    return sums


def as_spoken(tokens: Iterable[str], *, by_character: bool = True) -> tuple[str, ...]:
    """The words in lower case, without noises or punctuation. `$5` is `five dollars`.

    With `by_character`, each character of a script without spaces is a word.
    """
    return tuple(
        word
        for token in tokens
        for word in (_spoken if len(token) < 100 else _spoken.__wrapped__)(token, by_character)
    )


def letters_in(words: Sequence[str]) -> int:
    """Their total length, without spaces."""
    return sum(map(len, words))


@lru_cache(maxsize=1 << 14)
def _spoken(token: str, by_character: bool) -> tuple[str, ...]:
    words = [] if is_non_speech(token) else training_words(token, RULES_VERSION)
    return tuple(
        part for word in words for part in (split_unspaced(word) if by_character else [word])
    )
