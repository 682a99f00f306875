"""The pipeline: from lattices to lattices that every model has scored.

Each type of work, and the stages that turn it into the next:

    Lattice     decode or cut, prune, take out the old LM, add corrections
    Labelled    boost, n-gram pass
    Estimated   prune, expand histories, push forward
    Scored      n-best stage, adapt, apply the weights, rewrite
    Rescored
"""

import copy
import itertools
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from rescore.config import Config
from rescore.decode.decoder import Decoder
from rescore.decode.phrases import USUAL_WEIGHT
from rescore.formats.audio import AudioUtterance
from rescore.formats.kaldi.symbols import Symbols
from rescore.lattice.cuts import cut_if_long, joined
from rescore.lattice.lattice import Column, Lattice
from rescore.lattice.paths import DEFAULT_PATHS, hoist_labels
from rescore.lattice.phrases import recased
from rescore.lattice.utterance import Utterance
from rescore.lm.adaptive.session import AdaptiveSession
from rescore.lm.interface import BATCH_TOKENS, LanguageModel
from rescore.lm.loading import load_model
from rescore.lm.mixture import Mixing, Mixture, Reversed, default_weights
from rescore.lm.names import ON_CPU, Placement, Pretrained
from rescore.lm.normalizer import Normalizer
from rescore.parallel.executor import WHOLE, Shards
from rescore.pipeline.adaptation import Adapter, read_notes
from rescore.pipeline.boosting import Booster, with_bonuses, with_boost
from rescore.pipeline.cascade import Cascade
from rescore.pipeline.correction.stage import Corrector, LearnedTables, likely_paths, numbered
from rescore.pipeline.jobs import (
    SEARCHED,
    Estimated,
    Faults,
    Job,
    Labelled,
    Rescored,
    Scored,
    Session,
    as_jobs,
    in_batches,
    joined_scores,
    with_context,
)
from rescore.pipeline.nbest_stage import NbestStage, score_lazily
from rescore.pipeline.ngram_stage import OldLm, ngram_pass
from rescore.pipeline.pruning import by_first_pass, expanded, pruned_lists
from rescore.pipeline.push_forward import PushForward
from rescore.pipeline.weighting import with_profile
from rescore.text.phrases import read_phrases

logger = logging.getLogger(__name__)

_MOST_OWN_BOOSTERS = 100  # about as many as a task has utterances
_COMPOSED_TOGETHER = 100_000  # arcs, before they are split
_BEAMS_AFTER_A_NETWORK = 0.5  # for the shortlist; a network ranks paths better than an n-gram


class Wanted(Enum):
    """How much of the result is wanted. The less it is, the more the pipeline may skip."""

    ALL_PATHS = auto()
    LIKELY_PATHS = auto()  # as for confidences; a list is still scored whole
    BEST_PATH_AND_SCORES = auto()  # as for `tune --report`
    BEST_PATH = auto()

    @property
    def is_one_path(self) -> bool:
        """Whether a list may lose the hypotheses that cannot win."""
        return self in (Wanted.BEST_PATH_AND_SCORES, Wanted.BEST_PATH)


