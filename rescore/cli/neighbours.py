"""`rescore neighbours`."""

from pathlib import Path

import click

from rescore import bundled
from rescore.cli.options import COUNT, json_option, show
from rescore.errors import InputError
from rescore.lm.names import ModelName, model_name


@click.command()
@click.argument("word")
@click.option(
    "--lm", type=model_name, metavar="MODEL", help="A network.  [default: the bundled one]"
)
@click.option("-n", "--count", type=COUNT, default=10, help="How many to list.")
@json_option
def neighbours(word: str, lm: ModelName | None, count: int, as_json: bool) -> None:
    """List the words whose vectors are closest to a word's."""
    from rescore.lm.loading import load_file
    from rescore.lm.neighbours import closest_words, find_word
    from rescore.lm.neural.model import RnnModel

    path = lm or bundled.CONFIG.with_suffix(".rnn")
    if not isinstance(path, Path):
        raise InputError(f"{path} has no vectors for words; give a network from `rescore train`")
    if not isinstance(model := load_file(path), RnnModel):
        raise InputError("an n-gram model has no word vectors; give a network", path)
    word = find_word(model, word, path)
    closest = closest_words(model, word, count)
    summary = {"word": word, "neighbours": [{"word": x, "cosine": cosine} for x, cosine in closest]}
    show(summary, [f"{other}\t{cosine:.3f}" for other, cosine in closest], as_json)
