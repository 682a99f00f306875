"""`rescore.train_controllable`."""

import logging
from dataclasses import fields
from pathlib import Path

from rescore.api.command import command
from rescore.api.corpus import in_words, rules_for
from rescore.api.options.training import ControllableOptions
from rescore.api.train_network import checkpoint_of, own_random_numbers
from rescore.lm.neural.linear import find_device
from rescore.parallel.resources import limited_threads
from rescore.research.controllable.data import commonest_words, training_data
from rescore.research.controllable.model import (
    ControllableModel,
    load_controllable,
    save_controllable,
)
from rescore.research.controllable.networks import Sizes
from rescore.research.controllable.settings import (
    SETTLED_BY_INIT,
    ControllableSettings,
    Example,
    plain_name,
    read_labels,
)
from rescore.research.controllable.trainer import Trainer
from rescore.utils.errors import InputError, UsageError, name_some, quote
from rescore.utils.writing import check_writable

logger = logging.getLogger(__name__)


@command(ControllableOptions)
def train_controllable(options: ControllableOptions) -> Path:
    """Trains the generator of Hu et al. (2017), for `sample`, and returns its path.

    The same call resumes a killed one.
    """
    check_writable(options.output)
    device, checkpoint = find_device(options.device), checkpoint_of(options.output)
    rules = rules_for(options, *[checkpoint] * (not options.restart))
    base = load_controllable(options.init) if options.init else None
    if base:
        rules = rules._replace(version=base.rules_version)
    labels = _labels(options, rules.version)
    if base:
        labels = _for_base(base, labels, options)
    corpus = in_words(options, rules)
    words = base.words if base else commonest_words(corpus, options.vocab_size)
    data = training_data(corpus, labels, words, options.max_words)
    start = base.networks if base else _sizes(options)
    schedule = ControllableSettings(
        **{each.name: getattr(options, each.name) for each in fields(ControllableSettings)}
    )
    if options.restart:
        checkpoint.unlink(missing_ok=True)
    with limited_threads(options.threads), own_random_numbers():
        model = Trainer(data, start, schedule, device, rules.version).train(checkpoint)
    save_controllable(model, options.output)
    checkpoint.unlink(missing_ok=True)
    logger.info("wrote %s", options.output)
    return options.output


def _sizes(options: ControllableOptions) -> Sizes:
    discriminator = min(options.embedding, Sizes.discriminator)
    return Sizes(options.embedding, options.hidden, options.latent, discriminator)


def _labels(options: ControllableOptions, rules_version: int) -> dict[str, list[Example]]:
    labels: dict[str, list[Example]] = {}
    for typed, source in options.labels.items():
        if (name := plain_name(typed)) in labels:
            raise UsageError(f"{quote(typed)} is given twice.")
        labels[name] = read_labels(name, source, rules_version)
    return labels


def _for_base(
    base: ControllableModel, labels: dict[str, list[Example]], options: ControllableOptions
) -> dict[str, list[Example]]:
    """The labels, in the order of its attributes."""
    if options.given & SETTLED_BY_INIT:
        raise UsageError("With --init, the sizes are that model's, and there are no --epochs.")
    if options.normalize and not base.rules_version:
        raise InputError("this model was trained without --normalize", options.init)
    for name in dict.fromkeys([*base.attributes, *labels]):
        own, given = [*base.attributes.get(name, ())], sorted({x for x, _ in labels.get(name, ())})
        if own != given:
            values = f"{name_some(own) or 'none'}, but --labels has {name_some(given) or 'none'}"
            raise InputError(f"for {name}, this model has the values {values}", options.init)
    return {name: labels[name] for name in base.attributes}
