"""Everything that decides the result of a run."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rescore.arrays import Floats, Ints
from rescore.lattice.lattice import FINAL, Lattice, Weights
from rescore.lattice.paths import best_path
from rescore.lm.adaptive.rule import (
    DEFAULT_CACHE_WEIGHT,
    DEFAULT_DECAY,
    DEFAULT_RATES,
    Rule,
)
from rescore.lm.interface import LanguageModel
from rescore.lm.loading import load_model
from rescore.lm.mixing import UNSEEN_WORDS, Mixing
from rescore.lm.mixture import Mixture, default_weights
from rescore.lm.names import ModelName
from rescore.lm.nbest_model import Reversed
from rescore.lm.placement import ON_CPU, Placement
from rescore.text.characters import ByCharacter, split_unspaced

# For an end-to-end recogniser: between an n-gram's best and a network's, on LibriSpeech dev-clean.
END_TO_END_WEIGHTS = Weights(lm_scale=0.5, word_penalty=-0.5)
HYBRID_WEIGHTS = Weights(lm_scale=10.0)  # where Kaldi's and HTK's recipes begin
# A word costs an end-to-end recogniser under one natural log, and an HMM's frames hundreds.
_LOWEST_END_TO_END_PER_WORD = -20.0
DEFAULT_BEAM = 6.0
DEFAULT_BOOST_WEIGHT = 6.0


@dataclass(frozen=True)
class Shortlist:
    """How the other models rank hypotheses for a costly one. Their weights beside it would not do:
    it may have taken over from them so far that they are subtracted."""

    weights: tuple[float, ...]
    exponents: tuple[float, ...]
    lm_scale: float
    word_penalty: float
    old_lm_weight: float
    unseen_words: int


@dataclass(frozen=True)
class Config:
    """A setting that is None is chosen to suit the models or the input."""

    models: tuple[ModelName, ...]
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
    exponents: tuple[float, ...] | None = None
    dynamic: bool = False
    dynamic_rule: str = "rms"
    dynamic_rate: float | None = None
    dynamic_decay: float = DEFAULT_DECAY
    cache_weight: float = DEFAULT_CACHE_WEIGHT
    posteriors: bool = True
    second_sweep: bool = False
    adapt_text: Path | None = None
    boost: Path | None = None
    boost_weight: float = DEFAULT_BOOST_WEIGHT
    shortlist: Shortlist | None = None
    unit: str = "word"

    @property
    def adapts(self) -> bool:
        return self.dynamic or self.adapt_text is not None

    @property
    def rule(self) -> Rule:
        rate = DEFAULT_RATES[self.dynamic_rule] if self.dynamic_rate is None else self.dynamic_rate
        return Rule(self.dynamic_rule, rate, self.dynamic_decay)

    def for_shortlist(self) -> "Config":
        return replace(self, **asdict(self.shortlist)) if self.shortlist else self

    def with_models(self, models: tuple[ModelName, ...]) -> "Config":
        """The same files keep their weights in any order; as many others take them by place."""
        old, new = ([name.resolve() for name in names] for names in (self.models, models))
        if len(new) != len(old):
            return replace(self, models=models, weights=None, exponents=None, shortlist=None)
        is_shuffled = set(new) == set(old) and len(set(old)) == len(old)
        places = [old.index(name) for name in new] if is_shuffled else range(len(old))
        weights, exponents = (
            values and tuple(values[place] for place in places)
            for values in (self.weights, self.exponents)
        )
        shortlist = self.shortlist if new == old else None
        return replace(
            self, models=models, weights=weights, exponents=exponents, shortlist=shortlist
        )

    def load_mixture(self, placement: Placement = ON_CPU) -> Mixture:
        return self.mixture_of([load_model(name, placement) for name in self.models])

    def mixture_of(self, models: Sequence[LanguageModel[Any]]) -> Mixture:
        shares = self.weights or default_weights(models)
        mixing = Mixing(
            tuple(share / sum(shares) for share in shares),
            self.log_linear,
            self.unseen_words,
            self.raw_unk,
            self.exponents or (),
            tuple(column for column, model in enumerate(models) if isinstance(model, Reversed)),
            self.cache_weight if self.adapts else 0.0,
        )
        return Mixture(models, mixing)

    def scores_without_lm(self, lattice: Lattice) -> Floats:
        """Each arc's score, but for the new LM's term."""
        weights = self.weights_for(lattice)
        kept = self.old_lm_weight * (lattice.lm + lattice.graph) + weights.lm_scale * lattice.graph
        scores: Floats = lattice.first_pass + kept + weights.word_penalty * (lattice.word > FINAL)
        return scores + self.further_penalties(lattice)

    def lengths(self, lattice: Lattice) -> Ints:
        """Of each arc's word, in the unit."""
        if self.unit == "word":
            return (lattice.word > FINAL).astype(np.int64)
        return np.array(list(map(len, map(ByCharacter().words_of, lattice.words))))[lattice.word]

    def further_penalties(self, lattice: Lattice) -> Floats | float:
        """What a penalty for each character adds to a lattice's own, which is for each word."""
        if self.unit == "word" or not self.word_penalty:
            return 0.0
        return self.word_penalty * (self.lengths(lattice) - (lattice.word > FINAL))

    def unit_for(self, lattice: Lattice) -> float:
        """What one natural log of the LMs is worth in a rescored lattice."""
        return Weights(self.weights_for(lattice).lm_scale + self.old_lm_weight).unit

    def weights_for(self, lattice: Lattice) -> Weights:
        """The first pass's own weights suit the new LM too, if the input has them."""
        default = lattice.weights
        if default.lm_scale == 0 and self.lm_scale is None:
            default = HYBRID_WEIGHTS if _has_acoustic_scores(lattice) else END_TO_END_WEIGHTS
            default = default if self.unit == "word" else Weights(default.lm_scale)
        return Weights(
            default.lm_scale if self.lm_scale is None else self.lm_scale,
            default.word_penalty if self.word_penalty is None else self.word_penalty,
        )


def _has_acoustic_scores(lattice: Lattice) -> bool:
    path = best_path(lattice)
    tokens = 1 + sum(len(split_unspaced(word)) for word in lattice.spell(path))
    return bool(lattice.first_pass[path].sum() < _LOWEST_END_TO_END_PER_WORD * tokens)
