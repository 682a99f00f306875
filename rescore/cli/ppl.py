"""`rescore ppl`."""

import logging
from functools import partial
from pathlib import Path

import click

from rescore.cli.model_flags import LEARNING_FLAGS, ModelFlags
from rescore.cli.options import PATH, json_option, show, verbatim_option
from rescore.cli.parallel_flags import ParallelFlags, shard_option

logger = logging.getLogger(__name__)

_BYTES_WORTH_A_WORKER = 60_000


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
    "unit",
    "device",
    "precision",
    *LEARNING_FLAGS,
)
@click.option(
    "--per",
    type=click.Choice(("word", "sentence", "document"), case_sensitive=False),
    help="Also write the score of each, as JSON lines.",
)
@click.option("-o", "--output", type=PATH, help="Where --per writes.  [default: standard output]")
@verbatim_option
@ParallelFlags.passed_as("processes")
@shard_option
@json_option
def ppl(
    text: Path,
    models: ModelFlags,
    per: str | None,
    output: Path | None,
    normalize: bool | None,
    processes: ParallelFlags,
    shard: tuple[int, int],
    as_json: bool,
) -> None:
    """Perplexity, with and without unknown words.

    TEXT has one sentence on each line, and a blank line between documents.
    """
    from rescore.batch.stats import HIGH_UNKNOWN_RATE
    from rescore.documents.scoring import SentenceScores, TextScorer, text_perplexity
    from rescore.formats.json_values import write_json_lines
    from rescore.parallel.executor import open_executor
    from rescore.report.summary import perplexity_summary
    from rescore.report.terminal import perplexity_lines
    from rescore.report.text_scores import score_records
    from rescore.writing import check_writable, is_stream

    if output and not per:
        raise click.UsageError("-o needs --per word, sentence or document.")
    output = output or Path("-")
    may_reach_standard = bool(per) and is_stream(output)
    if per and as_json and str(output) == "-":
        raise click.UsageError("With --json, name a file for the scores with -o.")
    with processes.leading(models.device, has_pipes=models.has_pipes) as layout:
        if per:
            check_writable(output)
        if text.is_file():
            layout = processes.fitted(layout, 1 + text.stat().st_size // _BYTES_WORTH_A_WORKER)
        recipe = partial(
            TextScorer.recipe, models.settings(), models.placement, models.raw_unk is None
        )
        with (
            open_executor(layout, recipe) as executor,
            executor.state.opening(text, normalize) as sentences,
        ):
            if per:
                scores = SentenceScores(executor, sentences, shard)
                write_json_lines(score_records(scores, per), output)
                result = scores.total
            else:
                result = text_perplexity(executor, sentences, shard)

    summary = perplexity_summary(result, str(sentences))
    show(summary, perplexity_lines(summary), as_json, err=may_reach_standard and not as_json)
    if (rate := 100 * result.oov / max(result.tokens, 1)) > HIGH_UNKNOWN_RATE:
        logger.warning("%.1f%% of the tokens are unknown; do the models suit this text?", rate)
