"""From the options that choose and weight models to a `Config`."""

from collections.abc import Mapping
from typing import Any

from rescore import bundled
from rescore.api.options.common import ModelOptions
from rescore.config import Config
from rescore.config_file import read_config
from rescore.errors import UsageError
from rescore.option import flag_of, options_of

_SETTINGS = options_of(Config)


def config_of(options: ModelOptions, *, refuses_idle: bool = True) -> Config:
    """`lm` takes the place of the config's models. With neither, the bundled config serves."""
    config = Config(models=options.lm)
    if options.config is not None or not options.lm:
        config = read_config(bundled.CONFIG if options.config is None else options.config)
        config = config.with_models(options.lm) if options.lm else config
    settings = {name: getattr(options, name) for name in _SETTINGS if name in options.given}
    config = config.overridden(settings)
    for name in ("weights", "exponents"):
        if name in settings and (count := len(settings[name])) != len(config.models):
            raise UsageError(f"There are {len(config.models)} models and {count} {name}.")
    if refuses_idle:
        _refuse_idle(settings, config)
    if config.exact and config.precision != "fp32":
        raise UsageError(f"--exact is in fp32, not {config.precision}.")
    return config


def _refuse_idle(settings: Mapping[str, Any], config: Config) -> None:
    for name in settings:
        if (needs := _SETTINGS[name].needs) and not any(getattr(config, each) for each in needs):
            raise UsageError(f"{flag_of(name)} needs {' or '.join(map(flag_of, needs))}.")
