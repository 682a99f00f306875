"""Everything that decides the result of a run. A new setting is one field of `Config`."""

import re
from dataclasses import asdict, dataclass, replace
from typing import Any

from rescore.lm.adaptive.rule import (
    DEFAULT_CACHE_WEIGHT,
    DEFAULT_DECAY,
    DEFAULT_RATES,
    SCOPES,
    UpdateRule,
)
from rescore.lm.names import MODEL_FILE, RECOGNISER, UNSEEN_WORDS, ModelName, Pretrained
from rescore.metrics.calibration import CALIBRATION, Calibration
from rescore.utils.options import (
    DEVICE,
    STRING,
    SWITCH,
    AnyPath,
    Converted,
    File,
    Numbers,
    TextFile,
    choice,
    file,
    narrowed,
    number,
    option,
    options,
    several,
)

UNIT = choice("word", "char")
WEIGHT, EXPONENT = number(0), number(-10, 10)

_PRECISION = choice("fp32", "bf16", "int8")
_ADAPTING = ("dynamic", "adapt_text")
_LANGUAGE_TAG = re.compile(r"\s*([a-z]{2,3})(?:[-_][-\w]+)?\s*", re.IGNORECASE)


def language_code(tag: str) -> str | None:
    """The language of a tag such as "pt-BR", in lower case. None if it is no such tag."""
    return match[1].lower() if (match := _LANGUAGE_TAG.fullmatch(tag)) else None


def asr_option() -> Any:
    """The field for `--asr`. `convert` has it too, without the rest of `Config`."""
    return option(
        RECOGNISER,
        "For audio: a Whisper, Parakeet or CTC model, as a folder or its name on the hub.",
        default=None,
        shown="Parakeet TDT v3 in its 25 languages, and else whisper-small",
        since=6,
    )


def language_option() -> Any:
    """The field for `--language`, which keeps only the language of a tag."""
    kind = narrowed(
        STRING, "a language's code, such as en or pt-BR", lambda x: bool(language_code(x))
    )
    return option(
        replace(kind, convert=language_code, metavar="CODE"),
        "For audio: the language that is spoken, such as en.",
        default=None,
        shown="the recogniser's own choice",
        since=6,
    )


def asr_precision_option() -> Any:
    """The field for `--asr-precision`."""
    help = "Of the recogniser's matrices."
    return option(_PRECISION, help, default=None, shown="int8 on an x86 processor, and else fp32")


def device_option() -> Any:
    """The field for `--device`, which training has too."""
    return option(DEVICE, "cpu, cuda or cuda:N.", default="cpu")


@dataclass(frozen=True)
class Shortlist:
    """The weights by which the other models choose hypotheses for a costly one.

    Their weights beside it would not do: it may have taken over so far that they are subtracted.
    """

    weights: tuple[float, ...]
    exponents: tuple[float, ...]
    lm_scale: float
    word_penalty: float
    old_lm_weight: float
    unseen_words: int


