"""Cutting long speech: at pauses, and at the nodes that every path crosses."""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np

from rescore.lattice.lattice import FINAL, NO_WORD, Alignment, Lattice, causes_of
from rescore.lattice.paths import best_path, best_paths
from rescore.text.alignment import paired
from rescore.utils.arrays import Floats, Ints

_PAUSE = 0.5  # seconds
_SHORTEST, _LONGEST = 2.0, 30.0


def cut_nodes(lattice: Lattice) -> Ints:
    """In order, without the first node and the last. They are those that no arc passes over."""
    reach = np.zeros(lattice.nodes, np.int64)
    np.maximum.at(reach, lattice.source, lattice.target)
    inner = np.arange(1, lattice.nodes - 1)
    cuts: Ints = inner[np.maximum.accumulate(reach)[:-2] == inner]
    return cuts


def split_at(lattice: Lattice, cuts: Ints) -> list[Lattice]:
    """The lattices between some of the `cut_nodes`. Each gets a FINAL arc that scores nothing."""
    # An arc follows all the arcs into its source, so each piece's arcs lie together.
    firsts = np.searchsorted(np.maximum.accumulate(lattice.source), cuts)
    pieces = []
    for arcs in np.split(np.arange(len(lattice)), firsts):
        start = lattice.source[arcs[0]]
        source, target = lattice.source[arcs] - start, lattice.target[arcs] - start
        if lattice.word[arcs[-1]] == FINAL:
            pieces.append(lattice.select(arcs, source, target))
            continue
        end = target[-1]
        piece = lattice.select(
            np.append(arcs, arcs[-1]), np.append(source, end), np.append(target, end + 1)
        )
        piece.word[-1] = FINAL
        for scores in piece.score_arrays():
            scores[-1] = 0
        if piece.times is not None:
            piece.times[-1, 0] = piece.times[-1, 1]
        if piece.alignment is not None:
            piece.alignment.length[-1] = 0
        pieces.append(piece)
    return pieces


def joined(pieces: Sequence[Lattice]) -> Lattice:
    """One after another, with the same arcs in the same order. Inner FINAL arcs lose their word."""
    if len(pieces) == 1:
        return pieces[0]

    def field(name: str) -> Any:
        parts = list(map(attrgetter(name), pieces))
        return None if parts[0] is None else np.concatenate(parts)

    spellings = dict.fromkeys(word for piece in pieces for word in piece.words)
    numbers = {word: number for number, word in enumerate(spellings)}
    word = np.concatenate([np.array([numbers[x] for x in p.words])[p.word] for p in pieces])
    firsts = np.cumsum([0, *(piece.nodes - 1 for piece in pieces)])
    shift = np.repeat(firsts[:-1], list(map(len, pieces)))
    word[(word == FINAL) & (shift < shift[-1])] = NO_WORD
    return replace(
        pieces[0],
        words=list(numbers),
        word=word,
        alignment=_joined_alignment([piece.alignment for piece in pieces if piece.alignment]),
        causes=np.concatenate([causes_of(piece) for piece in pieces])
        if any(piece.causes is not None for piece in pieces)
        else None,
        columns={
            name: np.concatenate([piece.column(name) for piece in pieces])
            for name in dict.fromkeys(name for piece in pieces for name in piece.columns)
        },
        **{name: field(name) + shift for name in ("source", "target")},
        **{name: field(name) for name in ("first_pass", "lm", "graph", "times", "confidence")},
    )


def _joined_alignment(parts: Sequence[Alignment]) -> Alignment | None:
    """Pieces share their ids, but for those that gained arcs."""
    if not parts:
        return None
    ids = {id(part.ids): part.ids for part in parts}
    firsts = dict(zip(ids, np.cumsum([0, *map(len, ids.values())]), strict=False))
    return Alignment(
        np.concatenate(list(ids.values())),
        np.concatenate([part.start + firsts[id(part.ids)] for part in parts]),
        np.concatenate([part.length for part in parts]),
    )


def in_pieces(lattice: Lattice, words: int) -> list[Lattice]:
    """Pieces of about so many words, where it allows. Each keeps its paths' posteriors."""
    if lattice.is_tree:
        return _split_list(lattice, words)
    cuts, path = cut_nodes(lattice), best_path(lattice)
    depth = np.cumsum(lattice.word[path] > FINAL)[np.searchsorted(lattice.target[path], cuts)]
    # Of the cuts in each stretch, the one with the fewest arcs has the least doubt around it.
    degree = np.bincount(np.append(lattice.source, lattice.target))[cuts]
    order = np.lexsort((degree, depth // words))
    _, firsts = np.unique(depth[order] // words, return_index=True)
    first_pass = lattice.first_pass.copy()
    first_pass[path] += 1e-7  # sums round another way in a piece, which must not decide a tie
    return split_at(replace(lattice, first_pass=first_pass), cuts[order[firsts]])


def _split_list(lattice: Lattice, words: int) -> list[Lattice]:
    """Hypotheses never meet again, so each is cut where it aligns with a cut of the best."""
    paths, scores = best_paths(lattice), lattice.scores()
    best = lattice.word[paths[0]]
    agreed, places = np.zeros(len(best)), []
    for path in paths:
        ours, theirs = paired(lattice.word[path], best)
        agreed[theirs] += lattice.word[path[ours]] == best[theirs]
        places.append(np.interp(np.arange(len(best)), theirs, ours).astype(np.int64))
    sureness = np.append(0, agreed[:-2] + agreed[1:-1])  # of the words on both sides of a cut
    cuts = [at + sureness[at : at + words].argmax() for at in range(1, len(sureness), words)]
    split = [np.split(path[:-1], at[cuts]) for path, at in zip(paths, places, strict=True)]
    pieces, wholes = [], [scores[path].sum() for path in paths]
    for parts in zip(*split, strict=True):
        piece = lattice.along([np.append(part, paths[0][-1]) for part in parts])
        totals, zeros = np.zeros(len(piece)), np.zeros(len(piece))
        totals[piece.word == FINAL] = wholes
        piece = replace(piece, first_pass=totals, lm=zeros, graph=zeros, columns={})
        pieces.append(piece.reweighted(word_penalty=0.0))
    return pieces


def pauses_to_cut(ends: Floats, starts: Floats, since: float) -> list[int]:
    """Chooses among the pauses, each from the end of a word to the start of the next.

    A piece begins with its first word, at `since`. The longer it has grown, the shorter is the
    pause that ends it. No choice depends on what comes later, so a stream is cut as a whole is.
    """
    chosen = []
    for at, (end, start) in enumerate(zip(ends.tolist(), starts.tolist(), strict=True)):
        length, pause = end - since, max(start - end, 0)
        if length >= _SHORTEST and pause >= _PAUSE * (1 - length / _LONGEST):
            chosen.append(at)
            since = start
    return chosen
