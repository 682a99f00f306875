"""Makes a command's public function, which checks its keywords and files before any work."""

import functools
import inspect
import os
import stat
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import MISSING
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from rescore.api.in_memory import in_files
from rescore.api.options.common import INPUT, SYSTEM, ModelOptions
from rescore.api.options.speech import LearnOptions, TuneOptions
from rescore.config import Config
from rescore.lm.names import Plugin, Pretrained
from rescore.tuning.learning import HISTORY, PARTS
from rescore.utils import bundled
from rescore.utils.errors import InputError, UsageError, reporting_file_faults
from rescore.utils.options import Option, checked, options_of

# The options that name outputs. Any other that holds a path names an input.
_OUTPUTS = ("output", "report", "write_words", "out_decode")

_Named = tuple[str, Path]  # a flag, and one of its files

Keywords = ParamSpec("Keywords")
Checked = TypeVar("Checked")
Result = TypeVar("Result")


def command(
    cls: Callable[Keywords, Checked],
) -> Callable[[Callable[[Checked], Result]], Callable[Keywords, Result]]:
    """Turns a function of an options object into one that takes `cls`'s fields as keywords.

    The new function's signature and docstring list them.
    """
    declared = options_of(cls)
    places = [name for name, each in declared.items() if each.is_argument]

    def decorate(function: Callable[[Checked], Result]) -> Callable[Keywords, Result]:
        @functools.wraps(function, assigned=("__module__", "__name__", "__qualname__"))
        def call(*arguments: Keywords.args, **keywords: Keywords.kwargs) -> Result:
            placed = dict(zip(places, arguments, strict=False))
            if len(arguments) > len(places) or placed.keys() & keywords.keys():
                wanted = ", ".join(places) or "nothing"
                raise UsageError(f"{function.__name__} takes {wanted} by place, and then keywords")
            with built(cls, placed | keywords) as options:
                _check_files(options)
                return function(options)

        lines = [f"    {name}: {x.described}" for name, x in declared.items() if not x.is_argument]
        call.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Keywords:", *lines])
        signature = inspect.signature(function)
        parameters = list(map(_parameter, declared.values()))
        vars(call)["__signature__"] = signature.replace(parameters=parameters)
        return call

    return decorate


@contextmanager
def built(cls: Callable[..., Checked], keywords: Mapping[str, Any]) -> Iterator[Checked]:
    """Checks keywords, and yields them as an instance of `cls`. None counts as left out.

    Python data is written to temporary files, which last until the `with` block ends.
    """
    values = {name: value for name, value in keywords.items() if value is not None}
    if isinstance(boost := values.get("boost"), list | tuple | Set) and not boost:
        # An empty list of names is no list, whatever settings come with it.
        values = {
            x: y for x, y in values.items() if x not in ("boost", "boost_weight", "near_misses")
        }
    if variant := getattr(cls, "variant", None):  # one keyword decides what the others mean
        cls = variant(values)
    with reporting_file_faults(), in_files(options_of(cls), values) as (files, emissions):
        given, in_memory = frozenset(values), frozenset(files)
        yield cls(
            **checked(cls, values | files), given=given, in_memory=in_memory, emissions=emissions
        )


def _parameter(option: Option) -> inspect.Parameter:
    kinds = inspect.Parameter
    kind = kinds.POSITIONAL_OR_KEYWORD if option.is_argument else kinds.KEYWORD_ONLY
    return kinds(
        option.name, kind, default=kinds.empty if option.default is MISSING else option.default
    )


def beside(config: Path, suffix: str) -> Path:
    """Where `tune` or `learn` saves a file that its config needs."""
    return config.with_name(f"{config.stem}.{suffix}")


