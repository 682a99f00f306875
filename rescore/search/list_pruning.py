"""Dropping the hypotheses of a list that cannot win, before a network has seen them."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from rescore.arrays import Bools, Floats, Ints
from rescore.compiled import compiled
from rescore.config import Config
from rescore.lattice.paths import best_forward
from rescore.lm.interface import BATCH_TOKENS
from rescore.lm.mixture import Mixture
from rescore.lm.table import WordTable
from rescore.search.jobs import Job, in_batches
from rescore.search.push_forward import PushForward
from rescore.search.scored import Guided, Scored
from rescore.search.weighting import arc_scores, weights_for, with_new_lm

# A network agrees better with half an n-gram model's opinion than with all of it, or with none.
_NGRAM_SHARE = 0.5
# On LibriSpeech's dev sets, these beams change the choice in one or two lists of a thousand.
_GUIDED_BEAMS, _UNGUIDED_BEAMS = 4 / 3, 1.75


def pruned_lists(
    jobs: Iterable[Job[Guided | Scored]], ngrams: Mixture | None, config: Config, table: WordTable
) -> Iterator[Job[Guided | Scored]]:
    for batch in in_batches(jobs, BATCH_TOKENS):
        lists = {
            at: job.work
            for at, job in enumerate(batch)
            if isinstance(job.work, Guided)
            and job.utterance.lattice.is_tree
            and job.work.lattice.is_tree
        }
        wholes = list(lists.values())
        logp = _ngram_scores(ngrams, table, wholes) if ngrams and lists else [None] * len(lists)
        pruned = {at: _pruned(lists[at], x, config) for at, x in zip(lists, logp, strict=True)}
        yield from (job.holding(pruned.get(at, job.work)) for at, job in enumerate(batch))


def _ngram_scores(ngrams: Mixture, table: WordTable, lists: list[Guided]) -> Sequence[Floats]:
    scored = PushForward(ngrams, table).score(lists, [False] * len(lists))
    logp, known = (
        np.concatenate([x.logp for x in scored]),
        np.concatenate([x.known for x in scored]),
    )
    return np.split(
        ngrams.mix(logp, known), np.cumsum([len(x.labels) for x in lists[:-1]], dtype=int)
    )


def _pruned(whole: Guided, of_ngrams: Floats | None, config: Config) -> Guided:
    lattice, source, target = whole.lattice, whole.lattice.source, whole.lattice.target
    # The input's own LM scores, if it has any, stand in for the rest of the new ones.
    lm, beams = lattice.lm, _UNGUIDED_BEAMS
    if of_ngrams is not None:
        lm, beams = lm + _NGRAM_SHARE * (of_ngrams - lm), _GUIDED_BEAMS
    if lattice.profile and config.is_cautious:  # its terms depend on the LM's whole cost
        ranked = with_new_lm(
            config, lattice, lm if of_ngrams is None else of_ngrams, is_estimate=True
        )
        scale, estimate = ranked.weights.lm_scale, ranked.scores()
    else:
        scale, estimate = weights_for(config, lattice).lm_scale, arc_scores(config, lattice, lm)
    kept = _within_beam(source, target, estimate, beams * config.beam * scale)
    kept |= _within_beam(source, target, whole.guide, 0.0)  # it is the next utterance's context
    arcs = np.flatnonzero(kept)
    is_reached = np.zeros(lattice.nodes, bool)
    is_reached[target[arcs]] = True
    number = np.cumsum(is_reached)
    short = lattice.select(arcs, number[source[arcs]], number[target[arcs]])
    return Guided(short, whole.labels[arcs], whole.guide[arcs])


@compiled
def _within_beam(source: Ints, target: Ints, scores: Floats, beam: float) -> Bools:
    """The arcs of the paths within `beam` of the best. In a tree, each end has one path."""
    forward, entry = best_forward(source, target, scores)
    kept = np.zeros(len(source), np.bool_)
    for end in range(len(source)):
        if target[end] == target[-1] and forward[source[end]] + scores[end] >= forward[-1] - beam:
            arc = end
            while arc >= 0 and not kept[arc]:
                kept[arc], arc = True, entry[source[arc]]
    return kept
