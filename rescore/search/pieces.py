"""A long utterance goes through the pipeline in pieces, each the context of the next."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from rescore.lattice.cuts import cut_nodes, joined, split_at
from rescore.lattice.lattice import FINAL, Lattice
from rescore.lattice.paths import best_path
from rescore.lattice.pauses import pauses_to_cut
from rescore.search.jobs import Job
from rescore.search.scored import Scored
from rescore.text.words import is_non_speech

_MOST_WORDS = 200  # in a lattice that stays whole
_SECONDS_FOR_A_WORD = 0.4  # where there are no times


def cut_if_long(lattice: Lattice) -> list[Lattice]:
    """At nodes that every path crosses, and among those at the best path's pauses."""
    if lattice.nodes <= _MOST_WORDS or lattice.is_tree:
        return [lattice]
    path = best_path(lattice)
    arcs = path[lattice.word[path] > FINAL]
    arcs = arcs[~np.array(list(map(is_non_speech, lattice.spell(arcs))), bool)]
    if len(arcs) <= _MOST_WORDS:
        return [lattice]
    times = _SECONDS_FOR_A_WORD * (np.arange(len(arcs))[:, None] + np.arange(2.0))
    if lattice.times is not None and lattice.times.any():
        times = lattice.times[arcs]
    # The first such node after each word, and whether it comes before the next word.
    nodes = np.append(cut_nodes(lattice), lattice.nodes)
    after = nodes[np.searchsorted(nodes, lattice.target[arcs[:-1]])]
    gaps = np.flatnonzero(after <= lattice.source[arcs[1:]])
    chosen = pauses_to_cut(times[gaps, 1], times[gaps + 1, 0], times[0, 0])
    return split_at(lattice, after[gaps[chosen]])


def as_jobs(job: Job[Lattice], pieces: Iterable[Lattice], context: bool) -> Iterator[Job[Lattice]]:
    """To the later stages, each piece is an utterance that was read so."""
    for at, lattice in enumerate(pieces):
        utterance, follows = replace(job.utterance, lattice=lattice), context if at else job.follows
        yield replace(job, work=lattice, utterance=utterance, follows=follows, whole=job.utterance)


def joined_scores(pieces: Sequence[Scored]) -> Scored:
    """Each piece keeps the score of its end of sentence."""
    if len(pieces) == 1:
        return pieces[0]
    recalled = [each.recalled for each in pieces if each.recalled is not None]
    static = [each.static for each in pieces if each.static]
    return Scored(
        joined([each.lattice for each in pieces]),
        np.concatenate([each.labels for each in pieces]),
        np.concatenate([each.logp for each in pieces]),
        np.concatenate([each.known for each in pieces]),
        recalled=np.concatenate(recalled) if recalled else None,
        static=joined_scores(static) if static else None,
    )