@options
class Config:
    """The models and every setting. One that is None is chosen to suit the models or the input.

    Config files store the settings that have a `since`. Progress files store them all by name.
    """

    models: tuple[ModelName, ...] = ()
    weights: Numbers = option(
        narrowed(several(WEIGHT, "W1,W2,..."), "numbers, 0 or more, with some above 0", any),
        "One for each model.",
        default=None,
        shown="n-grams share 0.25, networks 0.75",
    )
    exponents: Numbers = option(
        several(EXPONENT, "E1,E2,..."),
        "Each model's log-linear weight, beside the interpolation. Below 0 it subtracts the model.",
        default=None,
        shown="0",
    )
    lm_scale: float | None = option(
        number(0), "The weight of the new LM.", default=None, shown="suited to the input", since=1
    )
    word_penalty: float | None = option(
        number(), "Added for each word; above 0 it favours long hypotheses.", default=None, since=1
    )
    old_lm_weight: float = option(
        number(), "The weight of the input's own LM scores.", default=0.0, since=1
    )
    log_linear: bool = option(
        SWITCH, "How to interpolate the models.", default=False, off="--linear", since=1
    )
    unseen_words: int = option(
        replace(number(1), convert=lambda count: count, parse=int),
        "How many words that no model knows share <unk>.",
        default=UNSEEN_WORDS,
        since=1,
    )
    raw_unk: bool = option(
        SWITCH,
        "Give an unknown word all of <unk>'s probability, as Kaldi does.",
        default=False,
        off="--share-unk",
        since=1,
    )
    context: bool = option(
        SWITCH, "Give networks the sentences before.", default=True, off="--no-context", since=1
    )
    beam: float = option(
        number(0),
        "How far behind the best path the networks look; more is slower and better.",
        default=6.0,
        since=1,
    )
    exact: bool = option(
        SWITCH,
        "Score every path in full; for lists and small lattices.",
        default=False,
        off="--pruned",
        since=1,
    )
    dynamic: bool = option(
        SWITCH,
        "Learn from each recording as it is scored.",
        default=False,
        off="--static",
        since=2,
        stored_with=_ADAPTING,
    )
    dynamic_scope: str = option(
        choice(*SCOPES),
        "What learns: a network's head, or all of it, which is slower and better.",
        default="head",
        needs=_ADAPTING,
        since=5,
    )
    dynamic_rule: str = option(
        choice(*DEFAULT_RATES),
        "RMS-scaled steps that decay, or plain gradient descent.",
        default="rms",
        needs=_ADAPTING,
        since=2,
        stored_with=_ADAPTING,
    )
    dynamic_rate: float | None = option(
        number(0, 100),
        "The step's size.",
        default=None,
        shown="suited to the rule",
        needs=_ADAPTING,
        since=2,
        stored_with=_ADAPTING,
    )
    dynamic_decay: float = option(
        number(0, 1),
        "How much of what rms learned each word undoes.",
        default=DEFAULT_DECAY,
        needs=_ADAPTING,
        since=2,
        stored_with=_ADAPTING,
    )
    cache_weight: float = option(
        number(0, 0.9),
        "The most that goes to the cache of earlier words.",
        default=DEFAULT_CACHE_WEIGHT,
        needs=_ADAPTING,
        since=2,
        stored_with=_ADAPTING,
    )
    posteriors: bool = option(
        SWITCH,
        "Learn less from doubtful words.",
        default=True,
        off="--no-posteriors",
        needs=("dynamic",),
        since=2,
        stored_with=_ADAPTING,
    )
    second_sweep: bool = option(
        SWITCH,
        "With --dynamic, learn from the later utterances too.",
        default=False,
        off="--one-sweep",
        needs=("dynamic",),
        since=2,
        stored_with=_ADAPTING,
    )
    adapt_text: TextFile = option(
        file("lines"),
        "Notes or slides to learn from before the speech.",
        default=None,
        since=2,
        stored_with=_ADAPTING,
    )
    boost: TextFile = option(
        file("lines"), "Names and phrases to favour, one on each line.", default=None, since=2
    )
    boost_weight: float = option(
        number(0),
        "Scales the bonus, which suits the list by itself at 6.",
        default=6.0,
        needs=("boost",),
        since=2,
        stored_with=("boost",),
    )
    near_misses: bool = option(
        SWITCH,
        "Offer a listed phrase wherever some words sound like it.",
        default=True,
        off="--no-near-misses",
        needs=("boost",),
        since=5,
    )
    corrections: File = option(
        file(), "A table of corrections, as `rescore learn` writes.", default=None, since=5
    )
    discriminative: File = option(
        file(), "A discriminative LM, as `rescore learn` writes.", default=None, since=5
    )
    calibration: Calibration | None = option(
        CALIBRATION,
        "Of word confidences. `default` sets aside the one that a config has.",
        default=None,
        since=5,
    )
    shortlist: Shortlist | None = None
    unit: str = option(
        UNIT,
        "What penalties and errors count. char suits Chinese and Thai.",
        default="word",
        since=3,
    )
    cautious: bool | None = option(
        SWITCH,
        "Judge how far to trust the LM on each list, and guard its numbers and words.",
        default=None,
        off="--no-cautious",
        shown="unless a scale or penalty is given",
        since=4,
    )
    asr: Converted[AnyPath | None, Pretrained | None] = asr_option()
    asr_is_default: bool = option(
        SWITCH,
        "--asr was chosen by language, so a language that has the other default gets that.",
        default=False,
        off="--asr-for-all",
        needs=("asr",),
        since=6,
    )
    language: str | None = language_option()
    asr_precision: str | None = asr_precision_option()
    old_lm: File = option(
        MODEL_FILE, "The LM inside Kaldi's lattices: ARPA, G.fst or G.carpa.", default=None
    )
    device: str = device_option()
    precision: str = option(
        _PRECISION,
        "Of recurrent and pretrained matrices. Lower is less exact, and may be faster.",
        default="fp32",
    )

    @property
    def adapts(self) -> bool:
        """Whether the models learn, from the speech or from `adapt_text`."""
        return self.dynamic or self.adapt_text is not None

    @property
    def is_cautious(self) -> bool:
        """Whether the untuned rule applies: as `cautious` says, or if no weight is given."""
        has_weights = (
            self.lm_scale is not None or self.word_penalty is not None or self.old_lm_weight
        )
        return not has_weights if self.cautious is None else self.cautious

    @property
    def rule(self) -> UpdateRule:
        """The update rule of dynamic evaluation, with its default rate if none is set."""
        rate = DEFAULT_RATES[self.dynamic_rule] if self.dynamic_rate is None else self.dynamic_rate
        return UpdateRule(self.dynamic_rule, rate, self.dynamic_decay, self.dynamic_scope)

    def overridden(self, settings: dict[str, Any]) -> "Config":
        """The config with other settings. What was tuned for a replaced one is dropped."""
        stale: dict[str, Any] = {"exponents": None} if "weights" in settings else {}
        if "asr" in settings:
            stale["asr_is_default"] = False
        if settings.get("dynamic_rule", self.dynamic_rule) != self.dynamic_rule:
            stale["dynamic_rate"] = None
        return replace(self, **stale | settings)

    def for_shortlist(self) -> "Config":
        """The config with the shortlist's weights, if it has any."""
        return replace(self, **asdict(self.shortlist), cautious=None) if self.shortlist else self

    def with_models(self, models: tuple[ModelName, ...]) -> "Config":
        """The config with other models.

        The same files keep their weights in any order. As many other files take them by place, and
        any other number of them drops the weights.
        """
        old, new = ([name.resolve() for name in names] for names in (self.models, models))
        if len(new) != len(old):
            return replace(self, models=models, weights=None, exponents=None, shortlist=None)
        is_shuffled = set(new) == set(old) and len(set(old)) == len(old)
        places = [old.index(name) for name in new] if is_shuffled else range(len(old))
        weights, exponents = (
            values and tuple(values[place] for place in places)
            for values in (self.weights, self.exponents)
        )
        shortlist = self.shortlist if new == old else None
        return replace(
            self, models=models, weights=weights, exponents=exponents, shortlist=shortlist
        )

    def with_model_added(self, model: ModelName, share: float) -> "Config":
        """The config with one more model, which takes `share` of the mixture.

        If the config has no weights, the model shares the default with the others of its kind.
        """

        def shared(weights: tuple[float, ...]) -> tuple[float, ...]:
            return (*(round((1 - share) * x / sum(weights), 6) for x in weights), share)

        shortlist = self.shortlist
        return replace(
            self,
            models=(*self.models, model),
            weights=self.weights and shared(self.weights),
            exponents=self.exponents and (*self.exponents, 0.0),
            shortlist=shortlist
            and replace(
                shortlist, weights=shared(shortlist.weights), exponents=(*shortlist.exponents, 0.0)
            ),
        )
