"""`rescore train ngram`."""

import logging
from pathlib import Path

import click

from rescore.cli.text_flags import TextFlags, model_option, texts_argument

logger = logging.getLogger(__name__)


def _thresholds(_context: click.Context, _parameter: click.Parameter, text: str) -> list[int]:
    fields = text.replace(",", " ").split()
    if not fields or not all(field.isdecimal() for field in fields):
        raise click.BadParameter("give whole numbers, such as 0,1,1.")
    return [int(field) for field in fields]


@click.command()
@texts_argument
@model_option
@TextFlags.passed_as("text")
@click.option("--order", type=click.IntRange(2, 6), default=5, help="The longest n-gram.")
@click.option(
    "--prune",
    metavar="T1,T2,...",
    default="0",
    callback=_thresholds,
    help="For each order, drop the n-grams seen this often or less. The last value repeats.",
)
def ngram(
    texts: tuple[Path, ...],
    output: Path,
    text: TextFlags,
    order: int,
    prune: list[int],
) -> None:
    """Estimate an interpolated modified Kneser-Ney model.

    A name that ends in .arpa or .arpa.gz gets ARPA text. One that ends in .bin gets a KenLM
    binary, which opens at once.
    """
    from rescore.reading import content_suffix
    from rescore.train.ngram.arpa import write_arpa
    from rescore.train.ngram.kneser_ney import estimate
    from rescore.train.ngram.probing import write_probing
    from rescore.writing import check_writable

    is_binary = output.suffix.lower() == ".bin"
    if not is_binary and content_suffix(output) != ".arpa":
        raise click.UsageError("The model's name must end in .bin, .arpa or .arpa.gz.")
    check_writable(output)
    model = estimate(text.in_units(text.words(texts)), order, prune)
    (write_probing if is_binary else write_arpa)(model, output)
    sizes = ", ".join(f"{len(ngrams.first):,}" for ngrams in model.orders)
    logger.info("wrote %s, with %s n-grams of orders 1 to %d", output, sizes, order)
