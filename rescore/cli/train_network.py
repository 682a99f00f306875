"""`rescore train rnn`, `feedforward` and `conv`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rescore.cli.network_flags import NetworkFlags
from rescore.cli.options import PATH, together
from rescore.cli.parallel_flags import ParallelFlags
from rescore.cli.text_flags import TextFlags, model_option, texts_argument, valid_option
from rescore.errors import InputError
from rescore.lm.neural.shape import CELLS, CONV, FEEDFORWARD
from rescore.train.neural.options import fine_tuning

if TYPE_CHECKING:
    from rescore.lm.neural.model import RnnModel


_EPILOG = """Progress is saved to OUTPUT.checkpoint each minute. If the run is killed, the same
command resumes it. --jobs trains without locks (Hogwild). Under torchrun, ranks share each batch.
"""


def _command(family: str, description: str) -> click.Command:
    parameters = together(
        texts_argument,
        model_option,
        valid_option,
        TextFlags.passed_as("text"),
        click.option("--reverse", is_flag=True, help="Read from right to left."),
        click.option("--init", type=PATH, metavar="MODEL", help="Fine-tune a copy of this one."),
        NetworkFlags.passed_as("network", *NetworkFlags.names_for(family)),
        ParallelFlags.passed_as("processes"),
    )
    make = click.command(family, help=description, epilog=_EPILOG)
    return make(parameters(partial(_train, family)))


def _train(
    family: str,
    texts: tuple[Path, ...],
    output: Path,
    valid: Path,
    text: TextFlags,
    reverse: bool,
    init: Path | None,
    network: NetworkFlags,
    processes: ParallelFlags,
) -> None:
    from rescore.writing import check_writable

    with processes.leading(network.device, is_training=True) as layout:
        check_writable(output)
        base = _base_model(init, family, text, network, reverse) if init else None
        held_out, corpus = text.held_out(valid), text.words(texts)

        from rescore.train.neural.starting import extended_model, fresh_model, in_form_of

        if base:
            corpus = in_form_of(base, corpus)
            options = network.over(fine_tuning(network.preset, len(corpus.tokens)))
            model = extended_model(base, corpus, options.min_count)
        else:
            corpus = text.in_units(corpus.reversed() if reverse else corpus)
            shape, options = network.design(len(corpus.tokens), family)
            model = fresh_model(corpus, shape, options)
        network.train(model, corpus, held_out, options, output, layout, is_fine_tuning=bool(base))


def _base_model(
    path: Path, family: str, text: TextFlags, network: NetworkFlags, reverse: bool
) -> "RnnModel":
    """The text is read as that model's was."""
    from rescore.lm.loading import load_file
    from rescore.lm.neural.model import RnnModel
    from rescore.lm.pieces import WORD_END

    if not isinstance(model := load_file(path), RnnModel):
        raise InputError("--init needs a network, and this is an n-gram model", path)
    shape, form = model.network.shape, model.form
    if family != (own := "rnn" if shape.cell in CELLS else shape.cell):
        raise InputError(f"this network needs `train {own} --init`", path)
    has_subwords = any(len(piece.rstrip(WORD_END)) > 1 for piece in model.vocabulary.words[2:])
    unit = ("subword" if has_subwords else "char") if form.in_pieces else "word"
    is_other_unit = text.subwords or text.unit not in (None, unit)
    if network.over(shape) != shape or is_other_unit or reverse > form.is_reversed:
        raise click.UsageError("With --init, the sizes, unit and direction are that model's.")
    text.normalize |= bool(form.rules_version)
    return model


rnn = _command("rnn", "Train a recurrent network.")
feedforward = _command(FEEDFORWARD, "Train the feedforward network of Bengio et al. (2003).")
conv = _command(CONV, "Train a gated convolutional network (Dauphin et al. 2017).")
