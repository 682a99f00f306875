"""The n-gram pass: exact scores for a lattice, or a guide for the networks' search."""

from collections.abc import Iterator

from rescore.config import Config
from rescore.lattice.mbr import MBR_BEAM
from rescore.lm.mixture import Mixture
from rescore.lm.table import WordTable
from rescore.search.compose import TOO_LARGE, compose
from rescore.search.jobs import Faults, Job
from rescore.search.scored import Guided, Labelled, Scored
from rescore.search.token_pruning import TokenBeam

_TOKENS_PER_NODE_AND_BEAM = 1.5
_NGRAM_TOKENS_PER_NODE = 64  # five times what real lattices need for their exact best paths


def ngram_pass(
    batch: list[Job[Labelled]],
    mixture: Mixture,
    config: Config,
    table: WordTable,
    faults: Faults,
    *,
    keeps_all_paths: bool,
) -> Iterator[Job[Guided | Scored]]:
    """A lattice is `Scored` if there are only n-gram models. A list needs no composition."""
    ngrams, has_network = mixture.ngram_part(), mixture.spans_sentences
    composed: Iterator[Scored | None] = iter(())
    if ngrams:
        is_exact = config.exact or (keeps_all_paths and not has_network)
        graphs = [job.work for job in batch if not job.work.lattice.is_tree]
        beam = None if is_exact else _token_beam(ngrams, config, has_network)
        composed = compose(ngrams, table, graphs, beam)
    for job in batch:
        lattice = job.work.lattice
        if not ngrams or lattice.is_tree:
            yield job.holding(Guided(lattice, job.work.labels, lattice.scores()))
        elif not (scored := next(composed)):
            faults.append(job.failing(TOO_LARGE))
        elif has_network:
            guide = scored.rescored(ngrams, config).scores()
            yield job.holding(Guided(scored.lattice, scored.labels, guide))
        else:
            yield job.holding(scored)


def _token_beam(ngrams: Mixture, config: Config, has_network: bool) -> TokenBeam:
    beam, width = config.beam, 4 + round(_TOKENS_PER_NODE_AND_BEAM * config.beam)
    if not has_network:
        beam, width = max(beam, MBR_BEAM), max(width, _NGRAM_TOKENS_PER_NODE)
    return TokenBeam(ngrams, config, beam, width)
