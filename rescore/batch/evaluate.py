"""From a rescored utterance to what is written of it: its confidences, errors and scores."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rescore.batch.spec import (
    Corrected,
    Explanation,
    PathScores,
    RunReport,
    RunSpec,
    UtteranceStats,
    WordConfidences,
    on_listed,
)
from rescore.config import Config
from rescore.decode.ctc import FOREIGN_WEIGHTS
from rescore.lattice.lattice import FINAL, Lattice
from rescore.lattice.nbest import Hypothesis, from_nbest
from rescore.lattice.paths import best_path, best_words
from rescore.lattice.timing import timed_words
from rescore.lattice.utterance import Utterance
from rescore.metrics.calibration import Calibration
from rescore.metrics.confidence import mark_path
from rescore.metrics.evaluation import scored_lattice, scored_places, scored_words
from rescore.metrics.wer import WordErrors, fewest, listed_errors, oracle_errors
from rescore.pipeline.confidence.features import features_of
from rescore.pipeline.confidence.model import Confidences, Examples, examples_of, fit
from rescore.pipeline.correction.arcs import corrections_of
from rescore.pipeline.jobs import Rescored, Scored, alone
from rescore.pipeline.pipeline import Pipeline, Wanted
from rescore.pipeline.untuned import untuned_scale
from rescore.pipeline.weighting import weights_for
from rescore.text.names import Names
from rescore.text.reference import Reference
from rescore.utils.arrays import Ints

logger = logging.getLogger(__name__)

Evaluated = tuple[Utterance, UtteranceStats]


def _matched(rescored: Rescored, written: Lattice, names: Names) -> list[str]:
    """The listed phrases that the transcript holds, or that a correction offered."""
    offers = () if rescored.fault else corrections_of(rescored.scored.lattice).values()
    texts = [best_words(written), *(each.written for each in offers)]
    return sorted({phrase for tokens in texts for phrase in names.held_by(tokens)})


def evaluate(rescored: Rescored, pipeline: Pipeline, spec: RunSpec) -> Evaluated:
    """Reduces a rescored utterance to what the output holds, and gathers its statistics.

    An utterance with a fault raises it, or with `keep_going` passes through.
    """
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
    explanation = _explanation(pipeline, rescored, before, after) if spec.explains else None
    if explanation and original.to_decode == "audio":
        explanation = replace(explanation, spans=_spans(written, spec))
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
        explanation=explanation,
        untuned=_untuned(rescored, pipeline.config),
        confidences=confidences,
        corrections=[] if rescored.fault else _corrections(rescored, written.lattice),
        phrases=_matched(rescored, written.lattice, booster.names) if booster else (),
        examples=_examples(rescored, whole, pipeline, spec) if spec.calibrates else None,
    )


def with_confidences(
    original: Utterance, rescored: Lattice, written: Utterance, spec: RunSpec
) -> tuple[Utterance, WordConfidences]:
    """The word confidences of `written`, which is what the output keeps of `rescored`.

    Also returns `written`, with them on its arcs if the output holds confidences.
    """
    confidences = Confidences(features_of(original, rescored), spec.config.calibration)
    if spec.reduction.has_confidences:
        written = replace(written, lattice=confidences.on_paths(written.lattice))
    path, evaluation = best_path(written.lattice), spec.evaluation
    reference = evaluation.references.get(original.id) if evaluation else None
    tokens, places = (
        written.lattice.spell(path),
        scored_places(written, path, reference or Reference(())),
    )
    values = confidences.of(tokens)[places].tolist()
    if not (evaluation and reference):
        return written, WordConfidences(values, [], [])
    marks = mark_path(reference, written, path, evaluation.comparison)
    return written, WordConfidences(values, *(each.tolist() for each in marks))


def calibrated(report: RunReport, unpruned: RunReport) -> tuple[Calibration | None, RunReport]:
    """Fits the examples in `unpruned`, and gives `report` their cross-validated confidences."""
    stats = {x.index: x for x in sorted(unpruned.utterances, key=lambda x: x.recording)}
    examples = {index: each.examples for index, each in stats.items() if each.examples}
    calibration, held_out = fit(list(examples.values()))
    found = {
        index: WordConfidences(values.tolist(), each.token.tolist(), each.is_correct.tolist())
        for (index, each), values in zip(examples.items(), held_out, strict=True)
    }
    # Pruning a list seldom changes its best words, and these are not theirs if it did.
    return calibration, RunReport(
        replace(each, confidences=found.get(each.index))
        if _words(each) == _words(stats[each.index])
        else each
        for each in report.utterances
    )


def _words(stats: UtteranceStats) -> list[str] | None:
    return stats.explanation.after if stats.explanation else None


def _examples(
    rescored: Rescored, whole: Utterance, pipeline: Pipeline, spec: RunSpec
) -> Examples | None:
    if not spec.evaluation or whole.id not in spec.evaluation.references:
        return None
    if rescored.fault or pipeline.wanted.is_one_path:
        return None
    return examples_of(features_of(rescored.utterance, whole.lattice), whole, spec.evaluation)


def _word_counts(rescored: Rescored, pipeline: Pipeline) -> tuple[int, list[str]]:
    """The number of the first pass's words, and those that no model knows."""
    if rescored.fault:
        raise rescored.fault
    first_pass = rescored.utterance.lattice
    if rescored.utterance.to_decode == "audio" and rescored.lattice.weights == FOREIGN_WEIGHTS:
        return 0, []  # the models were not used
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
    reference = evaluation.references[key]
    errors = {system: evaluation.count(key, words) for system, words in transcripts.items()}
    lattices = [rescored.choices, rescored.lattice] if pipeline.adds_arcs else [rescored.choices]
    choices = (scored_lattice(replace(utterance, lattice=x), reference) for x in lattices)
    oracles = (oracle_errors(reference, lattice, evaluation.comparison) for lattice in choices)
    errors["oracle"] = fewest(*oracles, *errors.values())
    if booster := pipeline.booster_for(utterance):
        listed = booster.words(evaluation.comparison)
        for system, words in transcripts.items():
            errors[on_listed(system)] = listed_errors(
                reference, words, evaluation.comparison, listed
            )
    return errors


