"""The search: from the lattices that were read to lattices that every model has scored.

    take out the old LM -> compose with the n-gram models -> prune and unmerge -> cover
    -> late models -> adapt

An n-best list starts at the cover, and n-gram models alone need only the first two steps.
"""

import copy
import logging
import math
from collections.abc import Iterable, Iterator
from typing import cast

import numpy as np

from rescore.formats.collection import Collection
from rescore.lattice.consensus import CONSENSUS_BEAM
from rescore.lattice.labels import hoist_labels, label_arcs
from rescore.lattice.lattice import FINAL
from rescore.lattice.paths import DEFAULT_PATHS, best_path
from rescore.lattice.prune import WHOLE_HISTORY, prune, unmerge
from rescore.lm.adaptive.listener import Listener
from rescore.lm.interface import BATCH_TOKENS, MERGE_WORDS
from rescore.lm.mixture import Mixture
from rescore.lm.names import Pretrained
from rescore.lm.speller import Speller
from rescore.lm.table import END
from rescore.search.adapting import Adapter
from rescore.search.boosting import Booster
from rescore.search.compose import MAX_COMPOSED_ARCS, TOO_LARGE, compose
from rescore.search.cover import Cover, Guided
from rescore.search.jobs import Job, in_batches, spoken_order, with_context
from rescore.search.late import LateModels
from rescore.search.near_best import NearBest
from rescore.search.notes import read_notes
from rescore.search.old_lm import OldLm
from rescore.search.scored import Labelled, Scored
from rescore.search.settings import Settings

logger = logging.getLogger(__name__)

_COMPOSED_TOGETHER = 100_000  # arcs, before they are split
# The first pass is a poorer guide than the n-gram pass, so it prunes with a wider beam.
_FIRST_PASS_BEAMS = 1.5
_TOKENS_PER_NODE_AND_BEAM = 1.5
_NGRAM_TOKENS_PER_NODE = 64  # five times what real lattices need for their exact best paths
_MOST_EXACT_ARCS = 2_000_000
# Where a lattice is so flat that the beam lets in more than either allows, the beam is narrowed.
_ARCS_PER_WORD_AND_BEAM = 100
_ARCS_PER_BEAM, _ARCS_PER_INPUT_ARC_AND_BEAM = 4000, 0.2
_NARROWINGS = 8
_BEAMS_AFTER_A_NETWORK = 0.5  # for the shortlist; a network is a better guide than an n-gram


