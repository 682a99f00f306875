"""A config's weights, as they apply to one lattice."""

from dataclasses import replace

import numpy as np

from rescore.config import Config
from rescore.decode.ctc import FOREIGN_WEIGHTS
from rescore.lattice.lattice import FINAL, Column, Features, Lattice, Weights
from rescore.lattice.nbest import profile_of
from rescore.lattice.paths import best_path
from rescore.pipeline.untuned import untuned, with_list_terms
from rescore.text.characters import split_unspaced
from rescore.text.comparison import ByCharacter
from rescore.utils.arrays import Floats, Ints

# For an end-to-end recogniser, with `--no-cautious`: between an n-gram's best and a network's.
END_TO_END_WEIGHTS = Weights(lm_scale=0.5, word_penalty=-0.5)
_HYBRID_WEIGHTS = Weights(lm_scale=10.0)  # where Kaldi's and HTK's recipes begin
# A word costs an end-to-end recogniser under one natural log, and an HMM's frames hundreds.
_LOWEST_END_TO_END_PER_WORD = -20.0


def weights_for(config: Config, lattice: Lattice) -> Weights:
    """The config's weights. Any that it leaves open are the first pass's own, or defaults."""
    default = lattice.weights
    if config.cautious and default == FOREIGN_WEIGHTS:  # the config's are for another language
        return default
    if default.lm_scale == 0 and config.lm_scale is None:
        default = _HYBRID_WEIGHTS if _has_acoustic_scores(lattice) else END_TO_END_WEIGHTS
        default = default if config.unit == "word" else Weights(default.lm_scale)
    return Weights(
        default.lm_scale if config.lm_scale is None else config.lm_scale,
        default.word_penalty if config.word_penalty is None else config.word_penalty,
        config.old_lm_weight,
    )


def beam_unit(config: Config, lattice: Lattice) -> float:
    """The score difference that is one unit of `--beam`.

    With corrections it shrinks with the LM scale, or under tiny scores none would fall outside.
    """
    weights = weights_for(config, lattice)
    if Column.CORRECTION in lattice.columns and weights.lm_scale:
        return min(weights.unit, weights.lm_scale / END_TO_END_WEIGHTS.lm_scale)
    return weights.unit


def arc_scores(config: Config, lattice: Lattice, new_lm: Floats | float) -> Floats:
    """`[arcs]`: each arc's share of the total, with `new_lm`, of that shape, as the LM.

    `lattice` still has the first pass's scores.
    """
    # The input's own penalty is for each word, whatever the unit.
    words = lengths(config, lattice) if config.word_penalty else 1 * (lattice.word > FINAL)
    first_pass, graph = lattice.first_pass_and_steering(), lattice.graph_and_columns()
    features = Features(first_pass, new_lm, graph, words, lattice.lm)
    return weights_for(config, lattice).total(features)


def with_new_lm(
    config: Config, lattice: Lattice, lm: Floats, *, is_estimate: bool = False
) -> Lattice:
    """A lattice whose own scores are `arc_scores`, or those of the untuned rule.

    A lattice holds one LM, its scale and a penalty for each word. The other terms become columns,
    or join the first pass's score if the scale is 0.
    """
    weights, first_pass = weights_for(config, lattice), lattice.first_pass
    if (profile := lattice.profile) and config.is_cautious:
        if config.lm_scale is None:
            own, lattice = untuned(lattice, profile, lm, config, is_estimate=is_estimate)
            weights = replace(own, old_lm_weight=weights.old_lm_weight)
        else:
            lattice = with_list_terms(lattice, profile, lm)
    scale, old_weight = weights.lm_scale, weights.old_lm_weight
    if old_weight and scale + old_weight > 0:
        # With `lm`, the column interpolates the two LMs, and so has no scale baked in.
        scale += old_weight
        lattice = lattice.with_column(Column.OLD_LM, old_weight / scale * (lattice.lm - lm))
    elif old_weight:
        first_pass = first_pass + old_weight * (lattice.lm + lattice.graph_and_columns())
    if config.unit != "word" and config.word_penalty:
        further = config.word_penalty * (lengths(config, lattice) - (lattice.word > FINAL))
        if scale:
            lattice = lattice.with_column(Column.LENGTH, further / scale)
        else:
            first_pass = first_pass + further
    own = Weights(scale, weights.word_penalty)
    return replace(lattice, first_pass=first_pass, lm=lm, weights=own, profile=None, causes=None)


def with_profile(lattice: Lattice) -> Lattice:
    """Marks an end-to-end recogniser's list for the untuned rule. Other input has a scale."""
    if lattice.weights.lm_scale or not lattice.is_tree or _has_acoustic_scores(lattice):
        return lattice
    return replace(lattice, profile=profile_of(lattice))


def lengths(config: Config, lattice: Lattice) -> Ints:
    """`[arcs]`: the length of each arc's word, in the config's unit."""
    if config.unit == "word":
        return (lattice.word > FINAL).astype(np.int64)
    return np.array(list(map(len, map(ByCharacter().words_of, lattice.words))))[lattice.word]


def _has_acoustic_scores(lattice: Lattice) -> bool:
    path = best_path(lattice)
    tokens = 1 + sum(len(split_unspaced(word)) for word in lattice.spell(path))
    return bool(lattice.first_pass[path].sum() < _LOWEST_END_TO_END_PER_WORD * tokens)
