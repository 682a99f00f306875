"""From a rescored utterance to what is written of it, and to its statistics."""

import logging
from dataclasses import replace

from rescore.batch.confidences import with_confidences
from rescore.batch.explanation import corrections_in, explain
from rescore.batch.spec import RunSpec
from rescore.batch.stats import UtteranceStats, on_listed
from rescore.confidence.features import features_of
from rescore.confidence.fitting import Examples, examples_of
from rescore.config import Config
from rescore.decode.ctc import FOREIGN_WEIGHTS
from rescore.lattice.paths import best_path, best_words
from rescore.lattice.utterance import Utterance
from rescore.metrics.biasing import listed_errors
from rescore.metrics.ignored import scored_lattice, scored_words
from rescore.metrics.oracle import fewest, oracle_errors
from rescore.metrics.wer import WordErrors
from rescore.search.pipeline import Pipeline, Wanted
from rescore.search.rescored import Rescored
from rescore.search.untuned import untuned_scale
from rescore.text.reference import Reference

logger = logging.getLogger(__name__)

Evaluated = tuple[Utterance, UtteranceStats]


def evaluate(rescored: Rescored, pipeline: Pipeline, spec: RunSpec) -> Evaluated:
    original = whole = rescored.utterance
    words, unknown = 0, list[str]()
    if rescored.fault and spec.keep_going:
        logger.warning("%s; %s", rescored.fault, original.fate)
    else:
        words, unknown = _word_counts(rescored, pipeline)
        holds_old_lm = original.holds_old_lm and not pipeline.old_lm
        whole = replace(
            original, lattice=rescored.lattice, holds_old_lm=holds_old_lm, is_rescored=True
        )
    written, confidences = spec.reduction(whole), None
    if spec.wants_confidences and not rescored.fault:
        written, confidences = with_confidences(original, whole.lattice, written, spec)
    before, after = _scored(original, spec), _scored(written, spec)
    is_decoded, booster = bool(original.to_decode), pipeline.booster_for(original)
    return written, UtteranceStats(
        rescored.index,
        original.id,
        rescored.recording,
        is_changed=before != after,
        is_passed_through=bool(rescored.fault),
        words=words,
        unknown=unknown,
        has_alternatives=is_decoded or pipeline.adds_arcs or not original.lattice.is_one_path,
        lacks_lm=original.lattice.lacks_lm and bool(before) and not is_decoded,
        kaldi_scale=original.lattice.weights.lm_scale if original.holds_old_lm else None,
        errors=_errors(rescored, pipeline, spec, {"first_pass": before, "rescored": after}),
        explanation=explain(pipeline, rescored, before, after) if spec.explains else None,
        untuned=_untuned(rescored, pipeline.config),
        confidences=confidences,
        corrections=[] if rescored.fault else corrections_in(rescored, written.lattice),
        phrases=booster.names.held_by(best_words(written.lattice)) if booster else (),
        examples=_examples(rescored, whole, pipeline, spec) if spec.calibrates else None,
    )


def _examples(
    rescored: Rescored, whole: Utterance, pipeline: Pipeline, spec: RunSpec
) -> Examples | None:
    if not spec.evaluation or whole.id not in spec.evaluation.references:
        return None
    if rescored.fault or pipeline.wanted is Wanted.BEST_PATH:
        return None
    return examples_of(features_of(rescored.utterance, whole.lattice), whole, spec.evaluation)


def _word_counts(rescored: Rescored, pipeline: Pipeline) -> tuple[int, list[str]]:
    """The number of the first pass's words, and those that no model knows."""
    if rescored.fault:
        raise rescored.fault
    first_pass = rescored.utterance.lattice
    if rescored.utterance.to_decode == "audio" and rescored.lattice.weights == FOREIGN_WEIGHTS:
        return 0, []  # the models had no say
    # Without its LM's scores, a lattice's best path is not what the recogniser wrote.
    is_transcript = not first_pass.lacks_lm or first_pass.is_one_path
    # Greedy decoding misspells, which says nothing of how well the models suit the speech.
    is_transcript &= not rescored.utterance.to_decode
    words = best_words(first_pass if is_transcript else rescored.lattice)
    return pipeline.unknown_words(rescored.utterance, words)


def _untuned(rescored: Rescored, config: Config) -> tuple[str, float] | None:
    if rescored.fault or not config.is_cautious or config.lm_scale is not None:
        return None
    if not (nbest := rescored.scored.lattice).profile or rescored.utterance.lattice.is_one_path:
        return None
    return untuned_scale(nbest, nbest.profile, rescored.lattice.lm, config)


def _errors(
    rescored: Rescored, pipeline: Pipeline, spec: RunSpec, transcripts: dict[str, list[str]]
) -> dict[str, WordErrors]:
    utterance, evaluation = rescored.utterance, spec.evaluation
    if not evaluation or (key := utterance.id) not in evaluation.references:
        return {}
    if not rescored.fault and (static := rescored.scored.static):
        lattice = static.rescored(pipeline.mixture, pipeline.config)
        transcripts["static"] = _scored(spec.reduction(replace(utterance, lattice=lattice)), spec)
    said = evaluation.references[key]
    errors = {system: evaluation.count(key, words) for system, words in transcripts.items()}
    lattices = [rescored.choices, rescored.lattice] if pipeline.adds_arcs else [rescored.choices]
    choices = (scored_lattice(replace(utterance, lattice=x), said) for x in lattices)
    oracles = (oracle_errors(said, lattice, evaluation.comparison) for lattice in choices)
    errors["oracle"] = fewest(*oracles, *errors.values())
    if booster := pipeline.booster_for(utterance):
        listed = booster.words(evaluation.comparison)
        for system, words in transcripts.items():
            errors[on_listed(system)] = listed_errors(said, words, evaluation.comparison, listed)
    return errors


def _scored(utterance: Utterance, spec: RunSpec) -> list[str]:
    """The words of the best path, but for any in a span that the reference ignores."""
    said = spec.evaluation and spec.evaluation.references.get(utterance.id)
    return scored_words(utterance, best_path(utterance.lattice), said or Reference(()))
