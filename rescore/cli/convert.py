"""`rescore convert`."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from rescore.cli.input_flags import InputFlags, inputs_argument
from rescore.cli.options import FORMATS_EPILOG, SCALE, SIGNED, given
from rescore.cli.output_flags import OutputFlags

if TYPE_CHECKING:
    from rescore.lattice.utterance import Utterance

logger = logging.getLogger(__name__)


@click.command(epilog=FORMATS_EPILOG)
@inputs_argument
@OutputFlags.passed_as("target")
@click.option(
    "--lm-scale",
    type=SCALE,
    help="The weight of the input's LM scores.  [default: its own; 10 for Kaldi]",
)
@click.option(
    "--word-penalty", type=SIGNED, help="Added for each word.  [default: the input's own]"
)
@InputFlags.passed_as("source")
def convert(
    inputs: tuple[str, ...], target: OutputFlags, source: InputFlags, **weights: float | None
) -> None:
    """Change the format, without rescoring.

    --to text gives the first pass's best path.
    """
    output = target.open(source)
    collection = source.collect(source.read(inputs, needs_words=bool(target.write_words)))
    output.check(collection)
    damaged = []

    def reweighted() -> Iterator["Utterance"]:
        for utterance in collection:
            if utterance.damage:
                logger.warning("%s; %s", utterance.error(utterance.damage.reason), utterance.fate)
                damaged.append(utterance.id)
            lattice = utterance.lattice.reweighted(**given(**weights))
            yield output.reduce(replace(utterance, lattice=lattice))

    output.write(reweighted())
    logger.info(
        "utterances: %d%s", len(collection), f", passed through: {len(damaged)}" if damaged else ""
    )
