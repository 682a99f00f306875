"""What the functions return: the dict that `--json` prints, with typed attributes."""

from typing import Any, NamedTuple

Summary = dict[str, Any]


class Record(dict[str, Any]):
    """A dict whose keys are attributes too. One that is a keyword of Python ends in `_`."""

    def __getattr__(self, name: str) -> Any:
        try:
            value = self[name.removesuffix("_")]
        except KeyError:
            raise AttributeError(f"this result has no {name!r}, only {', '.join(self)}") from None
        return Record(value) if type(value) is dict else value


class ErrorCount(Record):
    """One system's errors, with its error rate and a 95% interval."""

    wer: float | None  # in percent
    errors: int
    substitutions: int
    deletions: int
    insertions: int
    words: int
    b_wer: float | None  # of a run with a boost list: on its words, if the references have any
    u_wer: float | None  # and on the others
    interval: list[float] | None  # None without two utterances that have words


class Paired(Record):
    """A paired test of two systems: the change in WER, and the utterances on each side."""

    difference: float
    interval: list[float] | None  # None without two utterances, as is the p-value
    p_value: float | None
    better: int
    worse: int


class Counted(ErrorCount):
    """An error count, with how the words were compared and which ids were missing."""

    utterances: int
    normalization: str
    unit: str
    missing_hypotheses: list[str]
    missing_references: list[str]
    paired: Paired


class WerSummary(Counted):
    """The result of `wer`. `against` and `paired` need a second system."""

    against: ErrorCount


class Adaptation(Record):
    """What adaptation changed, against the same models without it."""

    static: ErrorCount
    paired: Paired
    helped: int
    hurt: int
    by_recording: dict[str, dict[str, int]]


class ConvertSummary(Record):
    """The result of `convert`."""

    utterances: int
    passed_through: list[str]
    transcripts: dict[str, str]  # by id, if no output was named; it is no key


class CombineSummary(Counted, ConvertSummary):
    """The result of `combine`. The counts of errors need references."""

    inputs: list[Record]  # `name`, `utterances`, `weight`, and any count of errors
    oracle: ErrorCount


class Untuned(Record):
    """The LM scales that lists got without tuning, and how many got one for each reason."""

    lists: int
    lm_scale: float  # the median
    reasons: dict[str, int]


class RunSummary(Counted, ConvertSummary):
    """The result of `run` and `kaldi`. The counts of errors need references."""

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
    """The result of `tune`: the weights, and a run with them."""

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
    """What one part of `learn` gained."""

    gain: int  # in errors on held-out folds, beside the other parts
    is_kept: bool


class Taught(Record):
    """What `learn` found in this input, and what the config holds in all."""

    corrections: int  # places in this input that differ from what was recognised
    new_phrases: list[str]
    new_rewrites: list[str]
    left: list[str]  # corrections that gave no rule and no phrase
    replaced: int  # recordings that had been learned before
    recordings: int
    words: int  # in the model of the corrected transcripts
    phrases: int
    rules: int


class LearnSummary(TuneSummary):
    """The result of `learn`. Its errors are from before it, or on held-out folds with `parts`."""

    learned: Taught
    parts: dict[str, Part]  # none, if there was too little data
    tuned_wer: float | None  # by cross-validation, without any part


class Change(NamedTuple):
    """An utterance of the demo whose errors rescoring changed."""

    first_pass: str
    rescored: str
    reference: str
    gain: int  # in errors


class DemoSummary(RunSummary):
    """The result of `demo`: a run on the sample lists, and one on their lattices."""

    lattices: RunSummary
    changes: list[Change]  # of the lists; it is no key


class PerplexitySummary(Record):
    """The result of `perplexity`."""

    perplexity: float | None  # None for an empty shard
    perplexity_without_oov: float | None
    tokens: int
    oov: int
    normalization: str
    scores: list[Record]  # of `per`, if no output was named; it is no key


class MixSummary(PerplexitySummary):
    """The result of `mix` and `train_ensemble`: the weights, and their perplexity."""

    weights: list[float]


class Classified(Record):
    """The likeliest class of a sentence, document or file, and each class's score."""

    file: str
    document: int
    sentence: int
    class_: str
    posterior: float
    tokens: int
    oov: int
    logp: dict[str, float]


class Neighbour(Record):
    """A word, and the cosine of its vector with the one that was asked about."""

    word: str
    cosine: float


class Neighbours(Record):
    """The result of `neighbours`, the closest first."""

    word: str
    neighbours: list[Neighbour]


class Facts(Record):
    """The result of `info`. The other keys depend on the `kind`."""

    path: str
    kind: str
