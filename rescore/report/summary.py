"""Results as the JSON objects that `--json` prints. Their keys are a public interface."""

import json
import logging
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import TYPE_CHECKING

from rescore.config import Config
from rescore.formats.collection import Collection
from rescore.lattice.phrases import never_offered
from rescore.metrics.confidence import nce, reliability
from rescore.metrics.evaluation import Evaluation
from rescore.metrics.significance import paired_test, wer_interval
from rescore.metrics.wer import WordErrors, total
from rescore.report.records import ErrorCount, Paired, RunSummary, Summary
from rescore.text.names import key_of
from rescore.text.phrases import read_phrases

if TYPE_CHECKING:  # `wer` needs no pipeline
    from rescore.batch.spec import RunReport

logger = logging.getLogger(__name__)

_UNSTORED = ("old_lm", "device", "precision")


def error_summary(utterances: Sequence[WordErrors]) -> ErrorCount:
    """The utterances' total errors, with their rate and its interval."""
    errors, interval = total(utterances), wer_interval(utterances)
    count = ErrorCount(wer=errors.wer, errors=errors.errors, **asdict(errors), interval=None)
    count["interval"] = interval and list(interval)
    return count if utterances else ErrorCount(count, wer=None)


def paired_summary(system: Sequence[WordErrors], baseline: Sequence[WordErrors]) -> Paired:
    """The paired test of two systems' errors on the same utterances."""
    test = paired_test(system, baseline)
    return Paired(asdict(test), interval=test.interval and list(test.interval))


def evaluation_summary(evaluation: Evaluation) -> Summary:
    """How the words were compared, and the ids that either side lacks."""
    return {
        "normalization": str(evaluation.comparison),
        "unit": evaluation.comparison.unit,
        "missing_hypotheses": evaluation.missing_hypotheses,
        "missing_references": evaluation.missing_references,
    }


def run_summary(
    report: "RunReport", evaluation: Evaluation | None, *, with_nce: bool = False
) -> RunSummary:
    """A run's totals. With references, also its errors, the first pass's and the oracle's."""
    utterances = report.utterances
    summary: Summary = {
        "utterances": len(utterances),
        "recordings": len({each.recording for each in utterances}),
        "changed": sum(each.is_changed for each in utterances),
        "passed_through": [each.id for each in utterances if each.is_passed_through],
        "unknown_word_rate": report.unknown_rate,
    }
    if corrections := sum(len(each.corrections) for each in utterances):
        summary["corrections"] = corrections
    if chosen := [each.untuned for each in utterances if each.untuned]:
        summary["untuned"] = {
            "lists": len(chosen),
            "lm_scale": round(statistics.median(scale for _, scale in chosen), 4),
            "reasons": dict(Counter(reason for reason, _ in chosen).most_common()),
        }
    if not evaluation:
        return RunSummary(summary)
    rescored, first_pass, oracle = (
        evaluation.complete(report.errors(system))
        for system in ("rescored", "first_pass", "oracle")
    )
    has_adapted = bool(report.errors("static"))
    return RunSummary(
        {
            **error_summary(rescored),
            **(confidence_summary(report) if with_nce else {}),
            **_biasing_summary(report, "rescored"),
            "first_pass": ErrorCount(
                error_summary(first_pass), **_biasing_summary(report, "first_pass")
            ),
            "oracle": error_summary(oracle),
            "paired": paired_summary(rescored, first_pass),
            **summary,
            **evaluation_summary(evaluation),
            **({"adaptation": _adaptation_summary(report, evaluation)} if has_adapted else {}),
        }
    )


def confidence_summary(report: "RunReport") -> Summary:
    """The NCE and the reliability bins of the word confidences."""
    marked = report.marked_confidences()
    return {"nce": nce(*marked), "reliability": [x._asdict() for x in reliability(*marked)]}


def _biasing_summary(report: "RunReport", system: str) -> Summary:
    """With a boost list: the error rates on its words, and on the others."""
    if not (each := report.listed_errors(system)):
        return {}
    listed = total(each.values())
    others = total(report.errors(system).values()) - listed
    return {"b_wer": listed.wer if listed.words else None, "u_wer": others.wer}


def _adaptation_summary(report: "RunReport", evaluation: Evaluation) -> Summary:
    adapted = report.errors("rescored")
    static = adapted | report.errors("static")
    by_recording: dict[str, dict[str, int]] = {}
    for stats in sorted(report.utterances, key=lambda each: each.recording):
        if stats.errors:
            errors = by_recording.setdefault(stats.recording, {"static": 0, "adapted": 0})
            errors["static"] += static[stats.id].errors
            errors["adapted"] += adapted[stats.id].errors
    changes = [errors["adapted"] - errors["static"] for errors in by_recording.values()]
    before, after = map(evaluation.complete, (static, adapted))
    return {
        "static": error_summary(before),
        "paired": paired_summary(after, before),
        "helped": sum(change < 0 for change in changes),
        "hurt": sum(change > 0 for change in changes),
        "by_recording": by_recording,
    }


def boost_summary(config: Config, collection: Collection, report: "RunReport") -> Summary:
    """With a boost list, the phrases that no hypothesis or transcript holds.

    It warns if the list had no effect at all.
    """
    if not (config.boost and config.boost.is_file()):  # a pipe cannot be read again
        return {}
    phrases = list(read_phrases(config.boost, warns=False))
    written = {key_of(text.split()) for each in report.utterances for text in each.phrases}
    offered = (collection[each.index].lattice for each in report.utterances)
    unwritten = [text for text in phrases if key_of(text.split()) not in written]
    unmatched = never_offered(unwritten, offered, config.unit) if unwritten else []
    has_changes = any(each.corrections for each in report.utterances)
    if len(unmatched) == len(phrases) and not has_changes:
        logger.warning(
            "no phrase of %s is in any hypothesis, so the boost did nothing", config.boost
        )
    return {"listed_phrases": len(phrases), "unmatched_phrases": unmatched}


def tuned_summary(config: Config) -> Summary:
    """The settings that tuning chooses, as far as they apply to this config."""
    names = ("lm_scale", "word_penalty", "old_lm_weight", "unseen_words")
    rates = ("dynamic_rate", "dynamic_decay", "cache_weight") if config.adapts else ()
    return {
        "weights": config.weights and list(config.weights),
        **{name: getattr(config, name) for name in names},
        "exponents": list(config.exponents or [0.0] * len(config.models)),
        **{name: getattr(config, name) for name in rates},
        **({"boost_weight": config.boost_weight} if config.boost else {}),
    }


def config_summary(config: Config) -> Summary:
    """The settings that a config file stores, as plain JSON values."""
    values = {
        each.name: getattr(config, each.name)
        for each in fields(config)
        if each.name not in _UNSTORED
    }
    names, weights, exponents = map(values.pop, ("models", "weights", "exponents"))
    values["shortlist"] = config.shortlist and asdict(config.shortlist)
    values["models"] = [
        {"path": name, "weight": weights and weights[at], "exponent": exponents and exponents[at]}
        for at, name in enumerate(names)
    ]
    summary: Summary = json.loads(json.dumps(values, default=_path_as_text))
    return summary


def _path_as_text(path: object) -> str:
    return str(path).encode(errors="replace").decode()
