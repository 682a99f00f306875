"""Everything that decides the result of a run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rescore.arrays import Floats
from rescore.lattice.lattice import FINAL, Lattice, Weights
from rescore.lm.interface import LanguageModel
from rescore.lm.loading import load_model
from rescore.lm.mixture import UNSEEN_WORDS, Mixing, Mixture, default_weights

# For an end-to-end recogniser: between an n-gram's best and a network's, on LibriSpeech dev-clean.
END_TO_END_WEIGHTS = Weights(lm_scale=0.5, word_penalty=-0.5)
DEFAULT_BEAM = 6.0


@dataclass(frozen=True)
class Settings:
    """A setting that is None is chosen to suit the models or the input."""

    models: tuple[Path, ...]
    weights: tuple[float, ...] | None = None
    lm_scale: float | None = None
    word_penalty: float | None = None
    old_lm_weight: float = 0.0
    log_linear: bool = False
    unseen_words: int = UNSEEN_WORDS
    raw_unk: bool = False
    context: bool = True
    beam: float = DEFAULT_BEAM
    exact: bool = False

    def with_models(self, models: tuple[Path, ...]) -> "Settings":
        """The same files keep their weights in any order; as many others take them by place."""
        old, new = ([path.resolve() for path in paths] for paths in (self.models, models))
        weights = self.weights if len(new) == len(old) else None
        if weights and new != old and sorted(new) == sorted(set(old)):
            weights = tuple(weights[old.index(path)] for path in new)
        return replace(self, models=models, weights=weights)

    def load_mixture(self) -> Mixture:
        return self.mixture_of([load_model(path) for path in self.models])

    def mixture_of(self, models: Sequence[LanguageModel[Any]]) -> Mixture:
        shares = self.weights or default_weights(models)
        weights = tuple(share / sum(shares) for share in shares)
        return Mixture(models, Mixing(weights, self.log_linear, self.unseen_words, self.raw_unk))

    def scores_without_lm(self, lattice: Lattice) -> Floats:
        """Each arc's score, but for the new LM's term."""
        weights = self.weights_for(lattice)
        kept = self.old_lm_weight * (lattice.lm + lattice.graph) + weights.lm_scale * lattice.graph
        scores: Floats = lattice.first_pass + kept + weights.word_penalty * (lattice.word > FINAL)
        return scores

    def unit_for(self, lattice: Lattice) -> float:
        """What one natural log of the LMs is worth in a rescored lattice."""
        return Weights(self.weights_for(lattice).lm_scale + self.old_lm_weight).unit

    def weights_for(self, lattice: Lattice) -> Weights:
        """The first pass's own weights suit the new LM too. An end-to-end recogniser has none."""
        is_end_to_end = lattice.weights.lm_scale == 0
        default = END_TO_END_WEIGHTS if is_end_to_end and self.lm_scale is None else lattice.weights
        return Weights(
            default.lm_scale if self.lm_scale is None else self.lm_scale,
            default.word_penalty if self.word_penalty is None else self.word_penalty,
        )
