"""Favouring the user's names and phrases."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rescore.arrays import Ints
from rescore.errors import InputError, quote
from rescore.lattice.weights import Column
from rescore.lm.boost import Boost, Phrase
from rescore.lm.interface import Forest
from rescore.lm.normalizer import Normalizer
from rescore.lm.table import END, UNKNOWN, WordTable
from rescore.search.compose import TOO_LARGE, compose
from rescore.search.jobs import Faults, Job
from rescore.search.scored import Labelled
from rescore.text.normalize import plain_words
from rescore.text.phrases import LONGEST_PHRASE, read_phrases


class Booster:
    def __init__(self, path: Path, weight: float, normalizer: Normalizer) -> None:
        bonuses: dict[Phrase, float] = {}
        self.phrases: dict[Phrase, float] = {}  # as they were typed, with a word's bonus
        weighted: dict[Phrase, float] = {}  # how many times `weight` each earns
        self.earned: dict[str, float] = {}  # by each phrase, written as the list has it
        for text, own_weight in read_phrases(path).items():
            each = weight if own_weight is None else own_weight
            self.phrases[tuple(plain_words(text))] = each
            # Speech may have a listed "Jean-Luc" as one token or as two.
            for tokens in (text.split(), plain_words(text)):
                labels = list(itertools.chain.from_iterable(normalizer.spell(tokens)))
                if len(labels) > LONGEST_PHRASE:
                    raise InputError(f"{quote(text)} has over {LONGEST_PHRASE} words", path)
                if labels and END not in labels and UNKNOWN not in labels:
                    phrase = tuple(normalizer.table.spellings[label] for label in labels)
                    bonuses[phrase] = each * len(phrase)
                    self.earned.setdefault(text, bonuses[phrase])
                    weighted[phrase] = (own_weight is None) * len(phrase)
        if not bonuses:
            raise InputError("the file has no words", path)
        self.model, self.largest_bonus = Boost(bonuses), max(bonuses.values())
        self._weighted = Boost(weighted)

    def words_boosted(self, labels: Ints, table: WordTable) -> float:
        """How many times a path with these labels earns the weight."""
        chain = Forest(np.arange(len(labels)) - 1, labels, table)
        return float(self._weighted.score(self._weighted.start(), chain).logp.sum())


def with_bonuses(
    model: Boost, column: Column, batch: list[Job[Labelled]], table: WordTable, faults: Faults
) -> Iterator[Job[Labelled]]:
    """The lattices, split as far as `model` needs, with its bonuses in `column`."""
    composed = compose(model, table, [job.work for job in batch])
    for job, scored in zip(batch, composed, strict=True):
        if not scored:
            faults.append(job.failing(TOO_LARGE))
            continue
        lattice = scored.lattice.with_column(column, scored.logp[:, 0])
        yield job.holding(Labelled(lattice, scored.labels))
