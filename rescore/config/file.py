"""A config as a TOML file, which names its models relative to itself.

Each version has only added keys, and a missing key takes its default. So one reader serves every
version, and none needs a migration. Only the newest is written.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import tomli_w

from rescore.config import EXPONENT, WEIGHT, Config, Shortlist
from rescore.lm.names import ModelName, Pretrained, model_name, recogniser_name
from rescore.utils import bundled
from rescore.utils.errors import InputError
from rescore.utils.options import STRING, Kind, Option, narrowed, options_of, plain, several
from rescore.utils.toml_file import TomlFile
from rescore.utils.writing import write_text

STORED = {name: each for name, each in options_of(Config).items() if each.since}
CONFIG_VERSION = max(each.since for each in STORED.values())
_MODEL = {"path": STRING, "weight": WEIGHT, "exponent": EXPONENT}


def read_config(source: Path | Mapping[str, Any]) -> Config:
    """Reads and checks a config. A dict is read as a file in the current folder would be."""
    path, text = (source, None) if isinstance(source, Path) else (Path("config"), _as_toml(source))
    file = TomlFile(path, CONFIG_VERSION, text)
    table, folder = file.table, path.resolve().parent
    models, shortlist = table.pop("models", None), table.pop("shortlist", None)
    if not (models and isinstance(models, list) and all(isinstance(x, dict) for x in models)):
        raise InputError("the config needs a [[models]] table, with a path, for each model", path)
    file.check(table, {name: each.kind for name, each in STORED.items()})
    for model in models:
        file.check({"path": None, **model}, _MODEL)
    weights = tuple(model["weight"] for model in models if "weight" in model)
    if weights and (len(weights) < len(models) or not any(weights)):
        raise InputError("give every model a weight, not all of them 0, or give none", path)
    exponents = tuple(model.get("exponent", 0.0) for model in models)
    settings = {name: STORED[name].kind.convert(value) for name, value in table.items()}
    settings.update({name: folder / x for name, x in settings.items() if isinstance(x, Path)})
    if "asr" in table:
        settings["asr"] = recogniser_name(table["asr"], folder)
    return Config(
        models=tuple(model_name(model["path"], folder) for model in models),
        weights=weights or None,
        exponents=exponents if any(exponents) else None,
        shortlist=None if shortlist is None else _read_shortlist(shortlist, len(models), file),
        **settings,
    )


def _as_toml(table: Mapping[str, Any]) -> str:
    try:
        return tomli_w.dumps(json.loads(json.dumps(dict(table), default=plain)))
    except (TypeError, ValueError) as error:
        raise InputError("config has a value that TOML cannot hold") from error


def _read_shortlist(table: Any, models: int, file: TomlFile) -> Shortlist:
    def kind_of(name: str) -> Kind:
        if name in STORED:
            return STORED[name].kind
        item = _MODEL[name.removesuffix("s")]
        wanted = f"a list with, for each model, {item.wanted}"
        return narrowed(several(item, ""), wanted, lambda values: len(values) == models)

    rules = {field.name: kind_of(field.name) for field in fields(Shortlist)}
    file.check(dict.fromkeys(rules) | (table if isinstance(table, dict) else {}), rules)
    if not any(table["weights"]):
        raise InputError("some weight of the [shortlist] must be above 0", file.path)
    return Shortlist(**table | {name: tuple(table[name]) for name in ("weights", "exponents")})


def write_config(config: Config, path: Path, header: str = "", footer: str = "") -> None:
    """Writes a config in the newest version, with files named relative to `path`."""
    folder = path.resolve().parent
    written = [each for each in STORED.values() if _is_written(each, config)]
    table: dict[str, Any] = {"version": CONFIG_VERSION}
    for name, value in ((each.name, getattr(config, each.name)) for each in written):
        table[name] = (
            _written_name(value, folder) if isinstance(value, Path | Pretrained) else value
        )
    if config.shortlist:
        table["shortlist"] = asdict(config.shortlist)
    models: list[dict[str, Any]] = [
        {"path": _written_name(model, folder)} for model in config.models
    ]
    for column, entry in enumerate(models):
        if config.weights:
            entry["weight"] = config.weights[column]
        if config.exponents and config.exponents[column]:
            entry["exponent"] = config.exponents[column]
    with write_text(path) as file:
        file.write(header + tomli_w.dumps(table))
        file.writelines(f"\n[[models]]\n{tomli_w.dumps(entry)}" for entry in models)
        file.write(footer)


def _is_written(setting: Option, config: Config) -> bool:
    if (value := getattr(config, setting.name)) is None:
        return False
    if setting.stored_with:
        return any(getattr(config, name) for name in setting.stored_with)
    return bool(setting.since == 1 or value != setting.default)


def _written_name(name: ModelName, folder: Path) -> str:
    if not isinstance(name, Path):
        if isinstance(name.source, Path):
            name = replace(name, source=f"./{_written_name(name.source, folder)}")
        return str(name)
    # The file's own name is not resolved, so a link to it stays a link.
    path = name.parent.resolve() / name.name
    if bundled.holds(path):
        return bundled.PREFIX + name.name
    return Path(os.path.relpath(path, folder)).as_posix()
