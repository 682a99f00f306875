"""`rescore train ensemble`."""

import logging
from dataclasses import replace
from pathlib import Path

import click

from rescore.cli.mix import fit_and_show
from rescore.cli.network_flags import NetworkFlags
from rescore.cli.options import json_option
from rescore.cli.parallel_flags import ParallelFlags
from rescore.cli.text_flags import TextFlags, texts_argument, valid_option

logger = logging.getLogger(__name__)

_ORDER = 5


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
@click.option("--networks", type=click.IntRange(1, 100), default=3, help="Each has the next seed.")
@TextFlags.passed_as("text")
@NetworkFlags.passed_as("network", *NetworkFlags.names_for("rnn"))
@ParallelFlags.passed_as("processes")
@json_option
def ensemble(
    texts: tuple[Path, ...],
    output: Path,
    valid: Path,
    networks: int,
    text: TextFlags,
    network: NetworkFlags,
    processes: ParallelFlags,
    as_json: bool,
) -> None:
    """Train a Kneser-Ney 5-gram and several networks, and find their weights.

    If the run is killed, the same command resumes it. So does one that asks for more networks.
    """
    from rescore.reading import rereadable
    from rescore.search.settings import Settings
    from rescore.train.neural.options import preset
    from rescore.train.neural.starting import fresh_model
    from rescore.train.ngram.kneser_ney import estimate
    from rescore.train.ngram.probing import write_probing

    with processes.leading(network.device, is_training=True) as layout, rereadable(valid) as valid:
        output.mkdir(parents=True, exist_ok=True)
        held_out, corpus = text.held_out(valid), text.in_units(text.words(texts))
        shape, options = preset(network.preset, len(corpus.tokens))
        paths = []
        for seed in range(network.seed, network.seed + networks):
            paths.append(output / f"network{seed}.rnn")
            logger.info("network %d of %d", len(paths), networks)
            own = replace(network.over(options), seed=seed)
            model = fresh_model(corpus, network.over(shape), own)
            network.train(model, corpus, held_out, own, paths[-1], layout, reuse=True)
        write_probing(estimate(corpus, _ORDER), output / "kn5.bin")
        settings = Settings((output / "kn5.bin", *paths))
        fit_and_show(settings, valid, None, network.device, output / "ensemble.toml", as_json)
