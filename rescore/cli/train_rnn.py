"""`rescore train rnn`."""

import logging
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import click

from rescore.cli.options import (
    COUNT,
    PATH,
    POSITIVE,
    Number,
    given,
    threads_option,
    training_text_options,
)
from rescore.cli.process import reuse_freed_memory
from rescore.errors import InputError
from rescore.lm.neural.shape import CELLS, OUTPUT_LAYERS, Shape
from rescore.train.neural.options import Options

logger = logging.getLogger(__name__)

_BY_SIZE = "[default: suited to the text's size]"
_WIDTH = click.IntRange(1, 16384)


@click.command()
@training_text_options
@click.option("--valid", required=True, type=PATH, help="Held-out text, which steers the training.")
@click.option("--cell", type=click.Choice(CELLS, case_sensitive=False), default=Shape.cell)
@click.option("--layers", type=click.IntRange(1, 16), default=Shape.layers)
@click.option("--hidden", type=_WIDTH, default=Shape.hidden, help="Units in each layer.")
@click.option("--embedding", type=_WIDTH, default=Shape.embedding, help="Width of a word vector.")
@click.option("--tied/--untied", default=Shape.tied, help="Share input and output word vectors.")
@click.option(
    "--softmax",
    type=click.Choice(OUTPUT_LAYERS, case_sensitive=False),
    default=Shape.softmax,
    help="How the output layer is factored.",
)
@click.option(
    "--min-count", type=COUNT, help=f"Words seen less often form the rare class. {_BY_SIZE}"
)
@click.option("--epochs", type=COUNT, help=f"Passes over the text, at most. {_BY_SIZE}")
@click.option("--batch-size", type=COUNT, help=f"Passages read side by side. {_BY_SIZE}")
@click.option("--dropout", type=Number(0, 1, max_open=True), help=_BY_SIZE)
@click.option("--bptt", type=COUNT, default=Options.bptt, help="Steps that a gradient flows back.")
@click.option("--learning-rate", type=POSITIVE, default=Options.learning_rate, help="Its peak.")
@click.option("--weight-decay", type=Number(min=0), default=Options.weight_decay)
@click.option("--clip", type=POSITIVE, default=Options.clip, help="The largest gradient norm.")
@click.option(
    "--patience",
    type=COUNT,
    default=Options.patience,
    help="Stop after this many validations in a row without an improvement.",
)
@click.option("--seed", type=click.IntRange(0, 2**31), default=Options.seed)
@click.option("--half", is_flag=True, help="Store the weights in 16 bits, for a smaller file.")
@click.option("--restart", is_flag=True, help="Discard the checkpoint of an unfinished run.")
@threads_option
def rnn(
    texts: tuple[Path, ...],
    output: Path,
    normalize: bool,
    vocab: Path | None,
    valid: Path,
    half: bool,
    restart: bool,
    **settings: Any,
) -> None:
    """Train a recurrent network.

    Progress is saved to OUTPUT.checkpoint each minute. If the run is killed, the same command
    resumes it.
    """
    from rescore.text.sentences import read_sentences
    from rescore.train.corpus import read_corpus
    from rescore.writing import check_writable

    check_writable(output)
    valid_sentences = list(read_sentences(valid, prose=normalize))
    if not any(valid_sentences):
        raise InputError("the file has no words", valid)
    corpus = read_corpus(texts, prose=normalize, vocabulary=vocab)

    import torch

    from rescore.lm.neural.storage import save_rnn
    from rescore.report.training import follow_training
    from rescore.train.neural.trainer import Trainer

    reuse_freed_memory()
    torch.set_flush_denormal(True)  # vanishing gradients would otherwise slow the arithmetic
    shape = Shape(**{field.name: settings.pop(field.name) for field in fields(Shape)})
    options = replace(Options.suited_to(len(corpus.tokens)), **given(**settings))
    trainer = Trainer(corpus, valid_sentences, shape, options)
    checkpoint = output.with_name(f"{output.name}.checkpoint")
    if restart:
        checkpoint.unlink(missing_ok=True)
    follow_training(trainer.train(checkpoint))
    save_rnn(trainer.model, output, half=half)
    checkpoint.unlink()
    logger.info("wrote %s, with validation perplexity %.1f", output, trainer.best_perplexity)