class Pipeline:
    """Rescores lattices with the models and settings of a `Config`.

    >>> from rescore.lattice.nbest import by_rank
    >>> from rescore.pipeline.jobs import alone
    >>> from rescore.utils.bundled import MODELS
    >>> pipeline = Pipeline.load(Config(models=(MODELS / "english.bin",), lm_scale=1.0))
    >>> utterance = Utterance("first", by_rank(["once upon a thyme", "once upon a time"]))
    >>> [rescored] = pipeline.rescore([alone(utterance)])
    >>> rescored.lattice.spell(rescored.best_path)
    ['once', 'upon', 'a', 'time']
    """

    def __init__(
        self,
        config: Config,
        mixture: Mixture,
        old_lm: OldLm | None = None,
        wanted: Wanted = Wanted.ALL_PATHS,
        tables: LearnedTables | None = None,  # in the place of the config's files
        listed: Mapping[str, float | None] | None = None,  # in the place of its boost list's
    ) -> None:
        self.config, self.mixture, self.old_lm, self.wanted = config, mixture, old_lm, wanted
        self.forget_spellings()
        self._warnings: set[str] = set()
        self.booster, tables = None, tables or LearnedTables.read(config)
        listed = listed or (read_phrases(config.boost) if config.boost else {})
        # `boost_weight` is for the user's list alone.
        if listed := {**dict.fromkeys(tables.phrases, USUAL_WEIGHT), **listed}:
            path = config.boost or config.corrections
            self.booster = Booster(listed, config.boost_weight, self._normalizer, path)
        self._own_boosters: dict[tuple[tuple[str, float | None], ...], Booster] = {}
        booster = self.booster
        self._decoder = Decoder(booster.bonuses, booster.trie) if booster else Decoder({})
        self._corrector = Corrector(config, self.booster, tables)
        self._notes = config.adapt_text and read_notes(
            config.adapt_text, self.search_mixture, config.unit
        )

    @classmethod
    def load(
        cls,
        config: Config,
        symbols: Symbols | None = None,
        wanted: Wanted = Wanted.ALL_PATHS,
        shards: Shards = WHOLE,
        *,
        is_small_job: bool = False,
    ) -> "Pipeline":
        """Loads the models that the config names. `symbols` spell the word ids of an old LM."""
        mixture = load_mixture(config, shards, is_small_job=is_small_job)
        old_lm = OldLm(config.old_lm, symbols) if config.old_lm else None
        return cls(config, mixture, old_lm, wanted)

    def rescore(
        self, jobs: Iterable[Job[Lattice]], session: Session | None = None
    ) -> Iterator[Rescored]:
        """Runs every stage. The jobs come in the order spoken; those with faults end last.

        With a `session`, there is one job, which goes on from it and adds to it.
        """
        faults: Faults = []
        return self.finish(self.score(jobs, faults, session), faults, session)

    def score(
        self, jobs: Iterable[Job[Lattice]], faults: Faults, session: Session | None = None
    ) -> Iterator[Job[Scored]]:
        """Runs every stage before adaptation. A job that fails moves to `faults`."""
        estimated = expanded(self.estimate(jobs, faults), self.config, faults)
        if self.wanted.is_one_path and self.can_prune_lists:
            estimated = pruned_lists(estimated, self.mixture.ngram_part(), self.config, self.table)
        scored = self.push_forward(estimated if session else with_context(estimated), session)
        return self._nbest_stage(scored, session) if self.has_nbest_stage else scored

    def finish(
        self, jobs: Iterable[Job[Scored]], faults: Faults, session: Session | None = None
    ) -> Iterator[Rescored]:
        """Adapts, and applies the weights. The jobs with faults come last."""
        if self.config.adapts:
            adapter = Adapter(self._prepared, self.mixture, self.config, self.table)
            jobs = adapter.adapt(jobs, session)
        for _, segments in itertools.groupby(jobs, lambda job: job.index):
            done = list(segments)
            if all(each.index != done[0].index for each in faults):
                yield self._rescored(done)
        for each in {each.index: each for each in faults}.values():
            read = each.whole or each.utterance
            yield Rescored(each.index, each.recording, read, read.lattice, each.work, read.lattice)

    def estimate(
        self, jobs: Iterable[Job[Lattice]], faults: Faults
    ) -> Iterator[Job[Estimated | Scored]]:
        """Runs the stages up to and including the n-gram pass."""
        for batch in in_batches(self._pruned(self._in_segments(jobs), faults), _COMPOSED_TOGETHER):
            lattices = self.old_lm.take_out(batch, faults) if self.old_lm else batch
            labelled = list(map(self._labelled, self._corrected(list(lattices))))
            labelled = list(self._boosted(labelled, faults))
            if ngrams := self._corrector.ngrams:
                column = Column.NGRAM_FEATURES
                labelled = list(with_bonuses(ngrams, column, labelled, self.table, faults))
            is_whole = self.wanted is Wanted.ALL_PATHS
            yield from ngram_pass(
                labelled, self.mixture, self.config, self.table, faults, keeps_all_paths=is_whole
            )

    def push_forward(
        self, jobs: Iterable[Job[Estimated | Scored]], session: Session | None = None
    ) -> Iterator[Job[Scored]]:
        """Scores the estimated lattices with `search_mixture`, in batches."""
        states, adapts = session.states if session else {}, self.config.adapts
        stage = PushForward(self.search_mixture, self.table, states.get(SEARCHED), traced=adapts)
        score: Callable[..., list[Scored]] = partial(self._pushed, stage)
        if self._may_cascade and not session:
            score = Cascade(self.mixture, self.config, self.table).score
        for batch in in_batches(jobs, BATCH_TOKENS):
            waiting = [(x.work, x.follows) for x in batch if isinstance(x.work, Estimated)]
            scored = iter(score(*zip(*waiting, strict=True)) if waiting else ())
            states[SEARCHED] = stage.carried
            yield from (
                x.holding(x.work if isinstance(x.work, Scored) else next(scored)) for x in batch
            )

    def recognised(self, utterance: AudioUtterance) -> AudioUtterance:
        """The utterance with what its recogniser gives, for those who rescore it many times."""
        decoder, config = self._decoder_for(utterance), self.config.for_shortlist()
        found = decoder.recognise(utterance, self.search_mixture, config)
        return replace(utterance, recognition=found)

    def booster_for(self, utterance: Utterance) -> Booster | None:
        """The config's boost list, with any phrases that a manifest gives this utterance."""
        if not utterance.phrases:
            return self.booster
        if (key := tuple(utterance.phrases.items())) not in self._own_boosters:
            if len(self._own_boosters) == _MOST_OWN_BOOSTERS:
                del self._own_boosters[next(iter(self._own_boosters))]
            listed = {**(self.booster.listed if self.booster else {}), **utterance.phrases}
            weight = self.config.boost_weight
            self._own_boosters[key] = Booster(listed, weight, self._normalizer, utterance.path)
        return self._own_boosters[key]

    def forget_spellings(self) -> None:
        """Starts a new word table, so that a long-lived pipeline does not grow with new words."""
        self._normalizer = Normalizer(self.mixture, self.config.unit)
        self.table = self._normalizer.table

    def unknown_words(self, utterance: Utterance, tokens: list[str]) -> tuple[int, list[str]]:
        """How many words the models score for these tokens, and those that none of them knows."""
        spelled = self._normalizer.spell(tokens, whole=self._keeps_tokens_whole(utterance))
        labels = [label for entries in spelled for label in entries]
        return len(labels), [
            self.table.spellings[x] for x in labels if self._normalizer.is_unknown(x)
        ]

    def reweighted(self, config: Config, wanted: Wanted | None = None) -> "Pipeline":
        """The same models and word table, under other settings."""
        other = copy.copy(self)
        other.config, other.mixture = config, mixture_of(config, self.mixture.models)
        other.wanted = wanted or self.wanted
        vars(other).pop("_prepared", None)
        return other

    def with_tables(self, tables: LearnedTables) -> "Pipeline":
        """The same, with other learned tables. Their phrases are not boosted."""
        other = copy.copy(self)
        other._corrector = Corrector(self.config, self.booster, tables)
        return other

    def with_models_of(self, config: Config) -> "Pipeline":
        """A new pipeline, with some of the models that this one has loaded."""
        loaded = dict(zip(self.config.models, self.mixture.models, strict=True))
        mixture = mixture_of(config, [loaded[name] for name in config.models])
        return Pipeline(config, mixture, self.old_lm, self.wanted)

    @property
    def adds_arcs(self) -> bool:
        """Whether words can enter that the recogniser did not offer."""
        return self._corrector.adds_arcs

    @property
    def can_prune_lists(self) -> bool:
        """Whether lists may be shortened before the networks see them.

        The n-best stage draws up a shortlist of its own, and n-gram models alone need none.
        """
        return self.mixture.spans_sentences and not (self.config.exact or self.has_nbest_stage)

    @property
    def can_score_lazily(self) -> bool:
        """Whether a pretrained model may stop once it knows the winner.

        Adaptation comes later, and might make a contest close that was not.
        """
        has_pretrained = any(isinstance(name, Pretrained) for name in self.config.models)
        return has_pretrained and not (self.config.exact or self.config.adapts)

    @property
    def costly_columns(self) -> list[int]:
        """The pretrained models' columns, if other models can draw up a shortlist for them."""
        names, backward = self.config.models, self.mixture.mixing.reversed_columns
        costly = [column for column, name in enumerate(names) if isinstance(name, Pretrained)]
        return costly if len(costly) + len(backward) < len(names) else []

    @property
    def has_nbest_stage(self) -> bool:
        """Whether some model scores only whole hypotheses, after the others."""
        return bool(self.costly_columns or self.mixture.mixing.reversed_columns)

    @property
    def search_mixture(self) -> Mixture:
        """The mixture as it is before the n-best stage."""
        mixture = self.mixture
        if self.config.shortlist:
            mixture = mixture_of(self.config.for_shortlist(), mixture.models)
        return mixture.before_nbest_stage(self.costly_columns)

    @cached_property
    def _prepared(self) -> AdaptiveSession:
        prepared = AdaptiveSession(self.mixture, self.config.rule)
        if self._notes:
            prepared.study(*self._notes)
        return prepared

    def _decoder_for(self, utterance: Utterance) -> Decoder:
        if (booster := self.booster_for(utterance)) and booster is not self.booster:
            return self._decoder.with_bonuses(booster.bonuses, booster.trie)
        return self._decoder

    def _in_segments(self, jobs: Iterable[Job[Lattice]]) -> Iterator[Job[Lattice]]:
        """N-gram models score a lattice of any length exactly, so only networks need it cut."""
        config, mixture = self.config, self.search_mixture
        may_cut = self.mixture.spans_sentences and not config.exact
        for job in jobs:
            if job.utterance.to_decode:
                decoder = self._decoder_for(job.utterance)
                read, segments = decoder.decode(job.utterance, mixture, config.for_shortlist())
                yield from as_jobs(replace(job, utterance=read), segments, config.context)
            elif may_cut and len(segments := cut_if_long(job.work)) > 1:
                yield from as_jobs(job, segments, config.context)
            else:
                yield job

    @property
    def _may_cascade(self) -> bool:
        """Adaptation needs every score, and a pretrained model has its own way to skip."""
        skips_already = self.can_score_lazily or self.config.adapts
        return self.wanted is Wanted.BEST_PATH and self.can_prune_lists and not skips_already

    @property
    def _wants_only_winners(self) -> bool:
        return self.wanted is Wanted.BEST_PATH and self.can_score_lazily

    def _pushed(
        self, stage: PushForward, batch: Sequence[Estimated], follows: Sequence[bool]
    ) -> list[Scored]:
        config, mixture = self.config, self.mixture
        if self._wants_only_winners and all(isinstance(x, Pretrained) for x in config.models):
            return score_lazily(
                stage, batch, follows, lambda _, x: x.rescored(mixture, config), config
            )
        return stage.score(batch, follows)

    def _rescored(self, segments: list[Job[Scored]]) -> Rescored:
        first, scored = segments[0], joined_scores([job.work for job in segments])
        read, lattice = first.whole or first.utterance, scored.rescored(self.mixture, self.config)
        choices = read.lattice
        if read.to_decode:
            choices = joined([job.utterance.lattice for job in segments])
        if rewriter := self._corrector.rewriter:
            lattice, scored = rewriter.lattices(lattice, scored)
        if booster := self.booster_for(read):
            lattice = recased(lattice, booster.names)
        return Rescored(first.index, first.recording, read, lattice, scored, choices)

    def _pruned(self, jobs: Iterable[Job[Lattice]], faults: Faults) -> Iterator[Job[Lattice]]:
        """The networks will see only the best paths, so the stages before can skip the worst."""
        for job in jobs:
            if job.utterance.holds_old_lm and not self.old_lm:
                self._warn("the old LM stays in these lattices, under the new one; give --old-lm")
            if job.utterance.damage:
                faults.append(job.failing(job.utterance.damage.reason))
            elif job.utterance.to_decode:  # its search has pruned it
                yield job
            elif self.mixture.spans_sentences and not (self.config.exact or job.work.is_tree):
                yield job.holding(self._by_first_pass(job.work))
            else:
                yield job

    def _by_first_pass(self, lattice: Lattice) -> Lattice:
        if self.wanted is Wanted.ALL_PATHS and self.has_nbest_stage:
            self._warn(
                f"with a right-to-left or pretrained model, a lattice keeps {DEFAULT_PATHS} paths"
            )
        if not lattice.lacks_lm:
            bonus = self.booster.largest_bonus if self.booster else 0.0
            return by_first_pass(lattice, self.config, bonus)
        if not self.mixture.ngram_part():
            self._warn("these lattices have no LM scores to guide the pruning; add an n-gram model")
        return lattice

    def _keeps_tokens_whole(self, utterance: Utterance) -> bool:
        return self.config.raw_unk and utterance.holds_old_lm  # as Kaldi does

    def _corrected(self, batch: list[Job[Lattice]]) -> Iterator[Job[Lattice]]:
        """A lattice without LM scores needs an n-gram pass first, to find its best paths."""
        # Tuning wants likely paths, and may try the list terms on the scores that it keeps.
        may_be_cautious = self.config.is_cautious or self.wanted is Wanted.LIKELY_PATHS
        traced = [
            self._labelled(replace(job, work=numbered(job.work), index=at))
            for at, job in enumerate(batch)
            if self._corrector.adds_arcs_to(job.utterance)
            if job.work.lacks_lm and not job.work.is_tree
        ]
        paths = likely_paths(traced, self.mixture, self.config, self.table)
        for at, job in enumerate(batch):
            lattice = with_profile(job.work) if may_be_cautious else job.work
            yield job.holding(self._corrector.corrected(job.utterance, lattice, paths.get(at)))

    def _boosted(self, batch: list[Job[Labelled]], faults: Faults) -> Iterator[Job[Labelled]]:
        def booster_of(job: Job[Labelled]) -> Booster | None:
            is_paid = Column.STEERING in job.work.lattice.columns  # by its search
            return None if is_paid else self.booster_for(job.utterance)

        for booster, jobs in itertools.groupby(batch, booster_of):
            if booster:
                yield from with_boost(booster, list(jobs), self.config, self.table, faults)
            else:
                yield from jobs

    def _labelled(self, job: Job[Lattice]) -> Job[Labelled]:
        whole = self._keeps_tokens_whole(job.utterance)
        lattice, labels = self._normalizer.label(job.work, whole=whole)
        return job.holding(Labelled(lattice, hoist_labels(lattice, labels)))

    def _nbest_stage(
        self, jobs: Iterable[Job[Scored]], session: Session | None
    ) -> Iterator[Job[Scored]]:
        mixture, beam = self.search_mixture, math.inf
        if self.costly_columns and not (self.wanted is Wanted.ALL_PATHS or self.config.exact):
            weights = np.array(mixture.mixing.weights)
            is_led_by_networks = weights[list(mixture.heads())].sum() >= weights.sum() / 2
            beam = self.config.beam * (_BEAMS_AFTER_A_NETWORK if is_led_by_networks else 1)
        final = (self.mixture, self.config) if self._wants_only_winners else None
        stage = NbestStage(mixture, self.config.for_shortlist(), self.table, beam, final)
        return stage.score(jobs, session or Session())

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            logger.warning(message)


def load_mixture(config: Config, shards: Shards = WHOLE, *, is_small_job: bool = False) -> Mixture:
    """Loads the config's models as one mixture. A small job does without torch if it can."""
    placement = Placement(config.device, config.precision, shards)
    if is_small_job and placement == ON_CPU and _can_avoid_torch(config):
        placement = Placement(avoids_torch=True)
    return mixture_of(config, [load_model(name, placement) for name in config.models])


def mixture_of(config: Config, models: Sequence[LanguageModel[Any]]) -> Mixture:
    """Mixes models that are already loaded, by the config's weights and other settings."""
    shares = config.weights or default_weights(models)
    mixing = Mixing(
        tuple(share / sum(shares) for share in shares),
        config.log_linear,
        config.unseen_words,
        config.raw_unk,
        config.exponents or (),
        tuple(column for column, model in enumerate(models) if isinstance(model, Reversed)),
        config.cache_weight if config.adapts else 0.0,
    )
    return Mixture(models, mixing)


def _can_avoid_torch(config: Config) -> bool:
    """Adaptation needs it, and so does any model that is not a file of ours."""
    return not config.adapts and all(isinstance(name, Path) for name in config.models)
