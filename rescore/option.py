"""Declaring an option once. Its flag, TOML key, Python keyword and help all come from there."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, dataclass_transform

from rescore.errors import UsageError, quote
from rescore.kinds import Kind, is_list, plain

Given = TypeVar("Given")
Value = TypeVar("Value")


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
        return flag_of(self.name)

    @property
    def described(self) -> str:
        """Its help, and its default."""
        shown = self.shown
        if self.off and isinstance(self.default, bool):
            shown = (self.flag if self.default else self.off).lstrip("-")
        elif not shown and type(self.default) in (int, float, str):
            shown = f"{self.default:g}" if isinstance(self.default, float) else str(self.default)
        return f"{self.help}  [default: {shown}]".lstrip() if shown else self.help

    def checked(self, value: Any) -> Any:
        """The value as the program holds it."""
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
    """A frozen dataclass. Its `without`, if it has one, names inherited fields that it refuses."""
    return dataclass(frozen=True, kw_only=True)(cls)


def options_of(cls: Any) -> dict[str, Option]:
    """By name, the arguments first."""
    declared = [
        dataclasses.replace(field.metadata["option"], name=field.name)
        for field in dataclasses.fields(cls)
        if "option" in field.metadata and field.name not in getattr(cls, "without", ())
    ]
    return {each.name: each for each in sorted(declared, key=lambda each: not each.is_argument)}


def checked(cls: Any, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Keywords for `cls`, as the program holds them."""
    declared = options_of(cls)
    for name in keywords.keys() - declared.keys():
        raise UsageError(f"unknown setting {quote(name)}; expected one of {', '.join(declared)}")
    for name, each in declared.items():
        if each.default is MISSING and name not in keywords:
            raise UsageError(f"{name} is required")
    return {name: declared[name].checked(value) for name, value in keywords.items()}


def all_but(cls: Any, *names: str) -> tuple[str, ...]:
    return tuple(name for name in options_of(cls) if name not in names)
