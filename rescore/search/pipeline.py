"""The search: from the lattices that were read to lattices that every model has scored.

    take out the old LM -> compose with the n-gram models -> prune and unmerge -> cover
    -> late models -> adapt

An n-best list starts at the cover, after losing the hypotheses that cannot win if only the best is
wanted. N-gram models alone need only the first two steps.
"""

import copy
import logging
import math
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import cached_property
from typing import cast

import numpy as np

from rescore.config import Config
from rescore.lattice.labels import hoist_labels, label_arcs
from rescore.lattice.lattice import FINAL
from rescore.lattice.paths import DEFAULT_PATHS
from rescore.lm.adaptive.session import AdaptiveSession
from rescore.lm.interface import BATCH_TOKENS
from rescore.lm.mixture import Mixture
from rescore.lm.names import Pretrained
from rescore.lm.normalizer import Normalizer
from rescore.lm.table import END
from rescore.search import lattice_pruning
from rescore.search.adaptation import Adapter
from rescore.search.boosting import Booster
from rescore.search.compose import TOO_LARGE, compose
from rescore.search.jobs import Job, in_batches, with_context
from rescore.search.list_pruning import contenders
from rescore.search.nbest_stage import NbestStage
from rescore.search.notes import read_notes
from rescore.search.old_lm import OldLm
from rescore.search.push_forward import Guided, PushForward
from rescore.search.scored import Labelled, Scored
from rescore.search.session import EARLY, Session

logger = logging.getLogger(__name__)

_COMPOSED_TOGETHER = 100_000  # arcs, before they are split
_BEAMS_AFTER_A_NETWORK = 0.5  # for the shortlist; a network is a better guide than an n-gram


class Wanted(Enum):
    """The less of the result is wanted, the more the search may skip."""

    ALL_PATHS = auto()
    LIKELY_PATHS = auto()  # as for confidences; a list is still scored whole
    BEST_PATH = auto()


