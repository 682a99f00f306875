"""`rescore train interpolated` and `rescore train classes`."""

import logging
from pathlib import Path

import click

from rescore.cli.text_flags import TextFlags, model_option, texts_argument, valid_option

logger = logging.getLogger(__name__)


@click.command()
@texts_argument
@model_option
@valid_option
@TextFlags.passed_as("text")
def interpolated(texts: tuple[Path, ...], output: Path, valid: Path, text: TextFlags) -> None:
    """Estimate a deleted-interpolation trigram.

    Its weights depend on how often the context was seen, and are fitted to --valid by EM.
    """
    from rescore.lm.counts.storage import save_count_model
    from rescore.train.counts.interpolated import estimate_interpolated

    _check_output(output)
    held_out = text.held_out(valid)
    model = estimate_interpolated(text.in_units(text.words(texts)), held_out)
    save_count_model(model, output)
    logger.info("wrote %s, with %s n-grams", output, f"{len(model.trie.keys):,}")


@click.command()
@texts_argument
@model_option
@TextFlags.passed_as("text")
@click.option(
    "--classes", "count", type=click.IntRange(1, 5000), default=500, help="Classes to learn."
)
@click.option("--order", type=click.IntRange(2, 6), default=3, help="The longest n-gram.")
def classes(texts: tuple[Path, ...], output: Path, text: TextFlags, count: int, order: int) -> None:
    """Estimate a class-based back-off model.

    The exchange algorithm learns the classes. A word's probability is that of its class, from a
    Kneser-Ney model, times its share of the class.
    """
    from rescore.lm.counts.storage import save_count_model
    from rescore.train.counts.classes import estimate_with_classes, find_classes

    _check_output(output)
    corpus = text.in_units(text.words(texts))
    of_word = find_classes(corpus, count)
    model = estimate_with_classes(corpus, of_word, order)
    save_count_model(model, output)
    sizes = f"{of_word.max() - 1:,} classes and {len(model.trie.keys):,} n-grams"
    logger.info("wrote %s, with %s", output, sizes)


def _check_output(output: Path) -> None:
    from rescore.reading import content_suffix
    from rescore.writing import check_writable

    if content_suffix(output) == ".arpa":
        raise click.UsageError("ARPA cannot hold this model; give another name, such as lm.counts.")
    check_writable(output)
