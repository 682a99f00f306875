"""The errors to expect of tuned weights on other speech."""

from collections.abc import Sequence

import numpy as np

from rescore.arrays import Ints
from rescore.tuning.optimise import Optimiser, is_better, standard_error

_FOLDS = 5
# The share of a recording's errors by which weights may suit its speaker more than others.
_OF_A_SPEAKER = 0.03


def folds_of(recordings: Sequence[str], most: int = _FOLDS) -> Ints:
    """Each utterance's fold. A recording stays in one, unless it is the only recording."""
    names = {name: at for at, name in enumerate(dict.fromkeys(recordings))}
    if len(names) == 1:
        return np.arange(len(recordings)) * most // len(recordings)
    return np.array([names[name] % most for name in recordings])


def held_out_errors(optimiser: Optimiser, folds: Ints) -> Ints | None:
    """Each utterance's errors under what the other folds choose. None if there is one fold."""
    if len(names := np.unique(folds)) < 2:
        return None
    errors = optimiser.baseline.copy()
    for fold in names:
        used = folds != fold
        tuned = optimiser.errors(optimiser.best(used))
        if is_better(tuned[used], optimiser.baseline[used]):
            errors[~used] = tuned[~used]
    return errors


def holds_up(fitted: Ints, held_out: Ints, before: Ints, recordings: Sequence[str]) -> bool:
    """Whether to keep weights, by each utterance's errors under them and in cross-validation.

    Five folds are a noisy judge. So a gain there that luck could explain is enough, if the weights
    gain twice the standard error on the whole set.
    """
    if carries_over(held_out, before, recordings):
        return is_better(fitted, before)
    return bool(held_out.sum() < before.sum()) and carries_over(fitted, before, recordings, 2.0)


def carries_over(
    errors: Ints, before: Ints, recordings: Sequence[str], margin: float = 1.0
) -> bool:
    """Whether the gain is over `margin` standard errors, of luck and of the few speakers."""
    by_recording = np.bincount(np.unique(recordings, return_inverse=True)[1], before)
    spread = np.hypot(standard_error(errors, before), _OF_A_SPEAKER * np.linalg.norm(by_recording))
    return bool(before.sum() - errors.sum() > margin * spread)
