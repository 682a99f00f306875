"""What a recipe says, and how it is found and read. `docs/reproducing.md` has each field."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rescore.text.characters import UNITS
from rescore.utils import bundled
from rescore.utils.errors import InputError, name_some, quote
from rescore.utils.options import STRING, SWITCH, Kind, number
from rescore.utils.toml_file import TomlFile

Flags = dict[str, Any]

NETWORKS = ("rnn", "feedforward", "conv")
_FAMILIES = ("ngram", "classes", "interpolated", "joint", *NETWORKS)

RECIPE_VERSION = 2  # version 2 adds optional measures, and rows that train on speech
_MOST_ENTRIES = 1000
_SET_BY_STEPS = ("output", "json", "help", "valid", "lm", "config", "ref", "weights", "device")

_is_string, _is_positive = STRING.accepts, number(1e-9).accepts


@dataclass(frozen=True)
class Text:
    """A `[texts]` table: training files, and how many of their words to use."""

    files: list[str]
    valid: str
    words: int | None = None
    quick_words: int = 100_000


@dataclass(frozen=True)
class Model:
    """A `[models]` table: a family of `rescore train`, its text and its flags."""

    train: str
    text: str
    flags: Flags = field(default_factory=dict)

    @property
    def seed(self) -> int | None:
        """The seed of a network. Other models have none."""
        return self.flags.get("seed", 1) if self.train in NETWORKS else None


@dataclass(frozen=True)
class Measure:
    """A `[measures]` table: a column with the perplexity of `text`, or the WER of `speech`."""

    beside: str = ""
    text: str | None = None
    unit: str | None = None
    has_ids: bool = False
    without_unknown: bool = False
    speech: str | None = None
    tune_on: str | None = None
    guide: str | None = None
    optional: bool = False  # left out, if the data lacks it


@dataclass(frozen=True)
class Row:
    """A `[[rows]]` table. Without models, and unless it is the first pass, it is only published."""

    name: str
    models: list[str] = field(default_factory=list)
    first_pass: bool = False
    weights: list[float] | None = None
    fit_on: str | None = None
    flags: Flags = field(default_factory=dict)
    untuned_flags: Flags = field(default_factory=dict)
    published: dict[str, float] = field(default_factory=dict)
    against: str | None = None
    curve: str | None = None
    x: float | None = None
    learn: Flags | None = None  # of `learn`, which then fits the row in the place of `tune`
    mwer: str | None = None  # the network that is fine-tuned for it, under the tuned weights
    mwer_flags: Flags = field(default_factory=dict)

    @property
    def trains_on_speech(self) -> bool:
        """Whether it learns from the development set, beyond tuning its weights."""
        return self.learn is not None or self.mwer is not None


@dataclass(frozen=True)
class Recipe:
    """A whole recipe of perplexity and WER."""

    name: str
    title: str
    texts: dict[str, Text]
    models: dict[str, Model]
    measures: dict[str, Measure]
    rows: list[Row]
    note: str = ""
    against: str | None = None
    x_axis: str = ""

    @property
    def published_columns(self) -> list[str]:
        """The names of the rows' published figures, as they first appear."""
        return list(dict.fromkeys(column for row in self.rows for column in row.published))

    def baseline_of(self, row: Row) -> Row | None:
        """The other row that this one is compared with, if any."""
        name = row.against or self.against
        return next((each for each in self.rows if each.name == name and each is not row), None)


