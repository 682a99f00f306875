"""`rescore train`."""

import click

from rescore.cli.train_ensemble import ensemble
from rescore.cli.train_ngram import ngram
from rescore.cli.train_rnn import rnn


@click.group(commands=[ngram, rnn, ensemble])
def train() -> None:
    """Train a language model on text.

    The text has one sentence on each line, and a blank line between documents. It may be
    compressed. For raw prose, add --normalize.
    """
