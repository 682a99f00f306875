"""The options of the commands that use models on text."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from rescore.api.options.common import CommandOptions, ModelOptions, ShardOptions, ThreadOptions
from rescore.lm.names import MODEL, ModelName
from rescore.utils.options import (
    COUNT,
    FRACTION,
    POSITIVE,
    STRING,
    SWITCH,
    AnyPath,
    AnyText,
    Converted,
    File,
    all_but,
    choice,
    file,
    named,
    narrowed,
    number,
    option,
    options,
    repeated,
    whole,
)

OneText: TypeAlias = Converted[AnyText, Path]
Texts: TypeAlias = Converted[AnyText | Iterable[AnyText], tuple[Path, ...]]
TEXT = file("lines", "TEXT")

_MIXTURE = ("lm", "config", "log_linear", "unit", "device")
_RATES = ("dynamic_scope", "dynamic_rule", "dynamic_rate", "dynamic_decay", "cache_weight")
# A shell leaves the ~ after an =.
_CLASS_MODEL = replace(MODEL, parse=os.path.expanduser)


@options
class ReadingOptions(CommandOptions):
    """Whether text is normalised before it is scored."""

    normalize: bool | None = option(
        SWITCH,
        "Read the text as raw prose, or score it just as it is.",
        default=None,
        off="--verbatim",
        shown="as suits the models",
    )


@options
class PerplexityOptions(ShardOptions, ReadingOptions, ModelOptions):
    """The options of `ppl`."""

    without = all_but(
        ModelOptions,
        *_MIXTURE,
        "dynamic",
        *_RATES,
        "adapt_text",
        "weights",
        "raw_unk",
        "unseen_words",
        "context",
        "exact",
        "precision",
    )

    text: OneText = option(TEXT, kw_only=False)
    per: str | None = option(
        choice("word", "sentence", "document"),
        "Also write the score of each, as JSON lines.",
        default=None,
    )
    output: File = option(
        file(),
        "Where --per writes.",
        default=None,
        short="-o",
        shown="standard output; in Python, the result's scores",
    )


@options
class MixOptions(ThreadOptions, ReadingOptions, ModelOptions):
    """The options of `mix`."""

    without = all_but(ModelOptions, *_MIXTURE, "raw_unk", "context")

    text: OneText = option(TEXT, kw_only=False)
    output: Converted[AnyPath, Path] = option(file(), "The config to write, in TOML.", short="-o")


@options
class SampleOptions(ThreadOptions, ModelOptions):
    """The options of `sample`."""

    without = all_but(ModelOptions, *_MIXTURE, "weights")

    prompt: str = option(
        narrowed(
            replace(STRING, metavar="WORDS"),
            "UTF-8 text",
            lambda text: not any("\ud800" <= letter <= "\udfff" for letter in text),
        ),
        "The words that each sentence begins with.",
        default="",
    )
    count: int = option(COUNT, "Sentences to draw, each afresh.", default=1, short="-n")
    temperature: float = option(
        number(0, 100),
        "Below 1 favours likely words, and 0 takes the likeliest.",
        default=1.0,
        shown="1; 0 for a controllable model without --top-k",
    )
    top_k: int | None = option(
        COUNT, "Draw among this many likeliest words.", default=None, shown="all"
    )
    max_words: int = option(COUNT, "Cut a sentence off after this many.", default=100)
    seed: int | None = option(whole(0), "Repeats a result.", default=None, shown="a new one")
    set: Mapping[str, str] | None = option(
        named(replace(STRING, metavar="VALUE")),
        "For a controllable model: an attribute and its value. Repeat it for the next.",
        default=None,
        shown="drawn as in the training text",
    )
    vary: str | None = option(
        replace(STRING, metavar="NAME"),
        "For a controllable model: say each sentence with every value of this attribute.",
        default=None,
    )
    output: File = option(
        file(), "The file to write.", default=None, short="-o", shown="standard output"
    )


@options
class ClassifyOptions(ThreadOptions, ReadingOptions, ModelOptions):
    """The options of `classify`."""

    without = all_but(ModelOptions, "log_linear", "unit", "device")

    texts: Texts = option(repeated(TEXT), kw_only=False)
    class_: Converted[Mapping[str, AnyPath], dict[str, ModelName]] = option(
        named(_CLASS_MODEL),
        "A class and its model, or a .toml config for a mixture. Give two or more.",
    )
    prior: Mapping[str, float] | None = option(
        named(POSITIVE),
        "How common a class is, as a share or a count. Give all or none.",
        default=None,
        shown="equal",
    )
    per: str = option(
        choice("sentence", "document", "file"), "What gets a class.", default="document"
    )
    smoothing: float = option(
        FRACTION,
        "The share of each class's probability that goes to the mean of all the classes.",
        default=0.1,
    )
    output: File = option(
        file(), "The JSON lines to write.", default=None, short="-o", shown="standard output"
    )


@options
class NeighboursOptions(CommandOptions):
    """The options of `neighbours`."""

    word: str = option(STRING, kw_only=False)
    lm: Converted[AnyPath | None, ModelName | None] = option(
        MODEL, "A network.", default=None, shown="bundled:english.rnn"
    )
    count: int = option(COUNT, "How many to list.", default=10, short="-n")
