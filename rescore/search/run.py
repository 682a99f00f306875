"""One whole run: search, decide, count."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from rescore.errors import name_some
from rescore.formats.collection import Collection
from rescore.lattice.labels import NO_LABEL
from rescore.lattice.paths import best_path, best_words
from rescore.lattice.utterance import Utterance
from rescore.lm.table import END
from rescore.metrics.evaluation import Evaluation
from rescore.metrics.oracle import oracle_errors
from rescore.metrics.wer import WordErrors
from rescore.search.jobs import Job
from rescore.search.search import Search
from rescore.spool import Spool

logger = logging.getLogger(__name__)

HIGH_UNKNOWN_RATE = 10.0  # percent


@dataclass
class Tally:
    """What became of the utterances of a run. The errors are by id, for those with a reference."""

    changed: int = 0
    passed_through: list[str] = field(default_factory=list)
    words: int = 0
    unknown: Counter[str] = field(default_factory=Counter)
    has_alternatives: bool = False
    lacks_lm: bool = False
    kaldi_scale: float | None = None  # at which the first pass was ranked
    first_pass: dict[str, WordErrors] = field(default_factory=dict)
    rescored: dict[str, WordErrors] = field(default_factory=dict)
    oracle: dict[str, WordErrors] = field(default_factory=dict)
    static: dict[str, WordErrors] = field(default_factory=dict)  # had the models not adapted

    @property
    def unknown_rate(self) -> float:
        return 100 * self.unknown.total() / max(self.words, 1)


class Run:
    def __init__(
        self, search: Search, evaluation: Evaluation | None = None, *, keep_going: bool = False
    ) -> None:
        self.search, self.evaluation, self.keep_going = search, evaluation, keep_going
        self.tally = Tally()

    def results(
        self, collection: Collection, reduce: Callable[[Utterance], Utterance]
    ) -> Iterator[Utterance]:
        """Rescores everything first, and then gives the results in the order of the input."""
        results: Spool[Utterance] = Spool()
        for job in self.search.score(collection):
            results[job.index] = result = reduce(self.finish(job))
            self.count(job.utterance, result)
            self.count_static(job, reduce)
        self.warn()
        return map(results.__getitem__, range(len(results)))

    def finish(self, job: Job) -> Utterance:
        if job.fault:
            if not self.keep_going:
                raise job.fault
            logger.warning("%s; %s", job.fault, job.utterance.fate)
            self.tally.passed_through.append(job.utterance.id)
            return job.utterance
        lattice = job.scored.rescored(self.search.mixture, self.search.settings)
        path = best_path(lattice)
        labels = job.scored.labels[path]
        self.tally.words += int(np.count_nonzero((labels != NO_LABEL) & (labels != END)))
        unknown = labels[~job.scored.known[path].any(1)].tolist()
        self.tally.unknown.update(self.search.table.spellings[label] for label in unknown)
        holds_old_lm = job.utterance.holds_old_lm and not self.search.old_lm
        return replace(job.utterance, lattice=lattice, holds_old_lm=holds_old_lm, is_rescored=True)

    def count(self, original: Utterance, result: Utterance, heard: list[str] | None = None) -> None:
        """`heard` is the recogniser's transcript, for a lattice whose best path is not that."""
        tally, key = self.tally, original.id
        before = best_words(original.lattice) if heard is None else heard
        after = best_words(result.lattice)
        tally.changed += before != after
        tally.has_alternatives |= not original.lattice.is_one_path
        tally.lacks_lm |= original.lattice.lacks_lm and bool(before)
        if original.holds_old_lm:
            tally.kaldi_scale = original.lattice.weights.lm_scale
        if (evaluation := self.evaluation) and key in evaluation.references:
            tally.first_pass[key] = evaluation.count(key, before)
            tally.rescored[key] = evaluation.count(key, after)
            tally.oracle[key] = oracle_errors(
                evaluation.references[key], original.lattice, evaluation.comparison
            )

    def count_static(
        self, job: Job, reduce: Callable[[Utterance], Utterance] = lambda whole: whole
    ) -> None:
        key = job.utterance.id
        if job.static and self.evaluation and key in self.evaluation.references:
            lattice = job.static.rescored(self.search.mixture, self.search.settings)
            result = reduce(replace(job.utterance, lattice=lattice))
            self.tally.static[key] = self.evaluation.count(key, best_words(result.lattice))

    def warn(self) -> None:
        tally = self.tally
        if tally.unknown_rate > HIGH_UNKNOWN_RATE:
            commonest = name_some([word for word, _ in tally.unknown.most_common()])
            logger.warning(
                "%.1f%% of the words are unknown to the models, such as %s; "
                "do their language and spelling suit this speech?",
                tally.unknown_rate,
                commonest,
            )
        if not tally.has_alternatives:
            logger.warning(
                "no utterance has more than one hypothesis, so there was nothing to choose"
            )
        if tally.kaldi_scale is not None and self.evaluation:
            logger.info(
                "the first pass is the best path at LMWT %g; --first-pass-scale sets that",
                tally.kaldi_scale,
            )
        if tally.lacks_lm and self.evaluation:
            logger.warning(
                "these lattices have no LM scores, so their first pass is not the recogniser's "
                "transcript; compare with that by `rescore wer --against`"
            )
