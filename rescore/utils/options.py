"""Declaring an option once, with the values that it may take.

Its flag, TOML key, Python keyword and help all come from that declaration.
"""

import dataclasses
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import MISSING, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, dataclass_transform

from rescore.utils.errors import UsageError, quote

_LARGEST = 1e15
_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?) *([kmgt])(?:i?b)?", re.IGNORECASE | re.ASCII)

Given = TypeVar("Given")
Value = TypeVar("Value")


@dataclass(frozen=True)
class Kind:
    """The values that an option or a TOML key accepts, and how they are parsed and converted."""

    wanted: str  # the words for what it accepts
    accepts: Callable[[Any], bool]
    convert: Callable[[Any], Any] = lambda value: value  # of what it accepts
    parse: Callable[[str], Any] = str  # from the text of a flag; it may raise ValueError
    metavar: str = "TEXT"
    choices: tuple[str, ...] = ()
    item: "Kind | None" = None  # of a list whose flag is repeated
    holds: str = ""  # what a file of this kind holds, so that Python data can stand in for it


def plain(value: Any) -> Any:
    """A path as a string, and a number from NumPy or torch as Python's own."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return value.item() if getattr(value, "shape", None) in ((), (1,)) else value


def is_list(value: Any) -> bool:
    """Whether it is an ordered collection of items: not a string, a mapping or a set."""
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | Set)


def number(lowest: float = -_LARGEST, highest: float = _LARGEST) -> Kind:
    """The kind of a real number in that range, with both ends included."""
    return Kind(
        f"a number{_range(lowest, highest)}",
        lambda value: type(value) in (int, float) and lowest <= value <= highest,
        float,
        float,
        "NUMBER",
    )


def whole(lowest: int = 1, highest: float = math.inf) -> Kind:
    """The kind of an integer in that range, with both ends included."""
    return Kind(
        f"a whole number{_range(lowest, highest)}",
        lambda value: type(value) is int and lowest <= value <= highest,
        parse=int,
        metavar="N",
    )


def _range(lowest: float, highest: float) -> str:
    if highest < _LARGEST:
        return f" from {lowest:,} to {highest:,}"
    return f", {lowest:,} or more" if lowest > -_LARGEST else ""


def narrowed(kind: Kind, wanted: str, test: Callable[[Any], bool]) -> Kind:
    """A kind whose values must also pass `test`. `wanted` describes them in messages."""
    return replace(kind, wanted=wanted, accepts=lambda value: kind.accepts(value) and test(value))


def choice(*names: str) -> Kind:
    """The kind of one of these names, in any letter case."""
    return Kind(
        " or ".join(f'"{name}"' for name in names),
        lambda value: isinstance(value, str) and value.lower() in names,
        str.lower,
        choices=names,
    )


def several(item: Kind, metavar: str) -> Kind:
    """A list, whose flag separates the items by commas."""
    return Kind(
        f"a list in which each is {item.wanted}",
        lambda value: is_list(value) and bool(value) and all(map(item.accepts, value)),
        lambda value: tuple(map(item.convert, value)),
        lambda text: [item.parse(each) for each in text.replace(",", " ").split()],
        metavar,
    )


def repeated(item: Kind) -> Kind:
    """A list, whose flag is given once for each item. In Python, a lone item will do."""
    return replace(item, item=item, convert=tuple)


def named(item: Kind) -> Kind:
    """A dict, whose flag is given once for each NAME=VALUE."""

    def accepts(pair: Any) -> bool:
        match pair:
            case (str(name), value):
                return (
                    bool(name.strip())
                    and name.isprintable()
                    and item.accepts(value)
                    and value != ""
                )
        return False

    def parse(text: str) -> tuple[str, Any]:
        name, value = text.split("=", 1)
        return name, item.parse(value)

    def as_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for name, count in Counter(name for name, _ in pairs).items():
            if count > 1:
                raise UsageError(f"{quote(name)} is given twice.")
        return dict(pairs)

    form = f"NAME={item.metavar}"
    wanted = f"{form}, with {item.wanted}"
    pair = Kind(wanted, accepts, lambda x: (x[0], item.convert(x[1])), parse, form)
    return replace(repeated(pair), convert=as_dict)


def size(lowest: str) -> Kind:
    """The kind of an amount of memory, such as 4G. In Python, a number of bytes will do."""

    def in_bytes(value: Any) -> int:
        if type(value) is int:
            return value
        found = _SIZE.fullmatch(value.strip()) if isinstance(value, str) else None
        return int(float(found[1]) * 1024 ** " kmgt".index(found[2].lower())) if found else 0

    wanted = f"a size such as 500M or 4G, {lowest} or more"
    return Kind(wanted, lambda x: in_bytes(x) >= in_bytes(lowest), in_bytes, metavar="SIZE")


def file(holds: str = "", metavar: str = "FILE") -> Kind:
    """The kind of a path. If `holds` names its content, Python data can stand in for the file."""
    return replace(STRING, wanted="a path", convert=Path, metavar=metavar, holds=holds)


SWITCH = Kind("true or false", lambda value: isinstance(value, bool))
STRING = Kind("a string", lambda value: isinstance(value, str) and "\0" not in value)
FOLDER = narrowed(file(metavar="FOLDER"), "a folder that exists", os.path.isdir)
NEW_FOLDER = narrowed(file(metavar="FOLDER"), "a folder", lambda name: not Path(name).is_file())
COUNT = whole()
POSITIVE = narrowed(number(0), "a number above 0", bool)
FRACTION = narrowed(number(0), "a number from 0 to below 1", lambda value: value < 1)
DEVICE = replace(
    narrowed(
        STRING,
        "cpu, cuda or cuda:N",
        lambda name: bool(re.fullmatch("cpu|cuda(:(0|[1-9][0-9]?))?", name.lower())),
    ),
    convert=str.lower,
    metavar="DEVICE",
)


class Converted(Generic[Given, Value]):
    """Tells a type checker that callers pass a field as `Given`, and that it holds `Value`."""

    if TYPE_CHECKING:

        def __get__(self, instance: object, owner: type) -> Value: ...

        def __set__(self, instance: object, value: Given) -> None: ...


AnyPath: TypeAlias = str | os.PathLike[str]
AnyText: TypeAlias = AnyPath | Iterable[str]  # a file, or its lines
File: TypeAlias = Converted[AnyPath | None, Path | None]
TextFile: TypeAlias = Converted[AnyText | None, Path | None]
Numbers: TypeAlias = Converted[Iterable[float] | None, tuple[float, ...] | None]


@dataclass(frozen=True)
class Option:
    """One declared option: its kind, help and default, and how it appears as a flag or a key."""

    kind: Kind
    help: str
    default: Any = MISSING
    name: str = ""
    is_argument: bool = False  # given by its place, and not by a flag
    short: str = ""  # such as -o
    off: str = ""  # the flag that turns a switch off
    shown: str = ""  # the default in words, where its value does not tell
    needs: tuple[str, ...] = ()  # it does nothing unless one of these settings is on
    since: int = 0  # the first version of the config file with this key, if it is one
    stored_with: tuple[str, ...] = ()  # it is written whenever one of these is on

    @property
    def flag(self) -> str:
        """Its name on the command line."""
        return flag_of(self.name)

    @property
    def described(self) -> str:
        """Its help, followed by its default."""
        shown = self.shown
        if self.off and isinstance(self.default, bool):
            shown = (self.flag if self.default else self.off).lstrip("-")
        elif not shown and type(self.default) in (int, float, str):
            shown = f"{self.default:g}" if isinstance(self.default, float) else str(self.default)
        return f"{self.help}  [default: {shown}]".lstrip() if shown else self.help

    def checked(self, value: Any) -> Any:
        """The value, converted to what the program holds. A wrong one is a `UsageError`."""
        if not (item := self.kind.item):
            return self._one(self.kind, value)
        if isinstance(value, Mapping) and not item.accepts(value):
            value = [(name, plain(each)) for name, each in value.items()]
        elif not is_list(value):
            if not item.accepts(plain(value)):
                raise UsageError(f"{self.name} must be a list, not {quote(value)}")
            value = [value]
        if not (items := [self._one(item, each) for each in value]) and self.default is MISSING:
            raise UsageError(f"{self.name} is empty")
        return self.kind.convert(items)

    def _one(self, kind: Kind, value: Any) -> Any:
        is_array = is_list(value) and getattr(value, "shape", None) != ()
        value = list(map(plain, value)) if is_array else plain(value)
        if not kind.accepts(value):
            raise UsageError(f"{self.name} must be {kind.wanted}, not {quote(value)}")
        return kind.convert(value)


def flag_of(name: str) -> str:
    """The flag for a field's name: `--lm-scale` for `lm_scale`, and `--from` for `from_`."""
    return "--" + name.rstrip("_").replace("_", "-")


