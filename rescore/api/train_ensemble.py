"""`rescore.train_ensemble`."""

import logging
from dataclasses import replace

from rescore.api.command import command
from rescore.api.corpus import held_out, in_units, in_words, rules_for
from rescore.api.options.training import EnsembleOptions
from rescore.api.parallel import leading
from rescore.api.perplexity import fit_mixture
from rescore.api.train_network import checkpoint_of, design, fit, own_random_numbers
from rescore.config import Config
from rescore.errors import UsageError
from rescore.lm.neural.hardware import find_device
from rescore.reading import rereadable
from rescore.report.records import MixSummary
from rescore.train.neural.starting import fresh_model
from rescore.train.neural.trainer import Trainer
from rescore.train.ngram.kneser_ney import estimate
from rescore.train.ngram.probing import write_probing

logger = logging.getLogger(__name__)

_ORDER, _NETWORKS = 5, 3


@command(EnsembleOptions)
def train_ensemble(options: EnsembleOptions) -> MixSummary:
    """Trains a Kneser-Ney 5-gram and several networks, and writes ensemble.toml to mix them."""
    folder, count = options.output, options.networks or len(options.member) or _NETWORKS
    if count < len(options.member):
        raise UsageError(f"--networks is {count}, but --member is given more often.")
    members = [
        replace(options, **own, seed=options.seed + number)
        for number, own in enumerate([*options.member, *[{}] * (count - len(options.member))])
    ]
    with (
        leading(options, options.device, is_training=True) as layout,
        rereadable(options.valid) as valid,
        own_random_numbers(),
    ):
        folder.mkdir(parents=True, exist_ok=True)
        paths = [folder / f"network{member.seed}.rnn" for member in members]
        rules = rules_for(options, *[] if options.restart else (paths[0], checkpoint_of(paths[0])))
        sentences, corpus = held_out(valid, rules), in_units(in_words(options, rules), options)
        designs = [design(each, len(corpus.tokens)) for each in members]  # all are checked first
        for member, path, (shape, schedule) in zip(members, paths, designs, strict=True):
            logger.info("network %d of %d", paths.index(path) + 1, count)
            model = fresh_model(corpus, shape, schedule)
            model.network.to(find_device(options.device))
            fit(Trainer(model, corpus, sentences, schedule), member, path, layout, reuse=True)
        write_probing(estimate(corpus, _ORDER), folder / "kn5.bin")
        config = Config(models=(folder / "kn5.bin", *paths), device=options.device)
        return fit_mixture(config, valid, None, folder / "ensemble.toml")
