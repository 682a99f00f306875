"""Options that several commands share, and their form as flags."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import click
from click.core import ParameterSource
from click.shell_completion import CompletionItem

from rescore.config import Config
from rescore.formats.registry import FORMAT_NAMES, format_name
from rescore.lm.names import MODEL, ModelName, model_path
from rescore.utils.errors import InputError, UsageError, quote
from rescore.utils.options import (
    COUNT,
    POSITIVE,
    STRING,
    SWITCH,
    AnyPath,
    AnyText,
    Converted,
    File,
    Kind,
    Option,
    choice,
    file,
    is_list,
    narrowed,
    number,
    option,
    options,
    options_of,
    repeated,
    whole,
)

AnyInput: TypeAlias = AnyPath | Iterable[Any] | Mapping[str, Any]
AnyTranscripts: TypeAlias = AnyPath | Mapping[str, str] | Iterable[str]
Transcripts: TypeAlias = Path | Mapping[str, str] | list[str]
AnyConfig: TypeAlias = AnyPath | Mapping[str, Any]


def transcripts_name(transcripts: Transcripts, keyword: str) -> str:
    """What messages call some transcripts: their path, or else their keyword."""
    return str(transcripts) if isinstance(transcripts, Path) else keyword


def _are_transcripts(value: Any) -> bool:
    texts = value.values() if isinstance(value, Mapping) else value if is_list(value) else [value]
    return all(map(STRING.accepts, texts))


def _is_part(value: Any) -> bool:
    is_pair = isinstance(value, list) and list(map(type, value)) == [int, int]
    return is_pair and 1 <= value[0] <= value[1]


def _part(value: Any) -> Any:
    match = isinstance(value, str) and re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", value)
    return [int(match[1]), int(match[2])] if match else value


INPUT = replace(STRING, wanted="a path", metavar="INPUT", holds="utterances")
SYSTEM = replace(INPUT, holds="system")  # each is a whole input, even if it is Python data
TRANSCRIPTS = Kind(
    "a path, a list of strings, or a dict from ids to strings",
    _are_transcripts,
    lambda value: Path(value) if isinstance(value, str) else value,
    metavar="FILE",
)
# Plugins add formats to ours, which are the ones that a shell completes.
FORMAT = replace(STRING, convert=format_name, metavar="FORMAT", choices=FORMAT_NAMES)
TRANSCRIPT_FORMAT = choice("text", "trn", "stm", "ctm", "lines", "srt", "vtt")
_CONFIG = Kind(
    "a path, or a dict",
    lambda value: isinstance(value, Mapping) or STRING.accepts(value),
    lambda value: model_path(value) if isinstance(value, str) else value,
    metavar="FILE",
)
_SHARD = Kind(
    "I/N, with I from 1 to N",
    lambda value: _is_part(_part(value)),
    lambda value: tuple(_part(value)),
    metavar="I/N",
)
_PROCESSES = whole(1, 1024)


@options
class CommandOptions:
    """The base of every command's options. It records how they were given."""

    given: frozenset[str] = frozenset()  # the options that the caller set
    in_memory: frozenset[str] = frozenset()  # those whose files stand in for Python data
    # Each `Emissions` in that data, by the file and the id of the entry that holds its place.
    emissions: Mapping[tuple[Path | None, str], Any] = field(default_factory=dict, compare=False)


@options
class ModelOptions(Config, CommandOptions):
    """The models and their settings. Those that were given override the config's."""

    lm: Converted[AnyPath | Iterable[AnyPath], tuple[ModelName, ...]] = option(
        repeated(MODEL),
        "ARPA, KenLM, a network, bundled:NAME or hf:NAME_OR_FOLDER. Repeat it to mix.",
        default=(),
        shown="the bundled English models",
    )
    config: Converted[AnyConfig | None, Path | Mapping[str, Any] | None] = option(
        _CONFIG, "Models and settings, as `tune` writes them.", default=None
    )


@options
class DomainOptions(CommandOptions):
    """Text of the user's own domain."""

    text: Converted[AnyText | Iterable[AnyText], tuple[Path, ...]] = option(
        repeated(file("lines")),
        "Prose or transcripts of your own domain, of any size. Its n-gram model joins the mix.",
        default=(),
    )


@options
class SymbolOptions(CommandOptions):
    """Kaldi's symbol table."""

    words: Converted[AnyPath | Mapping[str, int] | None, Path | None] = option(
        file("table"), "Kaldi's symbol table, words.txt.", default=None
    )


@options
class InputOptions(SymbolOptions):
    """How to read a recogniser's output."""

    from_: str | None = option(
        FORMAT, "The input's format, where its content does not tell.", default=None
    )
    recordings: Converted[AnyPath | Mapping[str, str] | None, str | None] = option(
        replace(STRING, metavar="FILE|PATTERN|none", holds="table"),
        "Which utterances share a recording: utt2spk, segments, or a regular expression on the id "
        "with one group.",
        default=None,
        shown="the id without its last - or _ field",
    )
    first_pass_scale: float | None = option(
        number(0, 1000),
        "The LM scale that ranks the first pass.",
        default=None,
        shown="the input's own; 10 for Kaldi",
    )
    word_aligned: bool = option(
        SWITCH, "These Kaldi lattices went through lattice-align-words.", default=False
    )
    frame_shift: float | None = option(
        narrowed(POSITIVE, "a number above 0, up to 1", lambda seconds: seconds <= 1),
        "Seconds in a frame. Kaldi's have 0.01, or 0.03 for chain models.",
        default=None,
        shown="0.02 for emissions",
    )
    tokens: File = option(
        file(),
        "The columns of CTC emissions: vocab.json, tokens.txt or a SentencePiece model.",
        default=None,
    )
    blank: str | None = option(
        replace(STRING, metavar="TOKEN"),
        "The blank of CTC emissions, or its column.",
        default=None,
        shown="the blank or pad token; or else an extra last column",
    )
    manifest: Converted[AnyPath | Iterable[Mapping[str, Any]] | None, Path | None] = option(
        file("records"), "NeMo's manifest, for its beams.", default=None
    )
    list_size: int | None = option(COUNT, "Hypotheses in each of NeMo's beams.", default=None)
    keep_going: bool = option(
        SWITCH, "Pass a lattice that cannot be used through unchanged, and count it.", default=False
    )


