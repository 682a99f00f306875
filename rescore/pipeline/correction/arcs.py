"""Adding alternatives to a lattice: copies of parts of its paths, with some words replaced."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rescore.lattice.lattice import FINAL, NO_WORD, Alignment, Column, Lattice, causes_of
from rescore.lattice.timing import fit_times
from rescore.lattice.utterance import Word
from rescore.pipeline.correction.rules import Correction
from rescore.utils.arrays import Ints, ranges

CORRECTED_PATHS = 10  # the best of each utterance, along which corrections are sought
_TIE = 1e-7  # where nothing else decides, the recogniser's own words stay


class Step(NamedTuple):
    """Some arcs of a path. Without a `cause` it is one arc, which is copied as it is."""

    arcs: Ints
    cause: Correction | None = None


def with_alternatives(lattice: Lattice, chains: Sequence[Sequence[Step]]) -> Lattice:
    """The lattice with a new partial path for each chain of steps.

    A chain joins the same two nodes as its arcs, and has their scores and times. The first new arc
    of a step carries those scores, the step's `cause`, and the cause's weight in its column.
    """
    if not chains:
        return lattice
    steps = [step for chain in chains for step in chain]
    added = [_added_scores(step.cause) for step in steps if step.cause]
    for name in dict.fromkeys(name for scores in added for name in scores):
        lattice = lattice.with_column(name, np.zeros(len(lattice)))
    sizes = np.array([max(len(x.cause.written), 1) if x.cause else 1 for x in steps])
    firsts = len(lattice) + np.cumsum(sizes) - sizes
    lengths = np.add.reduceat(sizes, np.cumsum([0, *map(len, chains[:-1])]))
    source, target = _nodes(lattice, chains, lengths)
    copied = np.append(np.arange(len(lattice)), np.repeat([x.arcs[0] for x in steps], sizes))
    grown = lattice.select(copied, source, target)
    causes = causes_of(grown)

    numbers = {word: number for number, word in enumerate(lattice.words)}
    for (arcs, cause), first, size in zip(steps, firsts.tolist(), sizes.tolist(), strict=True):
        if not cause:
            continue
        new, words = slice(first, first + size), cause.written
        grown.word[new] = [numbers.setdefault(x, len(numbers)) for x in words] or NO_WORD
        for scores, old in zip(grown.score_arrays(), lattice.score_arrays(), strict=True):
            scores[new], scores[first] = 0, old[arcs].sum()
        grown.first_pass[first] -= _TIE
        for name, score in _added_scores(cause).items():
            grown.columns[name][first] += score
        causes[new], causes[first] = None, cause
        if grown.confidence is not None:
            grown.confidence[new] = np.nan  # the recogniser's was in other words
        if grown.times is not None:
            grown.times[new] = shared_times(lattice, arcs, words)
    alignment = lattice.alignment and _alignment(lattice.alignment, steps, sizes)
    grown = replace(grown, words=list(numbers), causes=causes, alignment=alignment)
    order = np.argsort(target, kind="stable")
    return grown.select(order, source[order], target[order])


def _added_scores(cause: Correction) -> dict[Column, float]:
    """A phrase that the recogniser never offered earns no boost."""
    return {cause.column: cause.weight} | ({Column.BOOST: -cause.boost} if cause.boost else {})


def _nodes(lattice: Lattice, chains: Sequence[Sequence[Step]], lengths: Ints) -> tuple[Ints, Ints]:
    """Of the old arcs and then the new. A chain's own nodes are numbered right after its source."""
    starts = lattice.source[[chain[0].arcs[0] for chain in chains]]
    ends = lattice.target[[chain[-1].arcs[-1] for chain in chains]]
    anchors = np.append(np.arange(lattice.nodes), np.repeat(starts, lengths - 1))
    number = np.argsort(np.argsort(anchors, kind="stable"))
    inner, places = np.arange(lattice.nodes, len(anchors)), np.cumsum(lengths - 1)
    source = np.append(lattice.source, np.insert(inner, places - (lengths - 1), starts))
    return number[source], number[np.append(lattice.target, np.insert(inner, places, ends))]


def shared_times(lattice: Lattice, arcs: Ints, words: Sequence[str]) -> list[tuple[float, float]]:
    """The start and end of each of the words that take the place of those on `arcs`."""
    assert lattice.times is not None
    spoken = arcs[lattice.word[arcs] > FINAL]
    spans = lattice.times[spoken].tolist()
    old = [Word(x, *span) for x, span in zip(lattice.spell(spoken), spans, strict=True)]
    return [word[1:3] for word in fit_times(words, old)] or [(spans[0][0], spans[-1][1])]


def _alignment(old: Alignment, steps: Sequence[Step], sizes: Ints) -> Alignment:
    frames = [old.ids[ranges(old.start[step.arcs], old.length[step.arcs])] for step in steps]
    added = np.zeros(sizes.sum(), old.length.dtype)
    added[np.cumsum(sizes) - sizes] = list(map(len, frames))
    ids = np.concatenate([old.ids[ranges(old.start, old.length)], *frames])
    length = np.append(old.length, added)
    return Alignment(ids, np.cumsum(length) - length, length)


def corrections_of(lattice: Lattice, arcs: Ints | None = None) -> dict[int, Correction]:
    """The corrections among `arcs`, or in the whole lattice, keyed by the first arc of each."""
    if lattice.causes is None:
        return {}
    arcs = np.arange(len(lattice)) if arcs is None else arcs
    causes = zip(arcs.tolist(), lattice.causes[arcs].tolist(), strict=True)
    return {arc: cause for arc, cause in causes if isinstance(cause, Correction)}
