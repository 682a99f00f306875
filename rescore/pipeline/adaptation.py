"""Adaptation: scoring each utterance again, after learning from notes and other transcripts."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np

from rescore.config import Config
from rescore.lattice.lattice import FINAL, NO_WORD, Column, Lattice, Weights
from rescore.lattice.mbr import TooLongError, mbr_decode
from rescore.lattice.paths import NO_LABEL, best_path
from rescore.lm.adaptive.session import AdaptiveSession, TracedWords
from rescore.lm.chains import score_text
from rescore.lm.interface import BATCH_TOKENS, END, UNKNOWN, Forest, WordTable
from rescore.lm.mixture import Mixture
from rescore.lm.normalizer import Normalizer
from rescore.pipeline.jobs import Estimated, Job, Scored, Session
from rescore.pipeline.push_forward import history_tree
from rescore.pipeline.recurring import RareWordCache
from rescore.text.sentences import read_sentences
from rescore.utils.arrays import Floats, Ints
from rescore.utils.errors import InputError
from rescore.utils.spool import Spool

Jobs: TypeAlias = Iterator[Job[Scored]]


class Adapter:
    """The adaptation stage. Each block starts from `prepared`, which knows the user's notes."""

    def __init__(
        self, prepared: AdaptiveSession, mixture: Mixture, config: Config, table: WordTable
    ) -> None:
        self._table = table
        self._prepared, self._mixture, self._config = prepared, mixture, config

    def adapt(self, jobs: Iterable[Job[Scored]], session: Session | None) -> Iterator[Job[Scored]]:
        """Dynamic evaluation (Mikolov et al. 2010), on the rescored transcripts."""
        if session:
            session.adaptive = session.adaptive or self._prepared.fresh()
            sweep = partial(self._sweep, adaptive=session.adaptive)
            yield from self._with_rare_words(iter(jobs), session.rare, sweep)
            return
        for _, block in itertools.groupby(jobs, lambda job: job.block):
            yield from self._with_rare_words(block, RareWordCache(), self._sweeps)

    def _with_rare_words(
        self, jobs: Jobs, cache: RareWordCache, adapt: Callable[[Jobs], Jobs]
    ) -> Jobs:
        """For audio, the cache pays before `adapt` runs, so the models learn what it mended."""
        config, first = self._config, list(itertools.islice(jobs, 1))
        jobs = itertools.chain(first, jobs)
        is_audio = any(job.utterance.to_decode == "audio" for job in first)
        if not (is_audio and config.dynamic and config.cache_weight):
            yield from adapt(jobs)
            return
        static = list(jobs)
        lattices = [job.work.rescored(self._mixture, config) for job in static]
        paid = map(_with_bonuses, static, cache.add(lattices, config.cache_weight))
        for job, before in zip(adapt(paid), static, strict=True):
            yield job.holding(replace(job.work, static=before.work))

    def _sweeps(self, block: Jobs) -> Jobs:
        adapted = self._sweep(block, self._prepared.fresh())
        if not (self._config.second_sweep and self._config.dynamic):
            return adapted
        return _last_first(self._sweep(_last_first(adapted), self._prepared.fresh(), backward=True))

    def _sweep(
        self, jobs: Iterable[Job[Scored]], adaptive: AdaptiveSession, *, backward: bool = False
    ) -> Iterator[Job[Scored]]:
        for job in jobs:
            if backward or not job.follows:
                adaptive.forget_context()
            adapted = self._adapted(job.work.static or job.work, adaptive)
            if job.work.static:
                adapted = _from_both_sides(job.work, adapted)
            if self._config.dynamic or adaptive.networks:
                self._learn(adapted, adaptive)
            yield job.holding(adapted)

    def _adapted(self, static: Scored, adaptive: AdaptiveSession) -> Scored:
        arcs = np.flatnonzero(static.labels != NO_LABEL)
        traced = TracedWords(self._table, static.labels, static.traces)
        logp, recalled = static.logp.copy(), np.zeros((len(static.labels), 2))
        logp[arcs], recalled[arcs] = adaptive.score(
            traced if len(arcs) == len(logp) else traced.take(arcs), logp[arcs]
        )
        if adaptive.networks:  # they push forward again, with the static scores as the estimate
            estimate = static.rescored(self._mixture, self._config).scores()
            parent, word, nodes, _ = history_tree(
                Estimated(static.lattice, static.labels, estimate)
            )
            for column, network in adaptive.networks.items():
                logp[arcs, column] = network.score(Forest(parent, word, self._table))[nodes[arcs]]
        return replace(static, logp=logp, recalled=recalled, static=static)

    def _learn(self, scored: Scored, adaptive: AdaptiveSession) -> None:
        lattice = scored.rescored(self._mixture, self._config)
        path = best_path(lattice)
        arcs = path[scored.labels[path] != NO_LABEL]
        weights = None
        if self._config.dynamic:
            weights = 1.0 * (scored.labels[arcs] != UNKNOWN)  # <unk> is no one word that may recur
            if self._config.posteriors:
                weights[:-1] *= _posteriors(lattice, scored.labels)  # the last ends the sentence
        adaptive.observe(TracedWords(self._table, scored.labels, scored.traces).take(arcs), weights)