def _check_files(options: Any) -> None:
    """Refuses a missing text, and an output that is an input or another output by any name."""
    given = [(x, getattr(options, name)) for name, x in options_of(type(options)).items()]
    if isinstance(options, ModelOptions) and not options.lm and options.config is None:
        given.append((options_of(ModelOptions)["config"], bundled.CONFIG))
    for option, value in given:
        for path in _paths(value) if option.kind.holds == "lines" else ():
            if str(path) != "-" and not os.path.exists(path):  # noqa: PTH110 (it never raises)
                raise InputError("No such file or directory", path)

    if isinstance(options, TuneOptions):
        saved = ["text.bin"] if options.text else []
        if isinstance(options, LearnOptions):
            saved += [HISTORY, *(PARTS[x] for x in set(options.parts))]
            # It reads a config and its files in order to add to them.
            given = [each for each in given if each[0].name != "config"]
        saved += [f"{name}.txt" for name in options.in_memory & options_of(Config).keys()]
        given += [(options_of(TuneOptions)["output"], beside(options.output, x)) for x in saved]
    written: dict[object, _Named] = {}
    for flag, path in (x for each in given if each[0].name in _OUTPUTS for x in _outputs(*each)):
        if (key := _identity(path)) in written:
            raise InputError(f"{flag} needs a file of its own, but {written[key][0]} has it", path)
        if key:
            written[key] = flag, path
    if not any(os.path.lexists(path) for _, path in written.values()):
        return
    for flag, path in (x for each in given if each[0].name not in _OUTPUTS for x in _inputs(*each)):
        if (key := _identity(Path("/dev/stdin") if str(path) == "-" else path)) in written:
            writer, output = written[key]
            alias = "" if path == output else f" as {path}"
            raise InputError(
                f"{writer} would replace this, which is read{alias} for {flag}", output
            )


def _identity(path: Path) -> object:
    """A key that all names of one file share. None for a stream, which is never replaced."""
    if str(path) == "-":
        return None
    try:
        found = path.stat()
    except OSError:
        return os.path.realpath(path)
    is_stored = stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode)
    return (found.st_dev, found.st_ino) if is_stored else None


def _flag(option: Option) -> str:
    return option.name.upper() if option.is_argument else option.short or option.flag


def _outputs(option: Option, value: str | Path | None) -> list[_Named]:
    paths = list(_paths(value))
    if isinstance(value, str):
        from rescore.formats.inputs import files_written

        paths = files_written(value)
    elif value and value.is_dir():  # a decoding folder, or an ensemble's
        paths += (x for pattern in ("lat.*.gz", "kn5.bin") for x in value.glob(pattern))
    return [(_flag(option), path) for path in paths]


def _inputs(option: Option, value: Any) -> list[_Named]:
    paths: list[Path] = []
    if (option.kind.item or option.kind) in (INPUT, SYSTEM) or option.name == "in_decode":
        from rescore.formats.inputs import files_read

        names = value if isinstance(value, tuple) else [str(value)]
        paths = [path for name in names for path in files_read(name)]
    elif value and option.name == "recordings":
        paths = [Path(value)]
    elif option.name in ("ref", "hyp", "against", "text") and any(map(Path.is_dir, _paths(value))):
        from rescore.formats.references import transcript_files

        paths = [x for path in _paths(value) for x in (path, *transcript_files(path, warns=False))]
    elif value and option.name == "tokens":
        from rescore.formats.ctc.tokens import files_beside

        paths = [value, *filter(Path.is_file, files_beside(value))]
    elif option.name not in ("old_lang", "data"):  # only their tables are read
        paths = list(_paths(value))
        configs = [x for x in paths if option.name == "class_" and x.suffix.lower() == ".toml"]
        configs += [value] * (option.name == "config")
        paths += [path for config in configs for path in _named_by(config)]
    return [(_flag(option), path) for path in paths]


def _named_by(source: Path | Mapping[str, Any] | None) -> Iterator[Path]:
    from rescore.config.file import read_config

    if isinstance(source, Mapping) or (source and source.is_file()):  # a pipe is read only once
        config = read_config(source)
        yield from _paths((config.models, *(getattr(config, x) for x in options_of(Config))))


def _paths(value: object) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, Pretrained | Plugin) and isinstance(value.source, Path):
        yield from (value.source, *value.source.glob("*"))
    elif isinstance(value, tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _paths(each)
