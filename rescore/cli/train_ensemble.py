"""`rescore train ensemble`."""

import logging
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from rescore.cli.mix import fit_and_show
from rescore.cli.network_flags import NetworkFlags
from rescore.cli.options import json_option
from rescore.cli.parallel_flags import ParallelFlags
from rescore.cli.text_flags import TextFlags, texts_argument, valid_option

logger = logging.getLogger(__name__)

_ORDER, _NETWORKS = 5, 3
_OWN_FLAGS = [name for name in NetworkFlags.names_for("rnn") if name not in ("device", "seed")]


@click.command(add_help_option=False)
@NetworkFlags.passed_as("network", *_OWN_FLAGS)
def _member(network: NetworkFlags) -> None:
    """It only parses the flags."""


def _own_flags(text: str) -> dict[str, Any]:
    try:
        context = _member.make_context("--member", shlex.split(text))
    except (click.UsageError, ValueError) as error:
        reason = error.format_message() if isinstance(error, click.UsageError) else error
        raise click.BadParameter(str(reason)) from error
    return {
        name: value
        for name, value in context.params.items()
        if context.get_parameter_source(name) is not ParameterSource.DEFAULT
    }


@click.command()
@texts_argument
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for the models and for ensemble.toml.",
)
@valid_option
@click.option(
    "--networks",
    type=click.IntRange(1, 100),
    help=f"Each has the next seed.  [default: one for each --member, or else {_NETWORKS}]",
)
@click.option(
    "--member",
    "members",
    type=_own_flags,
    multiple=True,
    metavar="FLAGS",
    help="One network's own flags, such as '--cell gru --hidden 256'. Repeat it for the next.",
)
@TextFlags.passed_as("text")
@NetworkFlags.passed_as("network", *NetworkFlags.names_for("rnn"))
@ParallelFlags.passed_as("processes")
@json_option
def ensemble(
    texts: tuple[Path, ...],
    output: Path,
    valid: Path,
    networks: int | None,
    members: tuple[dict[str, Any], ...],
    text: TextFlags,
    network: NetworkFlags,
    processes: ParallelFlags,
    as_json: bool,
) -> None:
    """Train a Kneser-Ney 5-gram and several networks, and find their weights.

    If the run is killed, the same command resumes it. So does one that asks for more networks.
    """
    from rescore.config import Config
    from rescore.reading import rereadable
    from rescore.train.neural.starting import fresh_model
    from rescore.train.ngram.kneser_ney import estimate
    from rescore.train.ngram.probing import write_probing

    networks = networks or len(members) or _NETWORKS
    if networks < len(members):
        raise click.UsageError(f"--networks is {networks}, but --member is given more often.")
    flags = [
        replace(network, **own, seed=network.seed + number)
        for number, own in enumerate([*members, *[{}] * (networks - len(members))])
    ]
    with processes.leading(network.device, is_training=True) as layout, rereadable(valid) as valid:
        output.mkdir(parents=True, exist_ok=True)
        held_out, corpus = text.held_out(valid), text.in_units(text.words(texts))
        designs = [each.design(len(corpus.tokens)) for each in flags]  # all are checked first
        paths = []
        for each, (shape, options) in zip(flags, designs, strict=True):
            paths.append(output / f"network{each.seed}.rnn")
            logger.info("network %d of %d", len(paths), networks)
            model = fresh_model(corpus, shape, options)
            each.train(model, corpus, held_out, options, paths[-1], layout, reuse=True)
        write_probing(estimate(corpus, _ORDER), output / "kn5.bin")
        settings = Config((output / "kn5.bin", *paths))
        fit_and_show(settings, valid, None, network.device, output / "ensemble.toml", as_json)
