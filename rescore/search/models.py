"""A config's models, loaded and mixed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rescore.config import Config
from rescore.lm.interface import LanguageModel
from rescore.lm.loading import load_model
from rescore.lm.mixing import Mixing
from rescore.lm.mixture import Mixture, default_weights
from rescore.lm.nbest_model import Reversed
from rescore.lm.placement import ON_CPU, Placement
from rescore.parallel.shards import WHOLE, Shards


def load_mixture(config: Config, shards: Shards = WHOLE, *, is_small_job: bool = False) -> Mixture:
    placement = Placement(config.device, config.precision, shards)
    if is_small_job and placement == ON_CPU and can_avoid_torch(config):
        placement = Placement(avoids_torch=True)
    return mixture_of(config, [load_model(name, placement) for name in config.models])


def can_avoid_torch(config: Config) -> bool:
    """Adaptation needs it, and so does any model that is not a file of ours."""
    return not config.adapts and all(isinstance(name, Path) for name in config.models)


def mixture_of(config: Config, models: Sequence[LanguageModel[Any]]) -> Mixture:
    shares = config.weights or default_weights(models)
    mixing = Mixing(
        tuple(share / sum(shares) for share in shares),
        config.log_linear,
        config.unseen_words,
        config.raw_unk,
        config.exponents or (),
        tuple(column for column, model in enumerate(models) if isinstance(model, Reversed)),
        config.cache_weight if config.adapts else 0.0,
    )
    return Mixture(models, mixing)