def option(
    kind: Kind, help: str = "", *, default: Any = MISSING, kw_only: bool = True, **more: Any
) -> Any:
    """A field of an `options` class. `more` are the other fields of `Option`."""
    declared = Option(kind, help, default, is_argument=not kw_only, **more)
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"option": declared})


# mypy forgets what an inherited `Converted` holds if it is told that the class is frozen.
@dataclass_transform(kw_only_default=True, field_specifiers=(option,))
def options(cls: type[Value]) -> type[Value]:
    """Makes a class of options a frozen dataclass.

    Its `without`, if it has one, names inherited fields that it refuses.
    """
    return dataclass(frozen=True, kw_only=True)(cls)


def options_of(cls: Any) -> dict[str, Option]:
    """The options that a class declares, by name, with the arguments first."""
    declared = [
        dataclasses.replace(field.metadata["option"], name=field.name)
        for field in dataclasses.fields(cls)
        if "option" in field.metadata and field.name not in getattr(cls, "without", ())
    ]
    return {each.name: each for each in sorted(declared, key=lambda each: not each.is_argument)}


def checked(cls: Any, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Checks and converts keywords for `cls`. An unknown or missing one is a `UsageError`."""
    declared = options_of(cls)
    for name in keywords.keys() - declared.keys():
        raise UsageError(f"unknown setting {quote(name)}; expected one of {', '.join(declared)}")
    for name, each in declared.items():
        if each.default is MISSING and name not in keywords:
            raise UsageError(f"{name} is required")
    return {name: declared[name].checked(value) for name, value in keywords.items()}


def all_but(cls: Any, *names: str) -> tuple[str, ...]:
    """The names of the other options of `cls`, for a subclass's `without`."""
    return tuple(name for name in options_of(cls) if name not in names)
