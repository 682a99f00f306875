"""The n-gram passes: taking Kaldi's old LM out, and scoring with the new n-gram models."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rescore.config import Config
from rescore.formats.format import read_head
from rescore.formats.kaldi import openfst
from rescore.formats.kaldi.grammar import CONST_ARPA_MAGIC
from rescore.formats.kaldi.symbols import Symbols
from rescore.lattice.lattice import FINAL, Lattice
from rescore.lattice.mbr import MBR_BEAM
from rescore.lattice.paths import best_path, label_arcs
from rescore.lm.interface import END, LanguageModel, WordTable
from rescore.lm.kaldi import ConstArpaModel, GrammarFst
from rescore.lm.loading import load_model
from rescore.lm.mixture import Mixture
from rescore.pipeline.compose import TOO_LARGE, TokenBeam, compose
from rescore.pipeline.jobs import Estimated, Faults, Job, Labelled, Scored
from rescore.text.normalize import is_non_speech, is_unknown_token
from rescore.utils.errors import InputError, name_some

_TOKENS_PER_NODE_AND_BEAM = 1.5
_NGRAM_TOKENS_PER_NODE = 64  # five times what real lattices need for their exact best paths

# An LM with <unk> may lack some of a lattice's words, but not most of them.
_MOST_UNKNOWN = 0.5
_FEWEST_WORDS_TO_JUDGE = 8
# What is left of a graph score is the log of some probabilities, so hardly above zero.
_SLACK, _SLACK_PER_WORD = 10.0, 1.5


def ngram_pass(
    batch: list[Job[Labelled]],
    mixture: Mixture,
    config: Config,
    table: WordTable,
    faults: Faults,
    *,
    keeps_all_paths: bool,
) -> Iterator[Job[Estimated | Scored]]:
    """Composes each lattice with the mixture's n-gram models. A list needs no composition.

    A lattice comes back `Scored` if there are no other models, and otherwise `Estimated`.
    """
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
            yield job.holding(Estimated(lattice, job.work.labels, lattice.scores()))
        elif not (scored := next(composed)):
            faults.append(job.failing(TOO_LARGE))
        elif has_network:
            estimate = scored.rescored(ngrams, config).scores()
            yield job.holding(Estimated(scored.lattice, scored.labels, estimate))
        else:
            yield job.holding(scored)


class OldLm:
    """The LM that is inside the graph scores of Kaldi's lattices: ARPA, G.fst or G.carpa."""

    def __init__(self, path: Path, symbols: Symbols | None) -> None:
        self._path = path
        self._model = _load(path, symbols)

    def take_out(self, batch: list[Job[Lattice]], faults: Faults) -> Iterator[Job[Lattice]]:
        """Moves the old LM's scores from `graph` to `lm`."""
        for job in batch:
            if not job.utterance.holds_old_lm and job.work.word.max() > FINAL:
                raise job.utterance.error(
                    "its LM is not inside a Kaldi graph score, so leave out --old-lm"
                )
        table = WordTable(any_case=True)  # afresh, or it would grow with each new word
        labelled = [_label(job.work, table) for job in batch if job.utterance.holds_old_lm]
        composed = compose(self._model, table, labelled)
        for job in batch:
            if not job.utterance.holds_old_lm:
                yield job
            elif not (scored := next(composed)):
                faults.append(job.failing(TOO_LARGE))
            elif misfit := self._misfit(scored):
                reason = f"the old LM {self._path} or the symbol table does not fit it: {misfit}"
                faults.append(job.failing(reason))
            else:
                old = scored.logp[:, 0]
                yield job.holding(replace(scored.lattice, lm=old, graph=scored.lattice.graph - old))

    def _misfit(self, scored: Scored) -> str | None:
        lattice, logp = scored.lattice, scored.logp[:, 0]
        if impossible := np.unique(lattice.word[~np.isfinite(logp)]).tolist():
            return (
                f"the LM does not allow {name_some([lattice.words[word] for word in impossible])}"
            )
        unknown = [lattice.words[word] for word in np.unique(lattice.word[~scored.known[:, 0]])]
        unknown = [
            word for word in unknown if not is_unknown_token(word) and not is_non_speech(word)
        ]
        if len(unknown) > _MOST_UNKNOWN * max(len(lattice.words) - 2, _FEWEST_WORDS_TO_JUDGE):
            return f"the LM lacks most of its words, such as {name_some(unknown)}"
        path = best_path(lattice)
        graph, old = lattice.graph[path].sum(), logp[path].sum()
        if graph - old > _SLACK + _SLACK_PER_WORD * np.count_nonzero(lattice.word[path] > FINAL):
            return (
                f"the LM's cost for its best path is {-old:.1f}, "
                f"but the whole graph cost is {0.0 - graph:.1f}"
            )
        return None


def _token_beam(ngrams: Mixture, config: Config, has_network: bool) -> TokenBeam:
    beam, width = config.beam, 4 + round(_TOKENS_PER_NODE_AND_BEAM * config.beam)
    if not has_network:
        beam, width = max(beam, MBR_BEAM), max(width, _NGRAM_TOKENS_PER_NODE)
    return TokenBeam(ngrams, config, beam, width)


def _label(lattice: Lattice, table: WordTable) -> Labelled:
    """Unlike the new LM, the old one scored every token as it is spelled, noises too."""
    labels = table.add(lattice.words[FINAL + 1 :])
    return Labelled(*label_arcs(lattice, [[], [END], *([label] for label in labels)]))


def _load(path: Path, symbols: Symbols | None) -> LanguageModel[Any]:
    head = read_head(path)
    if head.startswith((openfst.MAGIC, CONST_ARPA_MAGIC)):
        if not symbols:
            raise InputError("this LM holds word ids; give their table with --words", path)
        return (GrammarFst if head.startswith(openfst.MAGIC) else ConstArpaModel)(path, symbols)
    model = load_model(path)
    if model.spans_sentences:
        raise InputError("the old LM must be ARPA, G.fst or G.carpa, not a network", path)
    return model
