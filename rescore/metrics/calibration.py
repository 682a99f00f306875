"""A config's `calibration`: for a kind of input, the weight of each feature of a word.

These names are stored, so each keeps its meaning. `confidence/features.py` computes them.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

from rescore.utils.options import Kind, number

Calibration: TypeAlias = dict[str, dict[str, float]]

INPUT_KINDS = ("lattice", "emissions", "audio", "list", "ranks", "transcript")
FEATURES = (
    "bias",
    *("posterior", "posterior_2", "posterior_4", "share", "entropy"),
    *("previous", "next", "nearby", "mean_posterior"),
    *("lm", "root_lm", "next_lm", "mean_lm", "letters", "is_last"),
    *("duration", "pause", "acoustic", "nearby_acoustic", "letter_cost", "mean_cost"),
    *("is_kept", "input_posterior", "density", "has_own", "own"),
    *("nearby_doubt", "crowding", "is_non_word"),
)
_WEIGHT = number(-1000, 1000)


def _is_calibration(value: Any) -> bool:
    return isinstance(value, Mapping) and all(
        kind in INPUT_KINDS
        and isinstance(weights, Mapping)
        and all(name in FEATURES and _WEIGHT.accepts(x) for name, x in weights.items())
        for kind, weights in value.items()
    )


CALIBRATION = Kind(
    "the table that `tune` writes, or default",
    lambda value: _is_calibration(value) or str(value).lower() == "default",
    lambda value: {x: dict(value[x]) for x in value} if isinstance(value, Mapping) else None,
    metavar="default",
)
