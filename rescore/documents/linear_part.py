"""The part of a config that is a distribution over the next word."""

import logging

from rescore.config import Config
from rescore.errors import InputError
from rescore.lm.mixture import Mixture
from rescore.lm.names import ModelName
from rescore.search.models import load_mixture

logger = logging.getLogger(__name__)


def linear_part(config: Config) -> tuple[Mixture, list[ModelName]]:
    """The static interpolation of the left-to-right models, and their names."""
    if config.log_linear and len(config.models) > 1:
        raise InputError("a log-linear mixture does not sum to one; add --linear")
    whole = load_mixture(config)
    columns = [at for at in range(len(whole.models)) if at not in whole.mixing.reversed_columns]
    if not columns:
        raise InputError(f"{config.models[0]} reads from right to left; give a model that does not")
    left_out = {
        "exponents": any(config.exponents or ()),
        "right-to-left models": whole.mixing.reversed_columns,
        "adaptation": config.adapts,
        "the boost list": config.boost,
    }
    if any(left_out.values()):
        logger.info("leaving out %s", ", ".join(name for name, has in left_out.items() if has))
    return whole.part(columns), [config.models[at] for at in columns]