class Pipeline:
    def __init__(
        self,
        mixture: Mixture,
        settings: Config,
        old_lm: OldLm | None = None,
        wanted: Wanted = Wanted.ALL_PATHS,
    ) -> None:
        self.mixture, self.settings, self.old_lm, self.wanted = mixture, settings, old_lm, wanted
        self.forget_spellings()
        self._warnings: set[str] = set()
        self._booster = settings.boost and Booster(
            settings.boost, settings.boost_weight, self._normalizer
        )
        self._notes = settings.adapt_text and read_notes(
            settings.adapt_text, self.early_mixture, settings.unit
        )

    def forget_spellings(self) -> None:
        """Starts a new word table, so that a search kept for good does not grow with new words."""
        self._normalizer = Normalizer(self.mixture, self.settings.unit)
        self.table = self._normalizer.table

    @property
    def can_shorten_lists(self) -> bool:
        """Late models draw up a shortlist of their own, and n-gram models alone need none."""
        return self.mixture.spans_sentences and not (self.settings.exact or self.has_nbest_stage)

    @property
    def costly_columns(self) -> list[int]:
        """Pretrained models see only a shortlist, if there are other models to draw one up."""
        names, backward = self.settings.models, self.mixture.mixing.reversed_columns
        costly = [column for column, name in enumerate(names) if isinstance(name, Pretrained)]
        return costly if len(costly) + len(backward) < len(names) else []

    @property
    def has_nbest_stage(self) -> bool:
        return bool(self.costly_columns or self.mixture.mixing.reversed_columns)

    @property
    def early_mixture(self) -> Mixture:
        mixture = self.mixture
        if self.settings.shortlist:
            mixture = self.settings.for_shortlist().mixture_of(mixture.models)
        return mixture.before_nbest_stage(self.costly_columns)

    def with_settings(self, settings: Config, wanted: Wanted | None = None) -> "Pipeline":
        """The same models and word table, weighted anew."""
        search = copy.copy(self)
        search.settings, search.mixture = settings, settings.mixture_of(self.mixture.models)
        search.wanted = wanted or self.wanted
        vars(search).pop("_prepared", None)
        return search

    def with_models_of(self, settings: Config) -> "Pipeline":
        """A new search, with some of the models that this one has loaded."""
        loaded = dict(zip(self.settings.models, self.mixture.models, strict=True))
        mixture = settings.mixture_of([loaded[name] for name in settings.models])
        return Pipeline(mixture, settings, self.old_lm, self.wanted)

    def score(self, jobs: Iterable[Job], memory: Session | None = None) -> Iterator[Job]:
        """Each job comes out in turn, with a `fault`, or else with `work` that is `Scored`.

        With a `memory`, there is one job, which goes on from it and adds to it.
        """
        return self.adapt(self.score_late(self.score_early(jobs, memory), memory), memory)

    def score_early(self, jobs: Iterable[Job], memory: Session | None = None) -> Iterator[Job]:
        jobs = (lattice_pruning.unmerged(job, self.settings) for job in self.guide(jobs))
        if self._shortens_lists:
            jobs = contenders(jobs, self.mixture.ngram_part(), self.settings, self.table)
        return self.cover(jobs, memory)

    def score_late(self, jobs: Iterable[Job], memory: Session | None = None) -> Iterator[Job]:
        if not self.has_nbest_stage:
            return iter(jobs)
        early, beam = self.early_mixture, math.inf
        if self.costly_columns and not (self.wanted is Wanted.ALL_PATHS or self.settings.exact):
            weights = np.array(early.mixing.weights)
            is_led_by_networks = weights[list(early.heads())].sum() >= weights.sum() / 2
            beam = self.settings.beam * (_BEAMS_AFTER_A_NETWORK if is_led_by_networks else 1)
        late = NbestStage(early, self.settings.for_shortlist(), self.table, beam)
        return late.score(jobs, memory or Session())

    def adapt(self, jobs: Iterable[Job], memory: Session | None = None) -> Iterator[Job]:
        if not self.settings.adapts:
            return iter(jobs)
        adapter = Adapter(self._prepared, self.mixture, self.settings, self.table)
        if not memory:
            return adapter.adapt(jobs)
        memory.adaptive = memory.adaptive or self._prepared.fresh()
        return adapter.sweep(jobs, memory.adaptive)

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

    def cover(self, jobs: Iterable[Job], memory: Session | None = None) -> Iterator[Job]:
        """Scores the jobs that are `Guided`."""
        states = memory.states if memory else {}
        cover = PushForward(
            self.early_mixture, self.table, states.get(EARLY), traced=self.settings.adapts
        )
        for batch in in_batches(jobs if memory else with_context(jobs), BATCH_TOKENS):
            waiting = [job for job in batch if isinstance(job.work, Guided) and not job.fault]
            if waiting:
                lattices = [cast(Guided, job.work) for job in waiting]
                follows = [job.follows for job in waiting]
                for job, scored in zip(waiting, cover.score(lattices, follows), strict=True):
                    job.work = scored
                states[EARLY] = cover.carried
            yield from batch

    @cached_property
    def _prepared(self) -> AdaptiveSession:
        adaptive = AdaptiveSession(self.mixture, self.settings.rule)
        if self._notes:
            adaptive.study(*self._notes)
        return adaptive

    @property
    def _shortens_lists(self) -> bool:
        return self.wanted is Wanted.BEST_PATH and self.can_shorten_lists

    def _trim(self, job: Job) -> Job:
        """The networks will see only the best paths, so the steps before can skip the worst."""
        lattice = job.lattice
        if job.utterance.holds_old_lm and not self.old_lm:
            self._warn("the old LM stays in these lattices, under the new one; give --old-lm")
        if not self.mixture.spans_sentences or self.settings.exact or lattice.is_tree:
            return job
        if self.wanted is Wanted.ALL_PATHS and self.has_nbest_stage:
            self._warn(
                f"with a right-to-left or pretrained model, a lattice keeps {DEFAULT_PATHS} paths"
            )
        if not lattice.lacks_lm:
            bonus = self._booster.largest_bonus if self._booster else 0.0
            job.work = lattice_pruning.by_first_pass(lattice, self.settings, bonus)
        elif not self.mixture.ngram_part():
            self._warn("these lattices have no LM scores to guide the pruning; add an n-gram model")
        return job

    def _labelled(self, jobs: list[Job]) -> Iterator[tuple[Job, Labelled | None]]:
        labelled = [self._label(job) for job in jobs]
        boosted = self._booster.boost(labelled, self.table) if self._booster else labelled
        return zip(jobs, boosted, strict=True)

    def _label(self, job: Job) -> Labelled:
        lattice, as_kaldi = job.lattice, self.settings.raw_unk and job.utterance.holds_old_lm
        pieces = [[], [END], *self._normalizer.spell(lattice.words[FINAL + 1 :], whole=as_kaldi)]
        lattice, labels = label_arcs(lattice, pieces)
        return Labelled(lattice, hoist_labels(lattice, labels))

    def _compose(self, ngrams: Mixture, batch: list[Labelled]) -> Iterator[Scored | None]:
        settings, has_network = self.settings, self.mixture.spans_sentences
        if settings.exact or (self.wanted is Wanted.ALL_PATHS and not has_network):
            return compose(ngrams, self.table, batch)
        token_beam = lattice_pruning.while_composing(ngrams, settings, has_network=has_network)
        return compose(ngrams, self.table, batch, token_beam)

    def _take_composed(self, job: Job, scored: Scored | None, ngrams: Mixture) -> None:
        if not scored:
            job.fault = job.utterance.error(TOO_LARGE)
        elif self.mixture.spans_sentences:
            guide = scored.rescored(ngrams, self.settings).scores()
            job.work = Guided(scored.lattice, scored.labels, guide)
        else:
            job.work = scored

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            logger.warning(message)
