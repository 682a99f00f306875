"""`rescore ppl`."""

import logging
from pathlib import Path

import click

from rescore.cli.model_flags import LEARNING_FLAGS, ModelFlags
from rescore.cli.options import PATH, json_option, show, threads_option, verbatim_option

logger = logging.getLogger(__name__)


@click.command()
@click.argument("text", type=PATH)
@ModelFlags.passed_as(
    "models",
    "lm",
    "config",
    "weights",
    "log_linear",
    "raw_unk",
    "context",
    "exact",
    "device",
    *LEARNING_FLAGS,
)
@verbatim_option
@threads_option
@json_option
def ppl(text: Path, models: ModelFlags, normalize: bool | None, as_json: bool) -> None:
    """Perplexity, with and without unknown words.

    TEXT has one sentence on each line, and a blank line between documents.
    """
    from rescore.report.summary import perplexity_summary
    from rescore.report.terminal import perplexity_lines
    from rescore.search.run import HIGH_UNKNOWN_RATE
    from rescore.search.text_scoring import TextScorer

    scorer = TextScorer(models.settings(), models.device, as_kenlm=models.raw_unk is None)
    with scorer.opening(text, normalize) as sentences:
        result = scorer.perplexity(sentences)

    summary = perplexity_summary(result, str(sentences))
    show(summary, perplexity_lines(summary), as_json)
    if (rate := 100 * result.oov / result.tokens) > HIGH_UNKNOWN_RATE:
        logger.warning("%.1f%% of the tokens are unknown; do the models suit this text?", rate)
