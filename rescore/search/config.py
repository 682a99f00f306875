"""Settings as a TOML file, which names its models relative to itself."""

import os
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tomli_w

from rescore import bundled
from rescore.errors import InputError, quote
from rescore.reading import read_text
from rescore.search.settings import Settings
from rescore.writing import write_text

CONFIG_VERSION = 1

_Rule = tuple[Callable[[Any], bool], str]
_LARGEST = 1e15
_BUNDLED = "bundled:"  # wherever the package is installed


def _number(lowest: float) -> Callable[[Any], bool]:
    return lambda value: type(value) in (int, float) and lowest <= value <= _LARGEST


_SWITCH: _Rule = (lambda value: isinstance(value, bool), "true or false")
_ANY_NUMBER: _Rule = (_number(-_LARGEST), "a number")
_NOT_NEGATIVE: _Rule = (_number(0), "a number, 0 or more")
_SETTINGS: dict[str, _Rule] = {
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
_MODEL: dict[str, _Rule] = {
    "path": (lambda value: isinstance(value, str) and "\0" not in value, "a string"),
    "weight": _NOT_NEGATIVE,
}


def read_config(path: Path) -> Settings:
    text = read_text(path)
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        raise InputError(f"invalid TOML: {error}", path, int(line[1]) if line else None) from error

    version, models = table.pop("version", 1), table.pop("models", None)
    if version != CONFIG_VERSION:
        raise InputError(f"version {quote(version)} needs a newer release of rescore", path)
    if (
        not models
        or not isinstance(models, list)
        or not all(isinstance(each, dict) for each in models)
    ):
        raise InputError("the config needs a [[models]] table, with a path, for each model", path)
    _check(table, _SETTINGS, text, path)
    for model in models:
        _check({"path": None, **model}, _MODEL, text, path)
    weights = tuple(model["weight"] for model in models if "weight" in model)
    if weights and (len(weights) < len(models) or not any(weights)):
        raise InputError("give every model a weight, not all of them 0, or give none", path)
    paths = tuple(_model_path(model["path"], path) for model in models)
    return Settings(paths, weights or None, **table)


def _model_path(name: str, config: Path) -> Path:
    folder = bundled.CONFIG.parent if name.startswith(_BUNDLED) else config.resolve().parent
    return folder / name.removeprefix(_BUNDLED)


def _model_name(model: Path, config: Path) -> str:
    folder = model.parent.resolve()
    if folder == bundled.CONFIG.parent.resolve() and model.stem == bundled.CONFIG.stem:
        return _BUNDLED + model.name
    # The model's own name is not resolved, so a link to it stays a link.
    return Path(os.path.relpath(folder / model.name, config.resolve().parent)).as_posix()


def _check(table: dict[str, Any], rules: dict[str, _Rule], text: str, path: Path) -> None:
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
    values = {name: getattr(settings, name) for name in _SETTINGS}
    table = {"version": CONFIG_VERSION} | {
        name: value for name, value in values.items() if value is not None
    }
    with write_text(path) as file:
        file.write(tomli_w.dumps(table))
        for number, model in enumerate(settings.models):
            weight = {"weight": settings.weights[number]} if settings.weights else {}
            file.write(
                f"\n[[models]]\n{tomli_w.dumps({'path': _model_name(model, path), **weight})}"
            )