def _scored(utterance: Utterance, spec: RunSpec) -> list[str]:
    """The words of the best path, but for any in a span that the reference ignores."""
    return scored_words(utterance, best_path(utterance.lattice), _reference(utterance, spec))


def _spans(utterance: Utterance, spec: RunSpec) -> list[list[float]]:
    """When each word of `_scored` is spoken."""
    words = timed_words(utterance, path := best_path(utterance.lattice))
    places = scored_places(utterance, path, _reference(utterance, spec)) if words else ()
    return [[round(words[at].start, 2), round(words[at].end, 2)] for at in places]


def _reference(utterance: Utterance, spec: RunSpec) -> Reference:
    return (spec.evaluation and spec.evaluation.references.get(utterance.id)) or Reference(())


def _corrections(rescored: Rescored, written: Lattice) -> list[Corrected]:
    """The corrections along the best path of `written`, which is what the output keeps."""
    searched = rescored.scored.lattice
    if searched.causes is None:
        return []
    path = path_spelling(rescored.lattice, best_words(written))
    return [
        Corrected(
            " ".join(x.heard), " ".join(x.written), {str(y): y.weight or 0.0 for y in x.rules}
        )
        for x in ({} if path is None else corrections_of(searched, path)).values()
    ]


def _explanation(
    pipeline: Pipeline, rescored: Rescored, before: list[str], after: list[str]
) -> Explanation:
    """The scores of the first pass's transcript and of the new one, for a report."""
    lattice = rescored.lattice
    weights = weights_for(pipeline.config, lattice if rescored.fault else rescored.scored.lattice)
    if not rescored.fault and _has_terms(pipeline, rescored.scored):
        weights = lattice.weights
    known = before, after, weights.lm_scale, weights.word_penalty
    if rescored.fault:
        return Explanation(*known, [], [])
    transcripts = [before] if before == after else [before, after]
    paths = [path_spelling(lattice, words) for words in transcripts]
    searched = [
        None if path is None else _scores(pipeline, rescored.scored, lattice, path)
        for path in paths
    ]
    alone = [] if all(searched) else _scored_alone(pipeline, rescored.utterance, transcripts)
    return Explanation(*known, searched, alone)


def _has_terms(pipeline: Pipeline, scored: Scored) -> bool:
    return bool(scored.lattice.profile) and pipeline.config.is_cautious


def _scores(pipeline: Pipeline, scored: Scored, rescored: Lattice, path: Ints) -> PathScores:
    weighted = rescored if _has_terms(pipeline, scored) else scored.lattice
    return PathScores(
        models=scored.by_model(pipeline.mixture)[:, path].sum(1).tolist(),
        mixture=float(rescored.lm[path].sum()),
        recogniser=float(scored.lattice.first_pass[path].sum()),
        old_lm=float(scored.lattice.lm[path].sum()),
        graph=float(weighted.graph_and_columns()[path].sum()),
        total=float(rescored.scores()[path].sum()),
    )


def _scored_alone(
    pipeline: Pipeline, utterance: Utterance, transcripts: list[list[str]]
) -> list[PathScores]:
    """Scores each transcript without context, as one that the search never saw has none."""
    pipeline = pipeline.reweighted(pipeline.config, Wanted.ALL_PATHS)
    pipeline.old_lm = None
    lists = (Utterance(utterance.id, from_nbest([Hypothesis(words)])) for words in transcripts)
    jobs = pipeline.score([alone(each, at) for at, each in enumerate(lists)], [])
    scores, original = [], utterance.lattice
    for words, job in zip(transcripts, jobs, strict=True):
        lattice = job.work.rescored(pipeline.mixture, pipeline.config)
        own = _scores(pipeline, job.work, lattice, best_path(lattice))
        path = path_spelling(original, words)
        recogniser = None if path is None else float(original.first_pass[path].sum())
        scores.append(PathScores(own.models, own.mixture, recogniser))
    return scores


@dataclass(frozen=True, slots=True)
class _Step:
    score: float
    arc: int
    before: "_Step | None"


def path_spelling(lattice: Lattice, words: Sequence[str]) -> Ints | None:
    """The arcs of the best path that has just these words, if there is one."""
    scores = lattice.scores()
    if lattice.spell(best := best_path(lattice, scores)) == words:
        return best
    wanted = set(words)
    is_usable = np.array([at <= FINAL or x in wanted for at, x in enumerate(lattice.words)])
    arcs = np.flatnonzero(is_usable[lattice.word])
    # For each node, the best way to it with each number of the words.
    ways = {0: {0: _Step(0.0, -1, None)}}
    columns = (x[arcs].tolist() for x in (lattice.source, lattice.target, lattice.word, scores))
    for arc, source, target, word, score in zip(arcs.tolist(), *columns, strict=True):
        for done, step in ways.get(source, {}).items():
            if word <= FINAL or (done < len(words) and lattice.words[word] == words[done]):
                onward, count = ways.setdefault(target, {}), done + (word > FINAL)
                if count not in onward or step.score + score > onward[count].score:
                    onward[count] = _Step(step.score + score, arc, step)
    path, last = [], ways.get(lattice.nodes - 1, {}).get(len(words))
    while last and last.before:
        path.append(last.arc)
        last = last.before
    return np.array(path[::-1]) if path else None
