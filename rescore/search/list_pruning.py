"""Dropping the hypotheses of a list that cannot win, before a network has seen them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import cast

import numpy as np

from rescore.arrays import Bools, Floats, Ints
from rescore.compiled import compiled
from rescore.config import Config
from rescore.lattice.paths import best_forward
from rescore.lm.interface import BATCH_TOKENS
from rescore.lm.mixture import Mixture
from rescore.lm.table import WordTable
from rescore.search.jobs import Job, in_batches
from rescore.search.push_forward import Guided, PushForward

# A network agrees better with half an n-gram model's opinion than with all of it, or with none.
_NGRAM_SHARE = 0.5
# On LibriSpeech's dev sets, these beams change the choice in one or two lists of a thousand.
_GUIDED_BEAMS, _UNGUIDED_BEAMS = 4 / 3, 1.75


def contenders(
    jobs: Iterable[Job], ngrams: Mixture | None, settings: Config, table: WordTable
) -> Iterator[Job]:
    for batch in in_batches(jobs, BATCH_TOKENS):
        lists = [job for job in batch if not job.fault and job.utterance.lattice.is_tree]
        guided = [cast(Guided, job.work) for job in lists]
        opinions = _opinions(ngrams, table, guided) if ngrams and lists else [None] * len(lists)
        for job, whole, opinion in zip(lists, guided, opinions, strict=True):
            job.work = _shortened(whole, opinion, settings)
        yield from batch


def _opinions(ngrams: Mixture, table: WordTable, lists: list[Guided]) -> Sequence[Floats]:
    scored = PushForward(ngrams, table).score(lists, [False] * len(lists))
    logp, known = (
        np.concatenate([x.logp for x in scored]),
        np.concatenate([x.known for x in scored]),
    )
    return np.split(
        ngrams.mix(logp, known), np.cumsum([len(x.labels) for x in lists[:-1]], dtype=int)
    )


def _shortened(whole: Guided, of_ngrams: Floats | None, settings: Config) -> Guided:
    lattice, source, target = whole.lattice, whole.lattice.source, whole.lattice.target
    # The input's own LM scores, if it has any, stand in for the rest of the new ones.
    lm, beams = lattice.lm, _UNGUIDED_BEAMS
    if of_ngrams is not None:
        lm, beams = lm + _NGRAM_SHARE * (of_ngrams - lm), _GUIDED_BEAMS
    scale = settings.weights_for(lattice).lm_scale
    estimate = settings.scores_without_lm(lattice) + scale * lm
    kept = _near_best(source, target, estimate, beams * settings.beam * scale)
    kept |= _near_best(source, target, whole.guide, 0.0)  # it is the next utterance's context
    arcs = np.flatnonzero(kept)
    is_reached = np.zeros(lattice.nodes, bool)
    is_reached[target[arcs]] = True
    number = np.cumsum(is_reached)
    short = lattice.select(arcs, number[source[arcs]], number[target[arcs]])
    return Guided(short, whole.labels[arcs], whole.guide[arcs])


@compiled
def _near_best(source: Ints, target: Ints, scores: Floats, beam: float) -> Bools:
    """The arcs of the paths within `beam` of the best. In a tree, each end has one path."""
    forward, entry = best_forward(source, target, scores)
    kept = np.zeros(len(source), np.bool_)
    for end in range(len(source)):
        if target[end] == target[-1] and forward[source[end]] + scores[end] >= forward[-1] - beam:
            arc = end
            while arc >= 0 and not kept[arc]:
                kept[arc], arc = True, entry[source[arc]]
    return kept