def _list_of(is_valid: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda x: isinstance(x, list) and 0 < len(x) <= _MOST_ENTRIES and all(map(is_valid, x))


def _table_of(is_valid: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda x: isinstance(x, dict) and (not x or _list_of(is_valid)(list(x.values())))


def _is_table(value: Any) -> bool:
    return isinstance(value, dict)


def is_scalar(value: Any) -> bool:
    """Whether a flag can take it: a switch, a number or a string."""
    return any(kind.accepts(value) for kind in (SWITCH, number(), STRING))


def _is_flag_value(value: Any) -> bool:
    if _is_table(value):
        return list(value) == ["data"] and _is_string(value["data"])
    return is_scalar(value)


def _are_flags(flags: Any) -> bool:
    return _table_of(_is_flag_value)(flags) and all(
        re.fullmatch("[a-z][a-z-]+", name) and name not in _SET_BY_STEPS for name in flags
    )


def _one_of(names: Collection[str]) -> Kind:
    return Kind(f"one of {name_some(list(names), 12)}", lambda x: _is_string(x) and x in names)


_COUNT = Kind("a whole number above 0", lambda value: type(value) is int and value > 0)
_TABLES = Kind("a table of tables", lambda value: bool(value) and _table_of(_is_table)(value))
_FLAGS = Kind("a table such as { min-count = 2 }, without flags that `reproduce` sets", _are_flags)
_TOP: dict[str, Kind] = {
    **dict.fromkeys(("title", "note", "against", "x_axis"), STRING),
    **dict.fromkeys(("texts", "models", "measures"), _TABLES),
    "rows": Kind(f"from 1 to {_MOST_ENTRIES} [[rows]] tables", _list_of(_is_table)),
}
_TEXT: dict[str, Kind] = {
    "files": Kind("a list of strings", _list_of(_is_string)),
    "valid": STRING,
    "words": _COUNT,
    "quick_words": _COUNT,
}


def find_recipe(name: str) -> Path:
    """The file of a bundled recipe with that name, or else that path."""
    paths = {
        x.stem: x for x in sorted(bundled.MODELS.resolve().glob("*.toml")) if not bundled.holds(x)
    }
    if name.lower() in paths:
        return paths[name.lower()]
    if not Path(name).is_file():
        raise InputError(f"{quote(name)} is neither a file nor one of {', '.join(paths)}")
    return Path(name)


def read_recipe(path: Path) -> Recipe:
    """Reads a recipe, and checks its values and all that they refer to."""
    file = TomlFile(path, RECIPE_VERSION)
    top = file.table
    file.check(dict.fromkeys(("title", "texts", "models", "measures", "rows")) | top, _TOP)

    def entry(cls: type[Any], name: Any, table: dict[str, Any], kinds: dict[str, Kind]) -> Any:
        where = f"{cls.__name__.lower()} {quote(name)}: "
        if fault := _fault_of(made := file.entry(cls, where, table, kinds)):
            raise InputError(where + fault, path)
        return made

    names = [str(row.get("name", at)) for at, row in enumerate(top["rows"], 1)]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(f"more than one row is named {name_some(repeated)}", path)
    a_model, a_row = _one_of(top["models"]), _one_of(names)
    file.check(top, _TOP | {"against": a_row})
    model = {"train": _one_of(_FAMILIES), "text": _one_of(top["texts"]), "flags": _FLAGS}
    measure = dict.fromkeys(("beside", "text", "speech", "tune_on"), STRING)
    measure |= {
        **dict.fromkeys(("has_ids", "without_unknown", "optional"), SWITCH),
        "guide": a_model,
        "unit": _one_of(UNITS),
    }
    row: dict[str, Kind] = {
        **dict.fromkeys(("name", "fit_on", "curve"), STRING),
        **dict.fromkeys(("flags", "untuned_flags", "learn", "mwer_flags"), _FLAGS),
        "mwer": _one_of([x for x, y in top["models"].items() if y.get("train") in NETWORKS]),
        "models": Kind(f"a list in which each is {a_model.wanted}", _list_of(a_model.accepts)),
        "first_pass": SWITCH,
        "weights": Kind("a list of numbers, 0 or more", _list_of(number(0).accepts)),
        "published": Kind("a table of numbers above 0", _table_of(_is_positive)),
        "against": a_row,
        "x": Kind("a number above 0", _is_positive),
    }
    parts: dict[str, Any] = {
        "texts": {name: entry(Text, name, x, _TEXT) for name, x in top["texts"].items()},
        "models": {name: entry(Model, name, x, model) for name, x in top["models"].items()},
        "measures": {name: entry(Measure, name, x, measure) for name, x in top["measures"].items()},
        "rows": [entry(Row, *each, row) for each in zip(names, top["rows"], strict=True)],
    }
    return Recipe(path.stem, **top | parts)


def _fault_of(entry: object) -> str | None:
    match entry:
        case Measure() if bool(entry.text) == bool(entry.speech):
            return "give either text or speech"
        case Measure() if bool(entry.speech) != bool(entry.tune_on):
            return "speech and tune_on go together"
        case Row() if "unit" in entry.flags | entry.untuned_flags:
            return "give the unit in the measure, so that every row is counted alike"
        case Row() if entry.weights and len(entry.weights) != len(entry.models):
            return "give a weight for each model"
        case Row() if entry.weights and entry.fit_on:
            return "give weights or fit_on, not both"
        case Row() if entry.first_pass and entry.models:
            return "the first pass has no models"
        case Row() if entry.learn is not None and not entry.models:
            return "learn needs models"
        case Row() if entry.learn is not None and (entry.mwer or entry.weights):
            return f"give learn or {'mwer' if entry.mwer else 'weights'}, not both"
        case Row() if (entry.mwer or entry.mwer_flags) and entry.mwer not in entry.models:
            return "mwer must name one of the row's models"
        case Row() if bool(entry.curve) != bool(entry.x):
            return "curve and x go together"
    return None