class Search:
    def __init__(self, mixture: Mixture, settings: Settings, old_lm: OldLm | None = None) -> None:
        self.mixture, self.settings, self.old_lm = mixture, settings, old_lm
        # Whether the result is a lattice or a list. A transcript needs only the likely paths.
        self.wants_all_paths = True
        self._speller = Speller(mixture)
        self.table = self._speller.table
        self._warnings: set[str] = set()
        self._booster = settings.boost and Booster(
            settings.boost, settings.boost_weight, self._speller
        )
        self._notes = settings.adapt_text and read_notes(settings.adapt_text, self.early_mixture)

    @property
    def costly_columns(self) -> list[int]:
        """Pretrained models see only a shortlist, if there are other models to draw one up."""
        names, backward = self.settings.models, self.mixture.mixing.reversed_columns
        costly = [column for column, name in enumerate(names) if isinstance(name, Pretrained)]
        return costly if len(costly) + len(backward) < len(names) else []

    @property
    def has_late_models(self) -> bool:
        return bool(self.costly_columns or self.mixture.mixing.reversed_columns)

    @property
    def early_mixture(self) -> Mixture:
        mixture = self.mixture
        if self.settings.shortlist:
            mixture = self.settings.for_shortlist().mixture_of(mixture.models)
        return mixture.deferring(self.costly_columns)

    def with_settings(self, settings: Settings) -> "Search":
        """The same models and word table, weighted anew."""
        search = copy.copy(self)
        search.settings, search.mixture = settings, settings.mixture_of(self.mixture.models)
        return search

    def score(self, collection: Collection) -> Iterator[Job]:
        """Jobs in spoken order. Each has a `fault`, or else its `work` is `Scored`."""
        return self.adapt(self.score_late(self.score_early(collection)))

    def score_early(self, collection: Collection) -> Iterator[Job]:
        if (self.settings.context or self.settings.dynamic) and collection.is_one_guessed_recording:
            self._warn(
                f"the ids suggest that all {len(collection)} utterances are one recording; "
                "if they are not, give --recordings"
            )
        jobs = self.guide(spoken_order(collection, context=self.settings.context))
        return self.cover(map(self._unmerge, jobs))

    def score_late(self, jobs: Iterable[Job]) -> Iterator[Job]:
        early, beam = self.early_mixture, math.inf
        if not self.has_late_models:
            return iter(jobs)
        if self.costly_columns and not (self.wants_all_paths or self.settings.exact):
            weights = np.array(early.mixing.weights)
            is_led_by_networks = weights[list(early.heads())].sum() >= weights.sum() / 2
            beam = self.settings.beam * (_BEAMS_AFTER_A_NETWORK if is_led_by_networks else 1)
        return LateModels(early, self.settings.for_shortlist(), self.table, beam).score(jobs)

    def adapt(self, jobs: Iterable[Job]) -> Iterator[Job]:
        if not self.settings.adapts:
            return iter(jobs)
        listener = Listener(self.mixture, self.settings.rule)
        if self._notes:
            listener.study(*self._notes)
        return Adapter(listener, self.mixture, self.settings, self.table).adapt(jobs)

    def guide(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """Leaves each job `Scored` if n-gram models can finish it, and otherwise `Guided`."""
        ngrams = self.mixture.ngram_part()
        for batch in in_batches(map(self._trim, jobs), _COMPOSED_TOGETHER):
            if self.old_lm:
                self.old_lm.take_out([job for job in batch if not job.fault])
            graphs = {}
            for job, labelled in self._labelled([job for job in batch if not job.fault]):
                if not labelled:
                    job.fault = job.utterance.error(TOO_LARGE)
                elif ngrams and not job.lattice.is_tree:
                    graphs[job.index] = labelled
                else:
                    job.work = Guided(labelled.lattice, labelled.labels, labelled.lattice.scores())
            composed = self._compose(ngrams, list(graphs.values())) if ngrams else iter(())
            # A finished job may hold a large lattice, so the batch lets go of it.
            batch.reverse()
            while batch:
                job = batch.pop()
                if ngrams and job.index in graphs:
                    self._take_composed(job, next(composed), ngrams)
                yield job

    def cover(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """Scores the jobs that are `Guided`."""
        cover = Cover(self.early_mixture, self.table, traced=self.settings.adapts)
        for batch in in_batches(with_context(jobs), BATCH_TOKENS):
            waiting = [job for job in batch if isinstance(job.work, Guided) and not job.fault]
            if waiting:
                lattices = [cast(Guided, job.work) for job in waiting]
                follows = [job.follows for job in waiting]
                for job, scored in zip(waiting, cover.score(lattices, follows), strict=True):
                    job.work = scored
            yield from batch

    def _trim(self, job: Job) -> Job:
        """The networks will see only the best paths, so the steps before can skip the worst."""
        lattice = job.lattice
        if job.utterance.holds_old_lm and not self.old_lm:
            self._warn("the old LM stays in these lattices, under the new one; give --old-lm")
        if not self.mixture.spans_sentences or self.settings.exact or lattice.is_tree:
            return job
        if self.wants_all_paths and self.has_late_models:
            self._warn(
                f"with a right-to-left or pretrained model, a lattice keeps {DEFAULT_PATHS} paths"
            )
        if not lattice.lacks_lm:
            bonus = self._booster.largest_bonus if self._booster else 0.0
            beam = (_FIRST_PASS_BEAMS * self.settings.beam + bonus) * lattice.weights.unit
            job.work, _ = prune(lattice, lattice.scores(), beam)
        elif not self.mixture.ngram_part():
            self._warn("these lattices have no LM scores to guide the pruning; add an n-gram model")
        return job

    def _labelled(self, jobs: list[Job]) -> Iterator[tuple[Job, Labelled | None]]:
        labelled = [self._label(job) for job in jobs]
        return zip(jobs, self._booster.boost(labelled) if self._booster else labelled, strict=True)

    def _label(self, job: Job) -> Labelled:
        lattice, as_kaldi = job.lattice, self.settings.raw_unk and job.utterance.holds_old_lm
        pieces = [[], [END], *self._speller.spell(lattice.words[FINAL + 1 :], whole=as_kaldi)]
        lattice, labels = label_arcs(lattice, pieces)
        return Labelled(lattice, hoist_labels(lattice, labels))

    def _compose(self, ngrams: Mixture, batch: list[Labelled]) -> Iterator[Scored | None]:
        settings, has_network = self.settings, self.mixture.spans_sentences
        if settings.exact or (self.wants_all_paths and not has_network):
            return compose(ngrams, self.table, batch)
        beam, width = settings.beam, 4 + round(_TOKENS_PER_NODE_AND_BEAM * settings.beam)
        if not has_network:
            beam, width = max(beam, CONSENSUS_BEAM), max(width, _NGRAM_TOKENS_PER_NODE)
        return compose(ngrams, self.table, batch, NearBest(ngrams, settings, beam, width))

    def _take_composed(self, job: Job, scored: Scored | None, ngrams: Mixture) -> None:
        if not scored:
            job.fault = job.utterance.error(TOO_LARGE)
        elif self.mixture.spans_sentences:
            guide = scored.rescored(ngrams, self.settings).scores()
            job.work = Guided(scored.lattice, scored.labels, guide)
        else:
            job.work = scored

    def _unmerge(self, job: Job) -> Job:
        if not isinstance(work := job.work, Guided) or work.lattice.is_tree:
            return job
        for beam, history, most_arcs in self._attempts(work, len(job.utterance.lattice)):
            if result := unmerge(work.lattice, work.labels, work.guide, beam, history, most_arcs):
                lattice, arcs = result
                job.work = Guided(lattice, work.labels[arcs], work.guide[arcs])
                return job
        job.fault = job.utterance.error("it has too many paths for --exact with a network")
        return job

    def _attempts(self, work: Guided, input_arcs: int) -> Iterator[tuple[float, int, int]]:
        """A beam, a history and a size. The last attempt splits no node, so it cannot fail."""
        if self.settings.exact:
            yield math.inf, WHOLE_HISTORY, _MOST_EXACT_ARCS
            return
        beam = self.settings.beam * self.settings.unit_for(work.lattice)
        words = 5 + len(best_path(work.lattice, work.guide))
        by_size = _ARCS_PER_BEAM + _ARCS_PER_INPUT_ARC_AND_BEAM * input_arcs
        most_arcs = round(min(_ARCS_PER_WORD_AND_BEAM * words, by_size) * (1 + self.settings.beam))
        for _ in range(_NARROWINGS):
            yield beam, MERGE_WORDS, min(most_arcs, MAX_COMPOSED_ARCS)
            beam *= 0.8
        yield beam, 0, len(work.lattice)

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            logger.warning(message)
