"""What the functions return: the dict that `--json` prints, with typed attributes."""

from typing import Any, NamedTuple

Summary = dict[str, Any]


class Record(dict[str, Any]):
    """Its keys are attributes too. One that is a keyword of Python ends in `_`."""

    def __getattr__(self, name: str) -> Any:
        try:
            value = self[name.removesuffix("_")]
        except KeyError:
            raise AttributeError(f"this result has no {name!r}, only {', '.join(self)}") from None
        return Record(value) if type(value) is dict else value


class ErrorCount(Record):
    wer: float | None  # in percent
    errors: int
    substitutions: int
    deletions: int
    insertions: int
    words: int
    b_wer: float | None  # of a run with a boost list: on its words, if any is said
    u_wer: float | None  # and on the others
    interval: list[float] | None  # None without two utterances that have words


class Paired(Record):
    difference: float
    interval: list[float] | None  # likewise, and so is the p-value
    p_value: float | None
    better: int
    worse: int


class Counted(ErrorCount):
    utterances: int
    normalization: str
    unit: str
    missing_hypotheses: list[str]
    missing_references: list[str]
    paired: Paired


class WerSummary(Counted):
    """`against` and `paired` need a second system."""

    against: ErrorCount


class Adaptation(Record):
    static: ErrorCount
    paired: Paired
    helped: int
    hurt: int
    by_recording: dict[str, dict[str, int]]


class ConvertSummary(Record):
    utterances: int
    passed_through: list[str]
    transcripts: dict[str, str]  # by id, if no output was named; it is no key


class CombineSummary(Counted, ConvertSummary):
    """The counts of errors need references."""

    inputs: list[Record]  # `name`, `utterances`, `weight`, and any count of errors
    oracle: ErrorCount


class Untuned(Record):
    lists: int
    lm_scale: float  # the median
    reasons: dict[str, int]


class RunSummary(Counted, ConvertSummary):
    """The counts of errors need references."""

    recordings: int
    changed: int
    corrections: int  # if any were made
    unknown_word_rate: float
    first_pass: ErrorCount
    oracle: ErrorCount
    adaptation: Adaptation
    untuned: Untuned
    nce: float | None  # with references, if the output has word confidences
    reliability: list[dict[str, float]]
    listed_phrases: int  # with `boost`
    unmatched_phrases: list[str]


class TuneSummary(RunSummary):
    weights: list[float]
    exponents: list[float]
    lm_scale: float
    word_penalty: float
    old_lm_weight: float
    unseen_words: int
    dynamic_rate: float
    dynamic_decay: float
    cache_weight: float
    boost_weight: float
    is_tuned: bool  # or else the config keeps the weights that it started from
    untuned_wer: float | None
    cross_validated_wer: float | None


class Part(Record):
    gain: int  # in errors on held-out folds, beside the other parts
    is_kept: bool


class LearnSummary(TuneSummary):
    parts: dict[str, Part]  # none, if there was too little data
    tuned_wer: float | None  # by cross-validation, without any part


class Change(NamedTuple):
    first_pass: str
    rescored: str
    reference: str
    gain: int  # in errors


class DemoSummary(RunSummary):
    lattices: RunSummary
    changes: list[Change]  # of the lists; it is no key


class PerplexitySummary(Record):
    perplexity: float | None  # None for an empty shard
    perplexity_without_oov: float | None
    tokens: int
    oov: int
    normalization: str
    scores: list[Record]  # of `per`, if no output was named; it is no key


class MixSummary(PerplexitySummary):
    weights: list[float]


class Classified(Record):
    file: str
    document: int
    sentence: int
    class_: str
    posterior: float
    tokens: int
    oov: int
    logp: dict[str, float]


class Neighbour(Record):
    word: str
    cosine: float


class Neighbours(Record):
    word: str
    neighbours: list[Neighbour]


class Facts(Record):
    """The other keys depend on the `kind`."""

    path: str
    kind: str
