"""Cutting lattices and lists down to what a network can afford to score."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from rescore.config import Config
from rescore.lattice.lattice import Lattice
from rescore.lattice.paths import best_path
from rescore.lattice.prune import WHOLE_HISTORY, expand_histories, keep_arcs, prune, within_beam
from rescore.lm.interface import BATCH_TOKENS, MERGE_WORDS, WordTable
from rescore.lm.mixture import Mixture
from rescore.pipeline.compose import MAX_COMPOSED_ARCS
from rescore.pipeline.jobs import Estimated, Faults, Job, Scored, in_batches
from rescore.pipeline.push_forward import PushForward
from rescore.pipeline.weighting import arc_scores, beam_unit, weights_for, with_new_lm
from rescore.utils.arrays import Floats

# The first pass is a poorer estimate than the n-gram pass, so it prunes with a wider beam.
_FIRST_PASS_BEAMS = 1.5
_MOST_EXACT_ARCS = 2_000_000
# Where a lattice is so flat that the beam lets in more than either allows, the beam is narrowed.
_ARCS_PER_WORD_AND_BEAM = 100
_ARCS_PER_BEAM, _ARCS_PER_INPUT_ARC_AND_BEAM = 4000, 0.2
_NARROWINGS = 8

# A network agrees better with half an n-gram model's opinion than with all of it, or with none.
_NGRAM_SHARE = 0.5
# On LibriSpeech's dev sets, these beams change the choice in one or two lists of a thousand.
_BEAMS_WITH_NGRAMS, _BEAMS_WITHOUT_NGRAMS = 4 / 3, 1.75


def by_first_pass(lattice: Lattice, config: Config, largest_bonus: float) -> Lattice:
    """Prunes by the lattice's own scores, with room for a boost list's largest bonus."""
    beam = (_FIRST_PASS_BEAMS * config.beam + largest_bonus) * lattice.weights.unit
    return prune(lattice, lattice.scores(), beam)[0]


def expanded(
    jobs: Iterable[Job[Estimated | Scored]], config: Config, faults: Faults
) -> Iterator[Job[Estimated | Scored]]:
    """Prunes each lattice by its estimate, and expands its histories (Liu et al. 2014)."""
    for job in jobs:
        if isinstance(work := job.work, Scored) or work.lattice.is_tree:
            yield job
            continue
        for attempt in _attempts(work, len(job.utterance.lattice), config):
            if result := expand_histories(work.lattice, work.labels, work.estimate, *attempt):
                lattice, arcs = result
                yield job.holding(Estimated(lattice, work.labels[arcs], work.estimate[arcs]))
                break
        else:
            faults.append(job.failing("it has too many paths for --exact with a network"))


def pruned_lists(
    jobs: Iterable[Job[Estimated | Scored]],
    ngrams: Mixture | None,
    config: Config,
    table: WordTable,
) -> Iterator[Job[Estimated | Scored]]:
    """Drops the hypotheses of each list that are too far behind to win, by any `ngrams`."""
    for batch in in_batches(jobs, BATCH_TOKENS):
        lists = {
            at: job.work
            for at, job in enumerate(batch)
            if isinstance(job.work, Estimated)
            and job.utterance.lattice.is_tree
            and job.work.lattice.is_tree
        }
        wholes = list(lists.values())
        logp = _ngram_scores(ngrams, table, wholes) if ngrams and lists else [None] * len(lists)
        pruned = {at: _pruned(lists[at], x, config) for at, x in zip(lists, logp, strict=True)}
        yield from (job.holding(pruned.get(at, job.work)) for at, job in enumerate(batch))


def _attempts(work: Estimated, input_arcs: int, config: Config) -> Iterator[tuple[float, int, int]]:
    """A beam, a history and a size. The last attempt splits no node, so it cannot fail."""
    if config.exact:
        yield math.inf, WHOLE_HISTORY, _MOST_EXACT_ARCS
        return
    beam = config.beam * beam_unit(config, work.lattice)
    words = 5 + len(best_path(work.lattice, work.estimate))
    by_size = _ARCS_PER_BEAM + _ARCS_PER_INPUT_ARC_AND_BEAM * input_arcs
    most_arcs = round(min(_ARCS_PER_WORD_AND_BEAM * words, by_size) * (1 + config.beam))
    for _ in range(_NARROWINGS):
        yield beam, MERGE_WORDS, min(most_arcs, MAX_COMPOSED_ARCS)
        beam *= 0.8
    yield beam, 0, len(work.lattice)


def _ngram_scores(ngrams: Mixture, table: WordTable, lists: list[Estimated]) -> Sequence[Floats]:
    scored = PushForward(ngrams, table).score(lists, [False] * len(lists))
    logp, known = (
        np.concatenate([x.logp for x in scored]),
        np.concatenate([x.known for x in scored]),
    )
    return np.split(
        ngrams.mix(logp, known), np.cumsum([len(x.labels) for x in lists[:-1]], dtype=int)
    )


def _pruned(whole: Estimated, of_ngrams: Floats | None, config: Config) -> Estimated:
    lattice = whole.lattice
    # The input's own LM scores, if it has any, stand in for the rest of the new ones.
    lm, beams = lattice.lm, _BEAMS_WITHOUT_NGRAMS
    if of_ngrams is not None:
        lm, beams = lm + _NGRAM_SHARE * (of_ngrams - lm), _BEAMS_WITH_NGRAMS
    if lattice.profile and config.is_cautious:  # its terms depend on the LM's whole cost
        ranked = with_new_lm(
            config, lattice, lm if of_ngrams is None else of_ngrams, is_estimate=True
        )
        scale, scores = ranked.weights.lm_scale, ranked.scores()
    else:
        scale, scores = weights_for(config, lattice).lm_scale, arc_scores(config, lattice, lm)
    kept = within_beam(lattice, scores, beams * config.beam * scale)
    kept |= within_beam(lattice, whole.estimate, 0.0)  # it is the next utterance's context
    if kept.all():
        return whole
    short, arcs = keep_arcs(lattice, kept)
    return Estimated(short, whole.labels[arcs], whole.estimate[arcs])
