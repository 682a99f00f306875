"""What a run asks for, and what became of its utterances. Both can go to another process."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from rescore.config import Config
from rescore.formats.kaldi.symbols import Symbols
from rescore.formats.output import Reduction
from rescore.metrics.evaluation import Evaluation
from rescore.metrics.wer import WordErrors, total
from rescore.parallel.executor import WHOLE, Shards
from rescore.pipeline.confidence.model import Examples
from rescore.pipeline.pipeline import Pipeline, Wanted
from rescore.utils.errors import name_some

logger = logging.getLogger(__name__)

HIGH_UNKNOWN_RATE = 10.0  # percent


@dataclass(frozen=True)
class RunSpec:
    """What a worker needs to rescore utterances and evaluate them."""

    config: Config
    symbols: Symbols | None = None
    keep_going: bool = False
    evaluation: Evaluation | None = None
    reduction: Reduction = field(default_factory=Reduction)
    explains: bool = False  # each utterance's scores, for a report
    calibrates: bool = False  # its statistics then have examples, in the place of confidences
    is_small_job: bool = False  # so that importing torch would be much of its time

    @property
    def wants_confidences(self) -> bool:
        """Whether each transcript's word confidences must be found."""
        return (self.reduction.has_confidences or self.explains) and not self.calibrates

    def pipeline(self, shards: Shards = WHOLE) -> Pipeline:
        """Loads the models, in a pipeline that skips whatever the output does not need."""
        wanted = Wanted.LIKELY_PATHS if self.reduction.is_one_path else Wanted.ALL_PATHS
        if self.reduction.is_best_path and not self.wants_confidences:
            wanted = Wanted.BEST_PATH
        return Pipeline.load(
            self.config, self.symbols, wanted, shards, is_small_job=self.is_small_job
        )


@dataclass(frozen=True, slots=True)
class PathScores:
    """One transcript's scores, in natural logs. Only `total` is weighted.

    None is a score that does not exist.
    """

    models: list[float]
    mixture: float
    recogniser: float | None = None
    old_lm: float | None = None
    graph: float | None = None
    total: float | None = None


@dataclass(frozen=True, slots=True)
class Explanation:
    """Why an utterance changed: the scores of `before`, and then of `after` if it differs."""

    before: list[str]
    after: list[str]
    lm_scale: float
    word_penalty: float
    searched: list[PathScores | None]  # None: the search did not score that transcript
    alone: list[PathScores]  # only then: each as a sentence by itself
    spans: Sequence[Sequence[float]] = ()  # for audio: the start and end of each token of `after`


@dataclass(frozen=True, slots=True)
class WordConfidences:
    """A transcript's confidence in each token, and with a reference, its `Marks`."""

    values: list[float]
    token: list[int]
    is_correct: list[bool]


@dataclass(frozen=True, slots=True)
class Corrected:
    """Words of the transcript that the recogniser did not offer there."""

    heard: str  # the recogniser's words; a table of corrections has the same key
    written: str
    rules: dict[str, float]  # with their weights


@dataclass(frozen=True, slots=True)
class UtteranceStats:
    """What became of one utterance. Progress files store these fields by name."""

    index: int  # in the input
    id: str
    recording: str
    is_changed: bool
    is_passed_through: bool
    words: int
    unknown: list[str]
    has_alternatives: bool
    lacks_lm: bool
    kaldi_scale: float | None  # at which the first pass was ranked
    # With a reference: of `first_pass`, `rescored` and `oracle`; and `static`, if models adapted.
    errors: dict[str, WordErrors]
    explanation: Explanation | None = None  # for a report
    untuned: tuple[str, float] | None = None  # the reason for this list's LM scale, and that scale
    confidences: WordConfidences | None = None  # if the output or a report has them
    corrections: Sequence[Corrected] = ()
    phrases: Sequence[str] = ()  # of the boost list, that the transcript holds
    examples: Examples | None = None  # for tuning, which keeps no progress


def on_listed(system: str) -> str:
    """The key, in `UtteranceStats.errors`, of a system's errors on the boost list's words."""
    return f"{system}_listed"


class RunReport:
    """The statistics of each utterance, in the order of the input, and their totals."""

    def __init__(self, utterances: Iterable[UtteranceStats]) -> None:
        self.utterances = sorted(utterances, key=lambda stats: stats.index)
        self.unknown = Counter(word for stats in self.utterances for word in stats.unknown)

    @property
    def unknown_rate(self) -> float:
        """The percentage of words that no model knows."""
        return 100 * self.unknown.total() / max(sum(each.words for each in self.utterances), 1)

    def errors(self, system: str) -> dict[str, WordErrors]:
        """A system's errors by id, for the utterances with a reference."""
        return {each.id: each.errors[system] for each in self.utterances if system in each.errors}

    def listed_errors(self, system: str) -> dict[str, WordErrors]:
        """As `errors`, but only on the words of the boost list. Empty without a list."""
        return self.errors(on_listed(system))

    def total(self, system: str) -> int:
        """A system's number of errors."""
        return total(self.errors(system).values()).errors

    def marked_confidences(self) -> tuple[list[float], list[bool]]:
        """Each word's confidence, and whether it is right, where both are known."""
        known = [each.confidences for each in self.utterances if each.confidences]
        values = [each.values[token] for each in known for token in each.token]
        return values, [is_correct for each in known for is_correct in each.is_correct]

    def warnings(self) -> Iterator[str]:
        """Messages about what may make the results misleading."""
        if self.unknown_rate > HIGH_UNKNOWN_RATE:
            some = name_some([word for word, _ in self.unknown.most_common()])
            yield (
                f"{self.unknown_rate:.1f}% of the words are unknown to the models, such as {some}; "
                "do their language and spelling suit this speech?"
            )
        if self.utterances and not any(each.has_alternatives for each in self.utterances):
            yield (
                "no utterance has more than one hypothesis, so there was nothing to choose; ask "
                "for alternatives (Google: maxAlternatives, AWS: ShowAlternatives, Azure: detailed "
                "format, Deepgram: alternatives, Vosk: SetMaxAlternatives), or give the "
                "audio itself"
            )
        if any(each.lacks_lm for each in self.utterances if each.errors):
            yield (
                "these lattices have no LM scores, so their first pass is not the recogniser's "
                "transcript; compare with that by `rescore wer --against`"
            )

    def warn(self) -> None:
        """Logs the warnings, and the scale that ranked any Kaldi lattices' first pass."""
        for warning in self.warnings():
            logger.warning("%s", warning)
        counted = [each for each in self.utterances if each.errors]
        if scales := [each.kaldi_scale for each in counted if each.kaldi_scale is not None]:
            logger.info(
                "the first pass is the best path at LMWT %g; --first-pass-scale sets that",
                scales[-1],
            )
