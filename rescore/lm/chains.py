"""Running text as forests, in which context carries from sentence to sentence."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from rescore.lm.interface import (
    BATCH_TOKENS,
    CONTEXT_BLOCK,
    END,
    Forest,
    LanguageModel,
    Scores,
    WordTable,
)


def score_text(
    model: LanguageModel[Any],
    sentences: Iterable[list[int]],
    table: WordTable,
    context_block: int = CONTEXT_BLOCK,
) -> Iterator[tuple[Forest, Scores[Any], list[int]]]:
    """Each part of the text, its scores, and the nodes at which its documents open.

    `sentences` are entries of `table`. An empty one ends a document.
    """
    state = model.start()
    for forest, openings in _chains(sentences, table, context_block):
        scores = model.score(model.start().join([state]), forest, np.array([len(forest) - 1]))
        state = scores.states
        yield forest, scores, openings


def _chains(
    sentences: Iterable[list[int]], table: WordTable, block: int
) -> Iterator[tuple[Forest, list[int]]]:
    """Start state 0 is a fresh one, and start state 1 follows the forest before."""
    words: list[int] = []
    fresh: list[int] = []
    openings: list[int] = []

    def take_places(places: list[int], size: int) -> list[int]:
        taken = [place for place in places if place < size]
        places[:] = [place - size for place in places if place >= size]
        return taken

    def take_forest() -> tuple[Forest, list[int]]:
        size = min(len(words), BATCH_TOKENS)
        parent = np.arange(size) - 1
        parent[0] = ~1
        parent[take_places(fresh, size)] = ~0
        forest = Forest(parent, np.array(words[:size]), table)
        del words[:size]
        return forest, take_places(openings, size)

    in_document = 0
    for sentence in sentences:
        if sentence:
            if in_document == 0:
                openings.append(len(words))
            if in_document % block == 0:
                fresh.append(len(words))
            words += [*sentence, END]
        in_document = in_document + 1 if sentence else 0
        while len(words) >= BATCH_TOKENS:
            yield take_forest()
    if words:
        yield take_forest()
