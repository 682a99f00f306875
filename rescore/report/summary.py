"""Results as the JSON objects that `--json` prints. Their keys are a public interface."""

import json
from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any

from rescore.metrics.evaluation import Evaluation
from rescore.metrics.significance import paired_test, wer_interval
from rescore.metrics.wer import WordErrors, total

if TYPE_CHECKING:  # `wer` starts faster without them
    from rescore.batch.stats import RunReport
    from rescore.config import Config
    from rescore.metrics.perplexity import Perplexity

Summary = dict[str, Any]


def error_summary(utterances: Sequence[WordErrors]) -> Summary:
    errors = total(utterances)
    return {
        "wer": errors.wer,
        "errors": errors.errors,
        **asdict(errors),
        "interval": wer_interval(utterances),
    }


def paired_summary(system: Sequence[WordErrors], baseline: Sequence[WordErrors]) -> Summary:
    return asdict(paired_test(system, baseline))


def evaluation_summary(evaluation: Evaluation) -> Summary:
    return {
        "normalization": str(evaluation.comparison),
        "unit": evaluation.comparison.unit,
        "missing_hypotheses": evaluation.missing_hypotheses,
        "missing_references": evaluation.missing_references,
    }


def perplexity_summary(result: "Perplexity", normalization: str) -> Summary:
    return {
        "perplexity": result.with_oov,
        "perplexity_without_oov": result.without_oov,
        "tokens": result.tokens,
        "oov": result.oov,
        "normalization": normalization,
    }


def run_summary(tally: "RunReport", evaluation: Evaluation | None) -> Summary:
    verdicts = tally.verdicts
    summary: Summary = {
        "utterances": len(verdicts),
        "recordings": len({each.recording for each in verdicts}),
        "changed": sum(each.is_changed for each in verdicts),
        "passed_through": [each.id for each in verdicts if each.is_passed_through],
        "unknown_word_rate": tally.unknown_rate,
    }
    if not evaluation:
        return summary
    rescored, first_pass, oracle = (
        evaluation.complete(tally.errors(system)) for system in ("rescored", "first_pass", "oracle")
    )
    has_adapted = bool(tally.errors("static"))
    return {
        **error_summary(rescored),
        "first_pass": error_summary(first_pass),
        "oracle": error_summary(oracle),
        "paired": paired_summary(rescored, first_pass),
        **summary,
        **evaluation_summary(evaluation),
        **({"adaptation": _adaptation_summary(tally, evaluation)} if has_adapted else {}),
    }


def rates_by_system(summary: Summary) -> dict[str, Summary]:
    """Of a run. Without references there are none."""
    if "wer" not in summary:
        return {}
    static = {"static": summary["adaptation"]["static"]} if "adaptation" in summary else {}
    before, oracle = summary["first_pass"], summary["oracle"]
    return {"first_pass": before, **static, "rescored": summary, "oracle": oracle}


def settings_summary(settings: "Config") -> Summary:
    values = {each.name: getattr(settings, each.name) for each in fields(settings)}
    names, weights, exponents = map(values.pop, ("models", "weights", "exponents"))
    values["shortlist"] = settings.shortlist and asdict(settings.shortlist)
    values["models"] = [
        {"path": name, "weight": weights and weights[at], "exponent": exponents and exponents[at]}
        for at, name in enumerate(names)
    ]
    summary: Summary = json.loads(json.dumps(values, default=_path_as_text))
    return summary


def _path_as_text(path: object) -> str:
    return str(path).encode(errors="replace").decode()


def _adaptation_summary(tally: "RunReport", evaluation: Evaluation) -> Summary:
    adapted = tally.errors("rescored")
    static = adapted | tally.errors("static")
    by_recording: dict[str, dict[str, int]] = {}
    for verdict in sorted(tally.verdicts, key=lambda each: each.recording):
        if verdict.errors:
            errors = by_recording.setdefault(verdict.recording, {"static": 0, "adapted": 0})
            errors["static"] += static[verdict.id].errors
            errors["adapted"] += adapted[verdict.id].errors
    changes = [errors["adapted"] - errors["static"] for errors in by_recording.values()]
    before, after = map(evaluation.complete, (static, adapted))
    return {
        "static": error_summary(before),
        "paired": paired_summary(after, before),
        "helped": sum(change < 0 for change in changes),
        "hurt": sum(change > 0 for change in changes),
        "by_recording": by_recording,
    }
