"""`rescore mix`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from rescore.cli.model_flags import ModelFlags
from rescore.cli.options import PATH, json_option, show, threads_option, verbatim_option

if TYPE_CHECKING:
    from rescore.config import Config


@click.command()
@click.argument("text", type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The config to write, in TOML.")
@ModelFlags.passed_as(
    "models", "lm", "config", "log_linear", "raw_unk", "context", "unit", "device"
)
@verbatim_option
@threads_option
@json_option
def mix(
    text: Path, output: Path, models: ModelFlags, normalize: bool | None, as_json: bool
) -> None:
    """Find the models' weights on held-out text, by EM.

    With a development set of speech, use `tune`, which counts errors.
    """
    from rescore.writing import check_writable

    check_writable(output)
    fit_and_show(models.settings(), text, normalize, models.device, output, as_json)


def fit_and_show(
    settings: "Config",
    text: Path,
    normalize: bool | None,
    device: str,
    output: Path,
    as_json: bool,
) -> None:
    from rescore.config_file import write_config
    from rescore.documents.scoring import TextScorer, text_perplexity
    from rescore.lm.placement import Placement
    from rescore.parallel.executor import Alone
    from rescore.report.summary import perplexity_summary
    from rescore.report.terminal import perplexity_lines

    scorer = TextScorer(settings, Placement(device))
    with scorer.opening(text, normalize) as sentences:
        settings = scorer.fit(sentences)
        summary = perplexity_summary(text_perplexity(Alone(scorer), sentences), str(sentences))
    write_config(settings, output)
    summary["weights"] = list(settings.weights or ())
    lines = [*perplexity_lines(summary), f"weights = {summary['weights']}"]
    show(summary, lines, as_json, err=str(output) == "-")
