"""Settings as a TOML file, which names its models relative to itself."""

import os
import re
import tomllib
from collections.abc import Callable
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import tomli_w

from rescore import bundled
from rescore.errors import InputError, quote
from rescore.lm.adaptive.rule import DEFAULT_RATES
from rescore.lm.names import ModelName, model_name
from rescore.reading import read_text
from rescore.search.settings import Settings, Shortlist
from rescore.writing import write_text

CONFIG_VERSION = 2

_Rule = tuple[Callable[[Any], bool], str]
_LARGEST = 1e15
_BUNDLED = "bundled:"  # wherever the package is installed


def _number(lowest: float, highest: float = _LARGEST) -> Callable[[Any], bool]:
    return lambda value: type(value) in (int, float) and lowest <= value <= highest


_SWITCH: _Rule = (lambda value: isinstance(value, bool), "true or false")
_ANY_NUMBER: _Rule = (_number(-_LARGEST), "a number")
_NOT_NEGATIVE: _Rule = (_number(0), "a number, 0 or more")
_PATH: _Rule = (lambda value: isinstance(value, str) and "\0" not in value, "a string")
_SETTINGS_OF_VERSION_1: dict[str, _Rule] = {
    "lm_scale": _NOT_NEGATIVE,
    "word_penalty": _ANY_NUMBER,
    "old_lm_weight": _ANY_NUMBER,
    "log_linear": _SWITCH,
    "unseen_words": (_number(1), "a number, 1 or more"),
    "raw_unk": _SWITCH,
    "context": _SWITCH,
    "beam": _NOT_NEGATIVE,
    "exact": _SWITCH,
}
_LEARNING: dict[str, _Rule] = {
    "dynamic": _SWITCH,
    "dynamic_rule": (lambda value: value in list(DEFAULT_RATES), '"rms" or "sgd"'),
    "dynamic_rate": (_number(0, 100), "a number from 0 to 100"),
    "dynamic_decay": (_number(0, 1), "a number from 0 to 1"),
    "cache_weight": (_number(0, 0.9), "a number from 0 to 0.9"),
    "posteriors": _SWITCH,
    "second_sweep": _SWITCH,
    "adapt_text": _PATH,
}
_BOOSTING: dict[str, _Rule] = {"boost": _PATH, "boost_weight": _NOT_NEGATIVE}
_SETTINGS = _SETTINGS_OF_VERSION_1 | _LEARNING | _BOOSTING
_MODEL: dict[str, _Rule] = {
    "path": _PATH,
    "weight": _NOT_NEGATIVE,
    "exponent": (_number(-10, 10), "a number from -10 to 10"),
}


def chosen_settings(config: Path | None, models: tuple[ModelName, ...]) -> Settings:
    """`models` take the place of the config's. With neither, the bundled config serves."""
    if models and not config:
        return Settings(models)
    settings = read_config(config or bundled.CONFIG)
    return settings.with_models(models) if models else settings


def overridden(settings: Settings, table: dict[str, Any]) -> Settings:
    """`table` is checked as a config's top level is. Its paths are as given."""
    _check(table, _SETTINGS, "", None)
    if table.get("dynamic_rule", settings.dynamic_rule) != settings.dynamic_rule:
        settings = replace(settings, dynamic_rate=None)  # it was the other rule's
    return replace(settings, **_with_paths(table, Path()))


def _with_paths(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    return {name: folder / x if _SETTINGS[name] is _PATH else x for name, x in table.items()}


def read_config(path: Path) -> Settings:
    text = read_text(path)
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        raise InputError(f"invalid TOML: {error}", path, int(line[1]) if line else None) from error

    version, models = table.pop("version", 1), table.pop("models", None)
    if version not in range(1, CONFIG_VERSION + 1):
        raise InputError(f"version {quote(version)} needs a newer release of rescore", path)
    if (
        not models
        or not isinstance(models, list)
        or not all(isinstance(each, dict) for each in models)
    ):
        raise InputError("the config needs a [[models]] table, with a path, for each model", path)
    shortlist = table.pop("shortlist", None)
    _check(table, _SETTINGS, text, path)
    for model in models:
        _check({"path": None, **model}, _MODEL, text, path)
    weights = tuple(model["weight"] for model in models if "weight" in model)
    if weights and (len(weights) < len(models) or not any(weights)):
        raise InputError("give every model a weight, not all of them 0, or give none", path)
    exponents = tuple(model.get("exponent", 0.0) for model in models)
    folder = path.resolve().parent
    return Settings(
        tuple(_read_name(model["path"], folder) for model in models),
        weights or None,
        exponents=exponents if any(exponents) else None,
        shortlist=None
        if shortlist is None
        else _read_shortlist(shortlist, len(models), text, path),
        **_with_paths(table, folder),
    )


def _read_shortlist(table: Any, models: int, text: str, path: Path) -> Shortlist:
    def for_each_model(name: str) -> _Rule:
        is_valid, wanted = _MODEL[name]
        return (
            lambda x: isinstance(x, list) and len(x) == models and all(map(is_valid, x)),
            f"a list with, for each model, {wanted}",
        )

    known = _SETTINGS | {f"{name}s": for_each_model(name) for name in ("weight", "exponent")}
    rules = {field.name: known[field.name] for field in fields(Shortlist)}
    _check(dict.fromkeys(rules) | (table if isinstance(table, dict) else {}), rules, text, path)
    if not any(table["weights"]):
        raise InputError("some weight of the [shortlist] must be above 0", path)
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


def _check(table: dict[str, Any], rules: dict[str, _Rule], text: str, path: Path | None) -> None:
    for name, value in table.items():
        if name in rules and rules[name][0](value):
            continue
        places = list(re.finditer(rf"(?m)^[ \t]*{re.escape(name)}[ \t]*=", text))
        line = text.count("\n", 0, places[0].start()) + 1 if len(places) == 1 else None
        if name in rules:
            raise InputError(f"{name} must be {rules[name][1]}, not {quote(value)}", path, line)
        raise InputError(
            f"unknown setting {quote(name)}; expected one of {', '.join(rules)}", path, line
        )


def write_config(settings: Settings, path: Path) -> None:
    """In the oldest version that can hold the settings."""
    names = [*_SETTINGS_OF_VERSION_1]
    names += _LEARNING if settings.adapts else ()
    names += _BOOSTING if settings.boost else ()
    is_version_1 = (
        len(names) == len(_SETTINGS_OF_VERSION_1)
        and not settings.exponents
        and all(isinstance(model, Path) for model in settings.models)
    )
    table: dict[str, Any] = {"version": 1 if is_version_1 else CONFIG_VERSION}
    for name in names:
        if (value := getattr(settings, name)) is not None:
            table[name] = _written_name(value, path) if isinstance(value, Path) else value
    if settings.shortlist:
        table["shortlist"] = asdict(settings.shortlist)
    with write_text(path) as file:
        file.write(tomli_w.dumps(table))
        for number, model in enumerate(settings.models):
            entry: dict[str, Any] = {"path": _written_name(model, path)}
            if settings.weights:
                entry["weight"] = settings.weights[number]
            if settings.exponents and settings.exponents[number]:
                entry["exponent"] = settings.exponents[number]
            file.write(f"\n[[models]]\n{tomli_w.dumps(entry)}")
