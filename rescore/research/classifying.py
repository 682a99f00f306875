"""Giving each document the class whose models find it likeliest."""

import itertools
import logging
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from rescore.config import Config
from rescore.lm.chains import score_text
from rescore.lm.interface import WordTable
from rescore.lm.mixture import Mixture
from rescore.lm.names import ModelName
from rescore.metrics.perplexity import pays_no_share
from rescore.pipeline.pipeline import load_mixture
from rescore.utils.arrays import Bools, Floats
from rescore.utils.errors import InputError

Key = TypeVar("Key")

# Authors' vocabularies differ this much in texts of one length.
_LEAST_EVEN_SHARE = 0.6
# A smaller vocabulary is closed or unlisted, and says nothing of how much the model has read.
_FEWEST_WORDS = 100

logger = logging.getLogger(__name__)


def linear_part(config: Config) -> tuple[Mixture, list[ModelName]]:
    """The static interpolation of the left-to-right models, and their names."""
    if config.log_linear and len(config.models) > 1:
        raise InputError("a log-linear mixture does not sum to one; add --linear")
    whole = load_mixture(config)
    columns = [at for at in range(len(whole.models)) if at not in whole.mixing.reversed_columns]
    if not columns:
        raise InputError(f"{config.models[0]} reads from right to left; give a model that does not")
    left_out = {
        "exponents": any(config.exponents or ()),
        "right-to-left models": whole.mixing.reversed_columns,
        "adaptation": config.adapts,
        "the boost list": config.boost,
    }
    if any(left_out.values()):
        logger.info("leaving out %s", ", ".join(name for name, has in left_out.items() if has))
    return whole.part(columns), [config.models[at] for at in columns]


@dataclass
class ScoredDocument(Generic[Key]):
    """One document's log-probability under each class, with its counts of tokens."""

    key: Key
    logp: Floats  # of the tokens that some class knows, under each class
    tokens: int = 0
    oov: int = 0

    def posteriors(self, priors: Floats) -> Floats:
        """Each class's posterior, `[classes]`, given their priors."""
        joint = self.logp + np.log(priors)
        posteriors: Floats = np.exp(joint - np.logaddexp.reduce(joint))
        return posteriors


class Classifier:
    """Scores documents with a mixture for each class, on the same tokens and number of words.

    Two things keep the size of a vocabulary from deciding. A word that no class knows does not
    count, since a small model has a large `<unk>`. And each class gives `smoothing` of its
    probability to the mean of them all, which bounds what the lack of one word can cost it.

    A model that has read more is also better at all text. So where the classes differ in size, a
    smaller one leans more on the mean, in which it weighs less, much as in the Dirichlet smoothing
    of Zhai and Lafferty (2001). Few models say how much they read, so vocabularies stand in.
    """

    def __init__(self, classes: Sequence[Mixture], smoothing: float) -> None:
        self.mixture = Mixture([model for each in classes for model in each.models])
        self._smoothing, self._mixings = smoothing, []
        sizes = np.array([max(each.vocabulary_sizes) for each in classes])
        is_uneven = _FEWEST_WORDS <= sizes.min() < _LEAST_EVEN_SHARE * sizes.max()
        self._sizes = sizes / sizes.max() if is_uneven else np.ones(len(classes))
        shared = replace(
            self.mixture.mixing, unseen_words=max(x.mixing.unseen_words for x in classes)
        )
        for own in classes:
            weights = (w if each is own else 0.0 for each in classes for w in each.mixing.weights)
            self._mixings.append(replace(shared, weights=tuple(weights)))

    def weigh(
        self, documents: Iterable[tuple[Key, Iterable[list[str]]]], *, any_case: bool
    ) -> Iterator[ScoredDocument[Key]]:
        """Scores each document, given as its key and sentences, in order, even if empty."""
        table = WordTable(any_case=any_case)
        waiting = deque[ScoredDocument[Key]]()  # read ahead, with all the tokens read so far

        def sentences() -> Iterator[list[int]]:
            for key, document in documents:
                waiting.append(scored := ScoredDocument(key, np.zeros(len(self._mixings))))
                for words in filter(None, document):
                    scored.tokens += len(words) + 1
                    yield table.add(words)
                yield []

        current: ScoredDocument[Key] | None = None
        for forest, scores, openings in score_text(self.mixture, sentences(), table):
            logp = self._of_classes(scores.logp, pays_no_share(scores.known, forest.word))
            parts = zip(
                np.split(logp, openings), np.split(scores.known.any(1), openings), strict=True
            )
            for number, (part, known) in enumerate(parts):
                if number:
                    yield from filter(None, [current])
                    while not (current := waiting.popleft()).tokens:
                        yield current
                if current:
                    current.logp += part[known].sum(0)
                    current.oov += int((~known).sum())
        yield from itertools.chain(filter(None, [current]), waiting)

    def _of_classes(self, logp: Floats, known: Bools) -> Floats:
        """`[tokens, classes]`."""
        sizes = self.mixture.vocabulary_sizes
        own = np.stack([mixing.combine(logp, known, sizes) for mixing in self._mixings], 1)
        if not self._smoothing:
            return own
        mean = np.logaddexp.reduce(own + np.log(self._sizes), 1, keepdims=True)
        mean -= np.log(self._sizes.sum())
        given = self._smoothing + (1 - self._smoothing) * (1 - np.sqrt(self._sizes))
        smoothed: Floats = np.logaddexp(own + np.log1p(-given), mean + np.log(given))
        return smoothed