@options
class OutputOptions(CommandOptions):
    """Where and how to write utterances."""

    output: Converted[AnyPath | None, str | None] = option(
        replace(STRING, metavar="OUT"),
        "A file, a folder, or a Kaldi specifier.",
        default=None,
        short="-o",
        shown="standard output; in Python, the result's transcripts",
    )
    to: str | None = option(FORMAT, "The output's format.", default=None, shown="text")
    nbest: int | None = option(
        whole(1, 100_000),
        "Write this many hypotheses.",
        default=None,
        shown="all of a list; 100 from a lattice",
    )
    mbr: bool = option(
        SWITCH, "Choose the words of least expected error, not the best path.", default=False
    )
    write_words: File = option(
        file(), "For Kaldi output: write a symbol table with all the words.", default=None
    )


@options
class ErrorOptions(CommandOptions):
    """How errors are counted and reported."""

    verbatim: bool = option(
        SWITCH, "Count differences of case and punctuation as errors.", default=False
    )
    normalizer: str | None = option(
        choice("english", "sclite"),
        "Compare as Whisper's English normaliser does, or as NIST's sclite.",
        default=None,
        shown="case and punctuation are ignored",
    )
    ref_from: str | None = option(
        TRANSCRIPT_FORMAT, "The references' format, where their content misleads.", default=None
    )
    ignore_non_speech: bool = option(
        SWITCH, "Leave tokens such as [noise] out of the count.", default=False
    )
    only_present: bool = option(
        SWITCH, "Leave out references that have no hypothesis.", default=False
    )
    report: File = option(
        file(metavar="FILE.html"), "Also write the results as a web page.", default=None
    )


@options
class ThreadOptions(CommandOptions):
    """The threads of a command that has one process."""

    threads: int | None = option(
        COUNT,
        "Threads in each process.",
        default=None,
        shown="its share of the cores; in Python, torch's own number",
    )


@options
class ParallelOptions(ThreadOptions):
    """Worker processes, or ranks."""

    jobs: int | None = option(
        _PROCESSES,
        "Worker processes.",
        default=None,
        short="-j",
        shown="one for each core; 1 in training, on a GPU, with --threads, or in Python",
    )
    softmax_shards: int = option(
        _PROCESSES,
        "Split each network's word vectors among this many ranks: local ones, or torchrun's.",
        default=1,
    )


@options
class ShardOptions(ParallelOptions):
    """The part of a job array to do."""

    shard: Converted[str | tuple[int, int], tuple[int, int]] = option(
        _SHARD, "Do part I of N, for a job array.", default=(1, 1), shown="1/1"
    )


class _Value(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    """It gives what a Python caller would pass."""

    def __init__(self, kind: Kind) -> None:
        self._kind, self.name = kind, kind.metavar

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str | None:
        choices = self._kind.choices
        if isinstance(param, click.Argument):
            return None
        return f"[{'|'.join(choices)}]" if choices and self.name == "TEXT" else self.name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        kind, fault = self._kind, f"{quote(value)} is not {self._kind.wanted}."
        try:
            if kind.accepts(parsed := kind.parse(value)):
                kind.convert(parsed)
                return parsed
        except InputError as error:
            fault = f"{str(error).rstrip('.')}."
        except ValueError:
            pass
        raise click.BadParameter(fault, ctx, param)

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        matches = (name for name in self._kind.choices if name.startswith(incomplete.lower()))
        files = [] if self._kind.choices else [CompletionItem(incomplete, type="file")]
        return files or list(map(CompletionItem, matches))


def parameters(cls: Any) -> list[click.Parameter]:
    """The click arguments and flags of a class of options."""
    return list(map(_parameter, options_of(cls).values()))


def given(context: click.Context) -> dict[str, Any]:
    """The flags that the user typed, as keywords."""
    sources = {name: context.get_parameter_source(name) for name in context.params}
    return {x: context.params[x] for x in sources if sources[x] is not ParameterSource.DEFAULT}


def parsed(cls: Any, words: list[str]) -> dict[str, Any]:
    """Parses command-line words for a class of options, and returns them as keywords."""
    command = click.Command(None, params=parameters(cls), add_help_option=False)
    try:
        return given(command.make_context(None, words))
    except click.UsageError as error:
        raise UsageError(error.format_message()) from error


def _parameter(option: Option) -> click.Parameter:
    kind, is_required = option.kind, option.default is MISSING
    value = _Value(kind.item or kind)
    if option.is_argument:
        many: dict[str, Any] = {"nargs": -1, "metavar": f"{kind.metavar}..."} if kind.item else {}
        return click.Argument([option.name], required=True, type=value, **many)
    flag = f"{option.flag}/{option.off}" if option.off else option.flag
    names = [*filter(None, [option.short]), flag, option.name]
    if kind is SWITCH:
        return click.Option(names, is_flag=True, default=None, help=option.described)
    return click.Option(
        names, type=value, multiple=bool(kind.item), required=is_required, help=option.described
    )
