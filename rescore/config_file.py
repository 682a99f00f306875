"""Settings as a TOML file, which names its models relative to itself."""

import os
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import tomli_w

from rescore import bundled
from rescore.config import Config, Shortlist
from rescore.errors import InputError
from rescore.lm.adaptive.rule import DEFAULT_RATES
from rescore.lm.names import ModelName, model_name
from rescore.text.characters import UNITS
from rescore.toml_file import (
    ANY_NUMBER,
    NOT_NEGATIVE,
    STRING,
    SWITCH,
    Rule,
    TomlFile,
    check,
    number,
)
from rescore.writing import write_text

CONFIG_VERSION = 3

_BUNDLED = "bundled:"  # wherever the package is installed

_SETTINGS_OF_VERSION_1: dict[str, Rule] = {
    "lm_scale": NOT_NEGATIVE,
    "word_penalty": ANY_NUMBER,
    "old_lm_weight": ANY_NUMBER,
    "log_linear": SWITCH,
    "unseen_words": (number(1), "a number, 1 or more"),
    "raw_unk": SWITCH,
    "context": SWITCH,
    "beam": NOT_NEGATIVE,
    "exact": SWITCH,
}
_LEARNING: dict[str, Rule] = {
    "dynamic": SWITCH,
    "dynamic_rule": (lambda value: value in list(DEFAULT_RATES), '"rms" or "sgd"'),
    "dynamic_rate": (number(0, 100), "a number from 0 to 100"),
    "dynamic_decay": (number(0, 1), "a number from 0 to 1"),
    "cache_weight": (number(0, 0.9), "a number from 0 to 0.9"),
    "posteriors": SWITCH,
    "second_sweep": SWITCH,
    "adapt_text": STRING,
}
_BOOSTING: dict[str, Rule] = {"boost": STRING, "boost_weight": NOT_NEGATIVE}
_UNIT: dict[str, Rule] = {"unit": (lambda value: value in UNITS, '"word" or "char"')}
_SETTINGS = _SETTINGS_OF_VERSION_1 | _LEARNING | _BOOSTING | _UNIT
_MODEL: dict[str, Rule] = {
    "path": STRING,
    "weight": NOT_NEGATIVE,
    "exponent": (number(-10, 10), "a number from -10 to 10"),
}


def chosen_settings(config: Path | None, models: tuple[ModelName, ...]) -> Config:
    """`models` take the place of the config's. With neither, the bundled config serves."""
    if models and not config:
        return Config(models)
    settings = read_config(config or bundled.CONFIG)
    return settings.with_models(models) if models else settings


def overridden(settings: Config, table: dict[str, Any]) -> Config:
    """`table` is checked as a config's top level is. Its paths are as given."""
    check(table, _SETTINGS)
    if table.get("dynamic_rule", settings.dynamic_rule) != settings.dynamic_rule:
        settings = replace(settings, dynamic_rate=None)  # it was the other rule's
    return replace(settings, **_with_paths(table, Path()))


def _with_paths(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    return {name: folder / x if _SETTINGS[name] is STRING else x for name, x in table.items()}


def read_config(path: Path) -> Config:
    file = TomlFile(path, CONFIG_VERSION)
    table = file.table
    models = table.pop("models", None)
    if (
        not models
        or not isinstance(models, list)
        or not all(isinstance(each, dict) for each in models)
    ):
        raise InputError("the config needs a [[models]] table, with a path, for each model", path)
    shortlist = table.pop("shortlist", None)
    file.check(table, _SETTINGS)
    for model in models:
        file.check({"path": None, **model}, _MODEL)
    weights = tuple(model["weight"] for model in models if "weight" in model)
    if weights and (len(weights) < len(models) or not any(weights)):
        raise InputError("give every model a weight, not all of them 0, or give none", path)
    exponents = tuple(model.get("exponent", 0.0) for model in models)
    folder = path.resolve().parent
    return Config(
        tuple(_read_name(model["path"], folder) for model in models),
        weights or None,
        exponents=exponents if any(exponents) else None,
        shortlist=None if shortlist is None else _read_shortlist(shortlist, len(models), file),
        **_with_paths(table, folder),
    )


def _read_shortlist(table: Any, models: int, file: TomlFile) -> Shortlist:
    def for_each_model(name: str) -> Rule:
        is_valid, wanted = _MODEL[name]
        return (
            lambda x: isinstance(x, list) and len(x) == models and all(map(is_valid, x)),
            f"a list with, for each model, {wanted}",
        )

    known = _SETTINGS | {f"{name}s": for_each_model(name) for name in ("weight", "exponent")}
    rules = {field.name: known[field.name] for field in fields(Shortlist)}
    file.check(dict.fromkeys(rules) | (table if isinstance(table, dict) else {}), rules)
    if not any(table["weights"]):
        raise InputError("some weight of the [shortlist] must be above 0", file.path)
    return Shortlist(**table | {name: tuple(table[name]) for name in ("weights", "exponents")})


def _read_name(name: str, folder: Path) -> ModelName:
    if name.startswith(_BUNDLED):
        return bundled.CONFIG.parent / name.removeprefix(_BUNDLED)
    return model_name(name, folder)


def _written_name(name: ModelName, config: Path) -> str:
    if not isinstance(name, Path):
        if isinstance(name.source, Path):
            name = replace(name, source=f"./{_written_name(name.source, config)}")
        return str(name)
    folder = name.parent.resolve()
    if folder == bundled.CONFIG.parent.resolve() and name.stem == bundled.CONFIG.stem:
        return _BUNDLED + name.name
    # The file's own name is not resolved, so a link to it stays a link.
    return Path(os.path.relpath(folder / name.name, config.resolve().parent)).as_posix()


def write_config(settings: Config, path: Path) -> None:
    """In the oldest version that can hold the settings."""
    names = [*_SETTINGS_OF_VERSION_1]
    names += _LEARNING if settings.adapts else ()
    names += _BOOSTING if settings.boost else ()
    names += _UNIT if settings.unit != "word" else ()
    is_version_1 = (
        len(names) == len(_SETTINGS_OF_VERSION_1)
        and not settings.exponents
        and all(isinstance(model, Path) for model in settings.models)
    )
    table: dict[str, Any] = {"version": 1 if is_version_1 else 3 if "unit" in names else 2}
    for name in names:
        if (value := getattr(settings, name)) is not None:
            table[name] = _written_name(value, path) if isinstance(value, Path) else value
    if settings.shortlist:
        table["shortlist"] = asdict(settings.shortlist)
    with write_text(path) as file:
        file.write(tomli_w.dumps(table))
        for column, model in enumerate(settings.models):
            entry: dict[str, Any] = {"path": _written_name(model, path)}
            if settings.weights:
                entry["weight"] = settings.weights[column]
            if settings.exponents and settings.exponents[column]:
                entry["exponent"] = settings.exponents[column]
            file.write(f"\n[[models]]\n{tomli_w.dumps(entry)}")
