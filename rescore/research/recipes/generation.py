"""Recipes of controllable generation: their fields, and the steps that they lead to.

`docs/controllable.md` describes each field.
"""

import re
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from rescore.lm.names import PRETRAINED, Pretrained
from rescore.research.controllable.settings import SETTLED_BY_INIT
from rescore.research.recipes import judges
from rescore.research.recipes.judges import Judge
from rescore.research.recipes.recipe import RECIPE_VERSION, Flags, is_scalar
from rescore.research.recipes.steps import Argument, Data, Prefix, Source, Step
from rescore.utils.errors import InputError, quote
from rescore.utils.options import STRING, Kind, number
from rescore.utils.toml_file import TomlFile

TENSE = "tense"
_MOST_ENTRIES = 50
_SET_BY_STEPS = ("output", "help", "labels", "init", "device")

_QUICK_SENTENCES, _QUICK_DRAWS, _QUICK_WAKE_SLEEP_STEPS = 5000, 50, 20
_NOT_WITH_INIT = [name.replace("_", "-") for name in SETTLED_BY_INIT]


@dataclass(frozen=True)
class Attribute:
    """An `[attributes]` table: where its labelled sentences come from, and what judges it."""

    files: dict[str, str] | list[str]  # each value's sentences; or those that the judge labels
    sentences: int  # of each value, at most
    judge: str


@dataclass(frozen=True)
class GenerationRow:
    """A `[[rows]]` table: one model to train and sample."""

    name: str
    flags: Flags = field(default_factory=dict)
    init: str | None = None
    temperature: float = 0
    published: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class GenerationRecipe:
    """A whole recipe of controllable generation."""

    name: str
    title: str
    text: list[str]
    attributes: dict[str, Attribute]
    rows: list[GenerationRow]
    note: str = ""
    flags: Flags = field(default_factory=dict)
    draws: int = 500
    examples: str | None = None


def _holding(types: Any, item: Kind, wanted: str) -> Kind:
    def is_valid(value: Any) -> bool:
        if not (isinstance(value, types) and 0 < len(value) <= _MOST_ENTRIES):
            return False
        return all(map(item.accepts, value.values() if isinstance(value, dict) else value))

    return Kind(f"{wanted}, from 1 to {_MOST_ENTRIES}", is_valid)


def _are_flags(flags: Any) -> bool:
    return isinstance(flags, dict) and all(
        re.fullmatch("[a-z][a-z-]+", name) and name not in _SET_BY_STEPS and is_scalar(value)
        for name, value in flags.items()
    )


def _a_row(names: list[str]) -> Kind:
    return Kind("the name of an earlier row", names.__contains__)


_TABLE = Kind("a table", lambda value: isinstance(value, dict))
_COUNT = Kind("a whole number above 1", lambda value: type(value) is int and value > 1)
_FLAGS = Kind("a table such as { epochs = 2 }, without flags that `reproduce` sets", _are_flags)
_TOP: dict[str, Kind] = {
    **dict.fromkeys(("title", "note", "examples"), STRING),
    "text": _holding(list, STRING, "a list of strings"),
    "attributes": _holding(dict, _TABLE, "a table of tables"),
    "rows": _holding(list, _TABLE, "[[rows]] tables"),
    "flags": _FLAGS,
    "draws": _COUNT,
}
_ATTRIBUTE: dict[str, Kind] = {
    "files": _holding((dict, list), STRING, "a table or a list of strings"),
    "sentences": _COUNT,
    "judge": Kind(
        f'"{TENSE}" or "{PRETRAINED}NAME_OR_FOLDER"',
        lambda value: STRING.accepts(value) and (value == TENSE or value.startswith(PRETRAINED)),
    ),
}
_ROW: dict[str, Kind] = {
    "name": STRING,
    "flags": _FLAGS,
    "temperature": number(0, 100),
    "published": _holding(dict, number(0, 100), "a table of percentages"),
}


def read_generation_recipe(path: Path) -> GenerationRecipe | None:
    """Reads and checks a recipe. None if it has no attributes, and so is one for `read_recipe`."""
    file = TomlFile(path, RECIPE_VERSION)
    if "attributes" not in (top := file.table):
        return None

    file.check(dict.fromkeys(("title", "text", "rows")) | top, _TOP)
    attributes = {
        name: file.entry(Attribute, f"attribute {quote(name)}: ", table, _ATTRIBUTE)
        for name, table in top["attributes"].items()
    }
    rows: dict[str, GenerationRow] = {}
    for at, table in enumerate(top["rows"], 1):
        where = f"row {quote(table.get('name', at))}: "
        row = file.entry(GenerationRow, where, table, _ROW | {"init": _a_row(list(rows))})
        if rows.setdefault(row.name, row) is not row:
            raise InputError(f"more than one row is named {quote(row.name)}", path)
    file.check(top, _TOP | {"examples": Kind("the name of a row", list(rows).__contains__)})
    parts: dict[str, Any] = {"attributes": attributes, "rows": list(rows.values())}
    return GenerationRecipe(path.stem, **top | parts)


