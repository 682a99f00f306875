"""`rescore ppl`."""

import logging
from dataclasses import replace
from pathlib import Path

import click

from rescore.cli.model_flags import ModelFlags
from rescore.cli.options import PATH, json_option, show, threads_option
from rescore.errors import InputError

logger = logging.getLogger(__name__)


@click.command()
@click.argument("text", type=PATH)
@ModelFlags.passed_as(
    "models", "lm", "config", "weights", "log_linear", "raw_unk", "context", "exact"
)
@click.option(
    "--normalize/--verbatim",
    default=None,
    help="Read the text as raw prose, or score it just as it is.  [default: as suits the models]",
)
@threads_option
@json_option
def ppl(text: Path, models: ModelFlags, normalize: bool | None, as_json: bool) -> None:
    """Perplexity, with and without unknown words.

    TEXT has one sentence on each line, and a blank line between documents.
    """
    from rescore.lm.interface import CONTEXT_BLOCK
    from rescore.metrics.perplexity import perplexity
    from rescore.reading import rereadable
    from rescore.search.run import HIGH_UNKNOWN_RATE
    from rescore.search.running_text import RunningText

    settings = models.settings()
    if settings.log_linear and len(settings.models) > 1:
        raise click.UsageError(
            "A log-linear mixture does not sum to one, so it has no perplexity. Add --linear."
        )
    mixture = settings.load_mixture()
    if len(mixture.models) == 1 and not mixture.spans_sentences and models.raw_unk is None:
        mixture.mixing = replace(mixture.mixing, raw_unk=True)  # as KenLM scores it
    with rereadable(text) as path:
        sentences = RunningText(path, mixture, normalize)
        result = perplexity(
            mixture, sentences, sentences.table, CONTEXT_BLOCK if settings.context else 1
        )
    if not result.tokens:
        raise InputError("the file has no words", text)

    summary = {
        "perplexity": result.with_oov,
        "perplexity_without_oov": result.without_oov,
        "tokens": result.tokens,
        "oov": result.oov,
        "normalization": str(sentences),
    }
    rate = 100 * result.oov / result.tokens
    lines = [
        f"perplexity: {result.with_oov:.2f}, without unknown words: {result.without_oov:.2f}",
        f"tokens: {result.tokens:,}, unknown: {result.oov:,} ({rate:.2f}%)",
        f"normalisation: {sentences}",
    ]
    show(summary, lines, as_json)
    if rate > HIGH_UNKNOWN_RATE:
        logger.warning("%.1f%% of the tokens are unknown; do the models suit this text?", rate)
