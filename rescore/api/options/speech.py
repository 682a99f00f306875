"""The options of the commands that read a recogniser's output."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, TypeAlias

from rescore.api.options.common import (
    FORMAT,
    INPUT,
    SYSTEM,
    TRANSCRIPT_FORMAT,
    TRANSCRIPTS,
    AnyInput,
    AnyTranscripts,
    DomainOptions,
    ErrorOptions,
    InputOptions,
    ModelOptions,
    OutputOptions,
    ParallelOptions,
    ShardOptions,
    SymbolOptions,
    ThreadOptions,
    Transcripts,
)
from rescore.config import UNIT, asr_option, asr_precision_option, device_option, language_option
from rescore.lm.names import Pretrained
from rescore.tuning.learning import PARTS
from rescore.utils.options import (
    FOLDER,
    NEW_FOLDER,
    STRING,
    SWITCH,
    AnyPath,
    Converted,
    all_but,
    choice,
    file,
    number,
    option,
    options,
    repeated,
    several,
)

Inputs: TypeAlias = Converted[AnyInput, tuple[str, ...]]
SomeTranscripts: TypeAlias = Converted[AnyTranscripts | None, Transcripts | None]
GivenPath: TypeAlias = Converted[AnyPath, Path]

_TUNED = ("exponents", "lm_scale", "word_penalty", "old_lm_weight", "unseen_words")


@options
class RescorerOptions(SymbolOptions, DomainOptions, ModelOptions):
    """The keywords of `Rescorer.load`."""


@options
class RunOptions(
    ShardOptions, ErrorOptions, InputOptions, OutputOptions, DomainOptions, ModelOptions
):
    """The options of `run`."""

    inputs: Inputs = option(repeated(INPUT), kw_only=False)
    ref: SomeTranscripts = option(
        TRANSCRIPTS, "References, to report WER before and after.", default=None
    )
    resume: bool = option(SWITCH, "Go on from OUT.progress, if a run left one.", default=False)


@options
class TuneOptions(ParallelOptions, ErrorOptions, InputOptions, DomainOptions, ModelOptions):
    """The options of `tune`, which lack the settings that it finds."""

    without: ClassVar[Sequence[str]] = _TUNED

    inputs: Inputs = option(repeated(INPUT), kw_only=False)
    ref: Converted[AnyTranscripts, Transcripts] = option(TRANSCRIPTS, "The input's references.")
    output: GivenPath = option(file(), "The config to write, in TOML.", short="-o")


@options
class LearnOptions(TuneOptions):
    """The options of `learn`: those of `tune`, but for what it learns."""

    without = (*_TUNED, "weights", "corrections", "discriminative")

    parts: Converted[Sequence[str], tuple[str, ...]] = option(
        several(choice(*PARTS), "PART,..."),
        f"What to try, of {', '.join(PARTS)}.",
        default=tuple(PARTS),
        shown="all",
    )


@options
class ConvertOptions(InputOptions, OutputOptions):
    """The options of `convert`."""

    inputs: Inputs = option(repeated(INPUT), kw_only=False)
    lm_scale: float | None = option(
        number(0, 1000),
        "The weight of the input's LM scores.",
        default=None,
        shown="its own; 10 for Kaldi",
    )
    word_penalty: float | None = option(
        number(), "Added for each word.", default=None, shown="the input's own"
    )
    asr: Converted[AnyPath | None, Pretrained | None] = asr_option()
    language: str | None = language_option()
    asr_precision: str | None = asr_precision_option()
    device: str = device_option()


@options
class CombineOptions(ParallelOptions, ErrorOptions, InputOptions, OutputOptions, ModelOptions):
    """The options of `combine`."""

    without = ("report",)

    inputs: Converted[Iterable[AnyInput], tuple[str, ...]] = option(repeated(SYSTEM), kw_only=False)
    ref: SomeTranscripts = option(
        TRANSCRIPTS, "References, to weigh the recognisers and report WER.", default=None
    )
    to: str | None = option(
        FORMAT, "The output's format.", default=None, shown="as its name ends, or else slf"
    )
    only_present: bool = option(
        SWITCH, "Leave out utterances and references that an input lacks.", default=False
    )


@options
class KaldiOptions(ShardOptions, InputOptions, DomainOptions, ModelOptions):
    """The options of `kaldi`, with the arguments of Kaldi's lmrescore scripts."""

    without = (
        *all_but(InputOptions, "words", "recordings", "keep_going"),
        *("softmax_shards", "asr", "language", "asr_precision"),
    )

    old_lang: GivenPath = option(FOLDER, kw_only=False)
    data: GivenPath = option(FOLDER, kw_only=False)
    in_decode: GivenPath = option(FOLDER, kw_only=False)
    out_decode: GivenPath = option(NEW_FOLDER, kw_only=False)
    skip_scoring: bool = option(SWITCH, "Do not run local/score.sh.", default=False)
    cmd: str | None = option(STRING, "Passed to local/score.sh, such as run.pl.", default=None)
    scoring_opts: str = option(STRING, "More options for local/score.sh.", default="")
    resume: bool = option(
        SWITCH, "Go on from OUT_DECODE.progress, if a run left one.", default=False
    )


@options
class WerOptions(ErrorOptions):
    """The options of `wer`."""

    ref: Converted[AnyTranscripts, Transcripts] = option(TRANSCRIPTS, kw_only=False)
    hyp: Converted[AnyTranscripts, Transcripts] = option(TRANSCRIPTS, kw_only=False)
    against: SomeTranscripts = option(
        replace(TRANSCRIPTS, metavar="OTHER"), "A second system, for a paired test.", default=None
    )
    from_: str | None = option(
        TRANSCRIPT_FORMAT, "The hypotheses' format, where their content misleads.", default=None
    )
    unit: str = option(UNIT, "char gives the character error rate.", default="word")


@options
class InfoOptions(InputOptions):
    """The options of `info`."""

    path: Converted[AnyInput, str] = option(INPUT, kw_only=False)


@options
class DemoOptions(ThreadOptions):
    """The options of `demo`."""
