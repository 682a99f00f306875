"""Warnings about an input that can be read, but perhaps not as it was meant."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from rescore.arrays import Floats
from rescore.lattice.lattice import FINAL, Lattice
from rescore.lattice.utterance import Utterance

logger = logging.getLogger(__name__)

_SAMPLE = 200  # utterances
_ENOUGH_LISTS = 10  # fewer may rise by chance
_MOST = 0.9


def voicing_doubts(utterances: Iterable[Utterance], name: Path) -> Iterator[Utterance]:
    """Each doubt is given once for an input, where it first arises."""
    voiced, lists = set(), []
    for number, utterance in enumerate(utterances):
        if utterance.doubt and utterance.doubt not in voiced:
            voiced.add(utterance.doubt)
            logger.warning("%s", utterance.error(utterance.doubt))
        if number < _SAMPLE and len(set(scores := _listed_scores(utterance.lattice))) > 1:
            lists.append(scores)
        yield utterance
    if lists and (doubt := _doubt_about(lists)):
        logger.warning("%s: %s", name, doubt)


def _listed_scores(lattice: Lattice) -> Floats:
    """In the order of the list; none for a lattice, whose arcs are in no such order."""
    ends = lattice.word == FINAL
    is_list = lattice.is_tree and not lattice.first_pass[~ends].any()
    scores: Floats = lattice.scores()[ends & is_list]
    return scores


def _doubt_about(lists: list[Floats]) -> str | None:
    scores = np.concatenate(lists)
    is_rising = np.mean([(np.diff(each) >= 0).all() for each in lists]) >= _MOST
    if is_rising and (scores.min() >= 0 or len(lists) >= _ENOUGH_LISTS):
        return (
            "the scores rise down the lists, so they seem reversed; "
            "higher must be better, so negate them if they are costs"
        )
    if scores.min() >= 0 and scores.max() <= 1:
        return "the scores lie between 0 and 1; if they are probabilities, give their natural logs"
    return None
