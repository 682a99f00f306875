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


def carries_over(errors: Ints, before: Ints, recordings: Sequence[str]) -> bool:
    """Whether the utterances' gain is more than luck and their few speakers would explain."""
    by_recording = np.bincount(np.unique(recordings, return_inverse=True)[1], before)
    spread = np.hypot(standard_error(errors, before), _OF_A_SPEAKER * np.linalg.norm(by_recording))
    return bool(before.sum() - errors.sum() > spread)
