"""The part of a config that is a distribution over the next word."""

import logging

from rescore.config import Config
from rescore.errors import InputError
from rescore.lm.mixture import Mixture
from rescore.lm.names import ModelName
from rescore.lm.placement import Placement

logger = logging.getLogger(__name__)


def linear_part(settings: Config, placement: Placement) -> tuple[Mixture, list[ModelName]]:
    """The static interpolation of the left-to-right models, and their names."""
    if settings.log_linear and len(settings.models) > 1:
        raise InputError("a log-linear mixture does not sum to one; add --linear")
    whole = settings.load_mixture(placement)
    columns = [at for at in range(len(whole.models)) if at not in whole.mixing.reversed_columns]
    if not columns:
        raise InputError(
            f"{settings.models[0]} reads from right to left; give a model that does not"
        )
    left_out = {
        "exponents": any(settings.exponents or ()),
        "right-to-left models": whole.mixing.reversed_columns,
        "adaptation": settings.adapts,
        "the boost list": settings.boost,
    }
    if any(left_out.values()):
        logger.info("leaving out %s", ", ".join(name for name, has in left_out.items() if has))
    return whole.part(columns), [settings.models[at] for at in columns]
