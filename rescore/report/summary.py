"""Results as the JSON objects that `--json` prints. Their keys are a public interface."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from rescore.metrics.evaluation import Evaluation
from rescore.metrics.significance import paired_test, wer_interval
from rescore.metrics.wer import WordErrors, total

if TYPE_CHECKING:  # `wer` starts faster without them
    from rescore.formats.collection import Collection
    from rescore.metrics.perplexity import Perplexity
    from rescore.search.run import Run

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


def run_summary(run: "Run", collection: "Collection") -> Summary:
    tally = run.tally
    summary: Summary = {
        "utterances": len(collection),
        "recordings": len(collection.recordings),
        "changed": tally.changed,
        "passed_through": tally.passed_through,
        "unknown_word_rate": tally.unknown_rate,
    }
    if not (evaluation := run.evaluation):
        return summary
    rescored, first_pass, oracle = map(
        evaluation.complete, (tally.rescored, tally.first_pass, tally.oracle)
    )
    return {
        **error_summary(rescored),
        "first_pass": error_summary(first_pass),
        "oracle": error_summary(oracle),
        "paired": paired_summary(rescored, first_pass),
        **summary,
        **evaluation_summary(evaluation),
        **({"adaptation": _adaptation_summary(run, collection)} if tally.static else {}),
    }


def _adaptation_summary(run: "Run", collection: "Collection") -> Summary:
    assert run.evaluation
    adapted, static = run.tally.rescored, run.tally.rescored | run.tally.static
    by_recording = {}
    for name, members in zip(collection.recording_names, collection.recordings, strict=True):
        if keys := [key for index in members if (key := collection.ids[index]) in adapted]:
            by_recording[name] = {
                "static": sum(static[key].errors for key in keys),
                "adapted": sum(adapted[key].errors for key in keys),
            }
    changes = [errors["adapted"] - errors["static"] for errors in by_recording.values()]
    before, after = map(run.evaluation.complete, (static, adapted))
    return {
        "static": error_summary(before),
        "paired": paired_summary(after, before),
        "helped": sum(change < 0 for change in changes),
        "hurt": sum(change > 0 for change in changes),
        "by_recording": by_recording,
    }
