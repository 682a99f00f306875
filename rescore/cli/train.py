"""`rescore train`."""

import click

from rescore.cli.train_counts import classes, interpolated
from rescore.cli.train_ensemble import ensemble
from rescore.cli.train_network import conv, feedforward, rnn
from rescore.cli.train_ngram import ngram


@click.group(commands=[ngram, interpolated, classes, rnn, feedforward, conv, ensemble])
def train() -> None:
    """Train a language model on text.

    The text has one sentence on each line, and a blank line between documents. It may be
    compressed. For raw prose, add --normalize.
    """