def read_notes(path: Path, mixture: Mixture, unit: str) -> tuple[TracedWords, Floats]:
    """The words of `--adapt-text`, and `[tokens]` of their log-probabilities.

    The file is prose, or has a sentence on each line.
    """
    normalizer, sentences, tokens = Normalizer(mixture, unit), [], 0
    for words in filter(None, read_sentences(path, mixture.rules_version or 1)):
        sentences.append(list(itertools.chain.from_iterable(normalizer.spell(words))))
        if (tokens := tokens + len(sentences[-1]) + 1) > BATCH_TOKENS:
            message = f"it has over {BATCH_TOKENS:,} words; use --text, or `train rnn --init`"
            raise InputError(message, path)
    if not any(sentences):
        raise InputError("the file has no words", path)
    [(forest, scores, _)] = score_text(mixture, sentences, normalizer.table)
    return TracedWords(forest.table, forest.word, scores.traces), mixture.mix(
        scores.logp, scores.known
    )


def _with_bonuses(job: Job[Scored], bonuses: Floats) -> Job[Scored]:
    """A CTC model's lattices are left alone: its search has no column on its own scale."""
    if Column.STEERING not in (lattice := job.work.lattice).columns:
        return job
    return job.holding(replace(job.work, lattice=lattice.with_column(Column.STEERING, bonuses)))


def _from_both_sides(forward: Scored, backward: Scored) -> Scored:
    """The networks' two opinions are averaged, and the two caches are one."""
    assert forward.recalled is not None and backward.recalled is not None
    logp = np.logaddexp(forward.logp, backward.logp) - np.log(2)
    return replace(forward, logp=logp, recalled=forward.recalled + backward.recalled)


def _posteriors(lattice: Lattice, labels: Ints) -> Floats | float:
    """For each word that the models score on the best path."""
    word = np.where(labels > END, labels + FINAL, np.where(lattice.word == FINAL, FINAL, NO_WORD))
    of_labels = replace(
        lattice,
        word=word,
        first_pass=lattice.scores() / lattice.weights.unit,
        weights=Weights(),
        times=None,
        confidence=None,
        columns={},  # `scores` has them
    )
    try:
        confidence = mbr_decode(of_labels, minimise_risk=False).confidence
    except TooLongError:
        confidence = None
    return 1.0 if confidence is None else confidence[:-1]


def _last_first(jobs: Iterable[Job[Scored]]) -> Iterator[Job[Scored]]:
    spool: Spool[Job[Scored]] = Spool()
    for place, job in enumerate(jobs):
        spool[place] = job
    return map(spool.__getitem__, reversed(range(len(spool))))
