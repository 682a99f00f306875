"""`rescore sample`."""

import logging

import click

from rescore.cli.model_flags import ModelFlags
from rescore.cli.options import COUNT, Number, threads_option
from rescore.errors import name_some

logger = logging.getLogger(__name__)


@click.command()
@ModelFlags.passed_as("models", "lm", "config", "weights", "log_linear", "unit", "device")
@click.option(
    "--prompt", default="", metavar="WORDS", help="The words that each sentence begins with."
)
@click.option("-n", "--count", type=COUNT, default=1, help="Sentences to draw, each afresh.")
@click.option(
    "--temperature",
    type=Number(0, 100),
    default=1.0,
    help="Below 1 favours likely words, and 0 takes the likeliest.",
)
@click.option("--top-k", type=COUNT, help="Draw among this many likeliest words.  [default: all]")
@click.option("--max-words", type=COUNT, default=100, help="Cut a sentence off after this many.")
@click.option("--seed", type=click.IntRange(0), help="Repeats a result.  [default: a new one]")
@threads_option
def sample(
    models: ModelFlags,
    prompt: str,
    count: int,
    temperature: float,
    top_k: int | None,
    max_words: int,
    seed: int | None,
) -> None:
    """Generate sentences from a model or a mixture."""
    import numpy as np

    from rescore.documents.linear_part import linear_part
    from rescore.lm.sampling.choice import Chooser
    from rescore.lm.sampling.sampler import Sampler
    from rescore.text.characters import split_unspaced, without_needless_spaces

    if any("\ud800" <= letter <= "\udfff" for letter in prompt):
        raise click.UsageError("The prompt is not UTF-8 text.")
    chooser = Chooser(np.random.default_rng(seed), temperature, top_k)
    settings, heard = models.settings(), prompt.split()
    if settings.unit == "char":
        heard = [word for token in heard for word in split_unspaced(token)]
    sampler = Sampler(*linear_part(settings, models.placement), chooser, heard)
    if sampler.unknown:
        logger.warning("no model knows %s, in the prompt", name_some(sampler.unknown))
    for _ in range(count):
        line = " ".join([*prompt.split(), *sampler.sentence(max_words)])
        click.echo(without_needless_spaces(line) if settings.unit == "char" else line)