class GenerationPlan:
    """The steps that train, sample and judge each row.

    A quick one trains for one epoch on a few sentences, and draws few.
    """

    def __init__(self, recipe: GenerationRecipe, data: Data, *, quick: bool) -> None:
        self.recipe, self.data, self.quick = recipe, data, quick
        self._text: tuple[Source | Step, ...] = self._files(recipe.text)
        if quick:
            self._text = (_excerpt(self._text),)
        self._labels: list[Argument] = []
        for name, attribute in recipe.attributes.items():
            self._labels += "--labels", Prefix(f"{name}="), self._labelled(name, attribute)
        self.models: dict[str, Step] = {}
        self.samples: dict[tuple[str, str], Step] = {}
        self.cells: dict[tuple[str, str], Step] = {}
        for row in recipe.rows:
            self.models[row.name] = self._model(row)
            for name, attribute in recipe.attributes.items():
                self.samples[row.name, name] = sample = self._sample(row, name)
                judge, key = self._judge(attribute)
                self.cells[row.name, name] = Step(
                    f"judge the {name} of {row.name}",
                    ("judge", key, sample, *self._text),
                    ".figures",
                    action=partial(judges.write_figures, judge),
                )
        self.steps = list(dict.fromkeys(x for step in self.cells.values() for x in step.lineage))

    def _files(self, patterns: list[str]) -> tuple[Source, ...]:
        return tuple(each for pattern in patterns for each in self.data.matching(pattern))

    def _judge(self, attribute: Attribute) -> tuple[Judge, str]:
        """With it, a word that changes when it does."""
        judge, key = Judge(), attribute.judge
        if key != TENSE and self.data.has(name := key.removeprefix(PRETRAINED)):
            folder = self.data.one(name)
            judge, key = Judge(Pretrained(folder.path)), folder.key
        elif key != TENSE:
            judge = Judge(Pretrained(name))
        judge.check_installed()
        return judge, key

    def _labelled(self, name: str, attribute: Attribute) -> Step:
        count, files = attribute.sentences, attribute.files
        arguments: tuple[Argument, ...]
        if isinstance(files, dict):
            arguments = "labelled", str(count), *files, *map(self.data.one, files.values())
            action = partial(judges.write_labelled, list(files), count)
        else:
            judge, key = self._judge(attribute)
            arguments = "label", str(count), key, *self._files(files)
            action = partial(judges.write_model_labelled, judge, count)
        return Step(f"take {count:,} sentences of each {name}", arguments, ".tsv", action=action)

    def _model(self, row: GenerationRow) -> Step:
        shared = self.recipe.flags.items()
        flags = {k: x for k, x in shared if not (row.init and k in _NOT_WITH_INIT)} | row.flags
        if self.quick:
            steps = _QUICK_WAKE_SLEEP_STEPS * (flags.get("wake-sleep-steps") != 0)
            flags |= {"wake-sleep-steps": steps} | ({} if row.init else {"epochs": 1})
        words = (
            f"--{name}" if value is True else f"--{name}={value}"
            for name, value in sorted(flags.items())
            if value is not False
        )
        init = ("--init", self.models[row.init]) if row.init else ()
        arguments = "train", "controllable", *self._text, *self._labels, *init, *words
        return Step(f"train {row.name}", arguments, ".vae", takes_device=True)

    def _sample(self, row: GenerationRow, name: str) -> Step:
        draws = min(self.recipe.draws, _QUICK_DRAWS) if self.quick else self.recipe.draws
        flags = f"--vary={name}", f"--count={draws}", f"--temperature={row.temperature}", "--seed=1"
        arguments = "sample", "--lm", self.models[row.name], *flags
        return Step(f"vary the {name} of {row.name}", arguments, ".tsv", takes_device=True)


def _excerpt(files: tuple[Source | Step, ...]) -> Step:
    arguments = "sentences", str(_QUICK_SENTENCES), *files
    action = partial(judges.write_sentences, _QUICK_SENTENCES)
    return Step(
        f"take {_QUICK_SENTENCES:,} sentences of the text", arguments, ".txt", action=action
    )
