"""The steps that cut a lattice down to what a network can afford to score."""

import math
from collections.abc import Iterator

from rescore.config import Config
from rescore.lattice.lattice import Lattice
from rescore.lattice.mbr import MBR_BEAM
from rescore.lattice.paths import best_path
from rescore.lattice.prune import WHOLE_HISTORY, expand_histories, prune
from rescore.lm.interface import MERGE_WORDS
from rescore.lm.mixture import Mixture
from rescore.search.compose import MAX_COMPOSED_ARCS
from rescore.search.jobs import Job
from rescore.search.push_forward import Guided
from rescore.search.token_pruning import TokenBeam

# The first pass is a poorer guide than the n-gram pass, so it prunes with a wider beam.
_FIRST_PASS_BEAMS = 1.5
_TOKENS_PER_NODE_AND_BEAM = 1.5
_NGRAM_TOKENS_PER_NODE = 64  # five times what real lattices need for their exact best paths
_MOST_EXACT_ARCS = 2_000_000
# Where a lattice is so flat that the beam lets in more than either allows, the beam is narrowed.
_ARCS_PER_WORD_AND_BEAM = 100
_ARCS_PER_BEAM, _ARCS_PER_INPUT_ARC_AND_BEAM = 4000, 0.2
_NARROWINGS = 8


def by_first_pass(lattice: Lattice, settings: Config, largest_bonus: float) -> Lattice:
    beam = (_FIRST_PASS_BEAMS * settings.beam + largest_bonus) * lattice.weights.unit
    return prune(lattice, lattice.scores(), beam)[0]


def while_composing(ngrams: Mixture, settings: Config, *, has_network: bool) -> TokenBeam:
    beam, width = settings.beam, 4 + round(_TOKENS_PER_NODE_AND_BEAM * settings.beam)
    if not has_network:
        beam, width = max(beam, MBR_BEAM), max(width, _NGRAM_TOKENS_PER_NODE)
    return TokenBeam(ngrams, settings, beam, width)


def unmerged(job: Job, settings: Config) -> Job:
    if not isinstance(work := job.work, Guided) or work.lattice.is_tree:
        return job
    for beam, history, most_arcs in _attempts(work, len(job.utterance.lattice), settings):
        if result := expand_histories(
            work.lattice, work.labels, work.guide, beam, history, most_arcs
        ):
            lattice, arcs = result
            job.work = Guided(lattice, work.labels[arcs], work.guide[arcs])
            return job
    job.fault = job.utterance.error("it has too many paths for --exact with a network")
    return job


def _attempts(work: Guided, input_arcs: int, settings: Config) -> Iterator[tuple[float, int, int]]:
    """A beam, a history and a size. The last attempt splits no node, so it cannot fail."""
    if settings.exact:
        yield math.inf, WHOLE_HISTORY, _MOST_EXACT_ARCS
        return
    beam = settings.beam * settings.unit_for(work.lattice)
    words = 5 + len(best_path(work.lattice, work.guide))
    by_size = _ARCS_PER_BEAM + _ARCS_PER_INPUT_ARC_AND_BEAM * input_arcs
    most_arcs = round(min(_ARCS_PER_WORD_AND_BEAM * words, by_size) * (1 + settings.beam))
    for _ in range(_NARROWINGS):
        yield beam, MERGE_WORDS, min(most_arcs, MAX_COMPOSED_ARCS)
        beam *= 0.8
    yield beam, 0, len(work.lattice)
