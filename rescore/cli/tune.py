"""`rescore tune`."""

import logging
from dataclasses import replace
from pathlib import Path

import click

from rescore.cli.error_flags import ErrorFlags
from rescore.cli.input_flags import InputFlags, inputs_argument
from rescore.cli.model_flags import LEARNING_FLAGS, ModelFlags
from rescore.cli.options import FORMATS_EPILOG, PATH, json_option, show
from rescore.cli.parallel_flags import ParallelFlags
from rescore.cli.report_flag import check_report, report_option

logger = logging.getLogger(__name__)

_TUNED = ("weights", "lm_scale", "word_penalty", "old_lm_weight", "unseen_words")
_TUNED_TO_ADAPT = ("dynamic_rate", "dynamic_decay", "cache_weight")


@click.command(epilog=FORMATS_EPILOG)
@inputs_argument
@click.option("--ref", required=True, type=PATH, help="The references of the input.")
@click.option("-o", "--output", required=True, type=PATH, help="The config to write, in TOML.")
@ModelFlags.passed_as(
    "models",
    *("lm", "config", "old_lm", "log_linear", "raw_unk", "context", "beam", "exact", "device"),
    *(*LEARNING_FLAGS, "posteriors", "second_sweep", "boost", "boost_weight", "precision"),
    *("weights", "unit"),
)
@InputFlags.passed_as("source")
@ErrorFlags.passed_as("counting")
@ParallelFlags.passed_as("processes")
@report_option
@json_option
def tune(
    inputs: tuple[str, ...],
    ref: Path,
    output: Path,
    models: ModelFlags,
    source: InputFlags,
    counting: ErrorFlags,
    processes: ParallelFlags,
    report: Path | None,
    as_json: bool,
) -> None:
    """Find the weights with the fewest errors on a development set.

    With --weights, the mixture stays as it is given, and only the other settings are tuned.
    """
    from rescore.batch.blocks import cut_into_blocks, most_tasks
    from rescore.cli.head_start import collect
    from rescore.config_file import write_config
    from rescore.report.summary import run_summary
    from rescore.report.terminal import run_lines, warn_if_worse
    from rescore.tuning.tuner import tune_weights
    from rescore.writing import check_writable

    with processes.leading(models.device, has_pipes=models.has_pipes) as layout:
        check_writable(output)
        check_report(report, output)
        plan = models.plan(source)
        collection = collect(inputs, source, plan, layout)
        evaluation = counting.evaluation(ref, {"the input": collection.ids}, plan.settings.unit)
        plan = replace(plan, evaluation=evaluation, explains=bool(report))
        blocks = cut_into_blocks(collection)
        best = tune_weights(
            plan,
            collection,
            blocks,
            processes.fitted(layout, most_tasks(blocks)),
            holds_weights=bool(models.weights),
        )
    settings = best.settings
    if not settings.lm_scale:
        logger.warning("no weights beat the first pass on this set, so the config changes nothing")
    write_config(settings, output)
    tuned = {name: getattr(settings, name) for name in _TUNED}
    tuned["exponents"] = settings.exponents or (0.0,) * len(settings.models)
    tuned |= {name: getattr(settings, name) for name in _TUNED_TO_ADAPT if settings.adapts}
    summary = run_summary(best.tally, evaluation) | tuned
    if report:
        from rescore.report.page.pages import run_page

        about = {"input": inputs, "references": ref, "config written": output}
        plan = replace(plan, settings=settings)
        run_page("tune", about, summary, best.tally, plan, best.surface).write(report)
    described = ", ".join(
        f"{name} = {list(value) if isinstance(value, tuple) else value}"
        for name, value in tuned.items()
    )
    show(summary, [*run_lines(summary), described], as_json, err=str(output) == "-")
    warn_if_worse(summary, "these models do not suit this speech")
