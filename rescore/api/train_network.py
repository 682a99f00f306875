"""Training networks: one on text, one for the fewest expected errors, or an ensemble."""

import logging
from contextlib import AbstractContextManager, closing
from dataclasses import fields, replace
from pathlib import Path
from typing import TypeVar

import torch

from rescore.api.command import command
from rescore.api.corpus import held_out, in_units, in_words, rules_for
from rescore.api.files import Input
from rescore.api.options.training import (
    ConvOptions,
    EitherObjectiveOptions,
    EnsembleOptions,
    FeedforwardOptions,
    MwerOptions,
    NetworkOptions,
    RnnOptions,
)
from rescore.api.perplexity import fit_mixture
from rescore.api.setup import leading, set_up
from rescore.config import Config
from rescore.config.file import read_config, write_config
from rescore.lm.loading import load_file
from rescore.lm.neural.linear import find_device
from rescore.lm.neural.model import RnnModel
from rescore.lm.neural.shape import CELLS, Shape
from rescore.lm.neural.storage import run_that_made, save_rnn
from rescore.lm.pieces import WORD_END
from rescore.parallel.executor import Layout
from rescore.report.records import MixSummary
from rescore.report.training import follow_training
from rescore.train.neural.options import Hyperparameters, MwerSchedule, fine_tuning, preset
from rescore.train.neural.starting import extended_model, fresh_model, in_form_of
from rescore.train.neural.trainer import Trainer
from rescore.train.ngram.kneser_ney import estimate
from rescore.train.ngram.probing import write_probing
from rescore.tuning.mwer import MwerTrainer
from rescore.tuning.tuner import tune_weights
from rescore.utils.errors import InputError, UsageError
from rescore.utils.reading import rereadable
from rescore.utils.writing import check_writable

logger = logging.getLogger(__name__)

Values = TypeVar("Values", Shape, Hyperparameters)

_ORDER, _NETWORKS = 5, 3


@command(EitherObjectiveOptions)
def train_rnn(options: RnnOptions | MwerOptions) -> Path:
    """Trains a recurrent network, and returns its path. The same call resumes a killed one.

    With the `objective` "mwer", `texts` are a recogniser's output, as `tune` takes it.
    """
    if isinstance(options, MwerOptions):
        return _train_mwer(options)
    return _train(options)


@command(FeedforwardOptions)
def train_feedforward(options: FeedforwardOptions) -> Path:
    """Trains the feedforward network of Bengio et al. (2003), and returns its path."""
    return _train(options)


@command(ConvOptions)
def train_conv(options: ConvOptions) -> Path:
    """Trains a gated convolutional network (Dauphin et al. 2017), and returns its path."""
    return _train(options)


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
        designs = [_design(each, len(corpus.tokens)) for each in members]  # all are checked first
        for member, path, (shape, schedule) in zip(members, paths, designs, strict=True):
            logger.info("network %d of %d", paths.index(path) + 1, count)
            model = fresh_model(corpus, shape, schedule)
            model.network.to(find_device(options.device))
            _fit(Trainer(model, corpus, sentences, schedule), member, path, layout, reuse=True)
        write_probing(estimate(corpus, _ORDER), folder / "kn5.bin")
        config = Config(models=(folder / "kn5.bin", *paths), device=options.device)
        return fit_mixture(config, valid, None, folder / "ensemble.toml")


def checkpoint_of(output: Path) -> Path:
    """Where a run that trains `output` keeps its checkpoint."""
    return output.with_name(f"{output.name}.checkpoint")


def own_random_numbers() -> AbstractContextManager[None]:
    """Restores torch's random state after the block, since training seeds it."""
    return torch.random.fork_rng(devices=[])


def _train(options: RnnOptions) -> Path:
    with leading(options, options.device, is_training=True) as layout, own_random_numbers():
        check_writable(options.output)
        base = _base_model(options.init, options) if options.init else None
        earlier = [] if options.restart else [checkpoint_of(options.output)]
        rules = rules_for(options, *earlier)
        if base and base.form.rules_version:
            rules = rules._replace(version=base.form.rules_version)
        valid, corpus = held_out(options.valid, rules), in_words(options, rules)
        if base:
            corpus = in_form_of(base, corpus)
            schedule = _overridden(fine_tuning(options.preset, len(corpus.tokens)), options)
            model = extended_model(base, corpus, schedule.min_count)
        else:
            corpus = in_units(corpus.reversed() if options.reverse else corpus, options)
            shape, schedule = _design(options, len(corpus.tokens), options.family)
            model = fresh_model(corpus, shape, schedule)
        model.network.to(find_device(options.device))
        trainer = Trainer(model, corpus, valid, schedule, is_fine_tuning=bool(base))
        _fit(trainer, options, options.output, layout)
    return options.output


def _design(
    network: NetworkOptions, tokens: int, family: str = "rnn"
) -> tuple[Shape, Hyperparameters]:
    shape, schedule = preset(network.preset, tokens, family)
    return _overridden(shape, network), _overridden(schedule, network)


def _fit(
    trainer: Trainer, network: NetworkOptions, output: Path, layout: Layout, *, reuse: bool = False
) -> None:
    """Trains and saves a network. With `reuse`, one that this very run finished is kept."""
    if reuse and not network.restart and output.exists():
        if run_that_made(output) != trainer.run:
            raise InputError("another run made this network; add --restart to replace it", output)
        logger.info("%s is already trained", output)
        return
    checkpoint = checkpoint_of(output)
    if network.restart:
        checkpoint.unlink(missing_ok=True)
    with closing(trainer.train(checkpoint, layout)) as updates:
        follow_training(updates)
    save_rnn(trainer.model, output, half=network.half, run=trainer.run)
    checkpoint.unlink()
    logger.info("wrote %s, with validation perplexity %.1f", output, trainer.best_perplexity)


def _overridden(values: Values, network: NetworkOptions) -> Values:
    given = {field.name: getattr(network, field.name) for field in fields(values)}
    values = replace(values, **{name: x for name, x in given.items() if x is not None})
    if isinstance(values, Shape) and not (values.hidden or values.direct):
        raise UsageError("--hidden 0 is only for `train feedforward --direct`.")
    if isinstance(values, Shape) and values.char_cnn and network.tied is not None:
        raise UsageError("With --char-cnn there are no input vectors to tie or untie.")
    return values


def _base_model(path: Path, options: RnnOptions) -> RnnModel:
    if not isinstance(model := load_file(path), RnnModel):
        raise InputError("--init needs a network, and this is an n-gram model", path)
    shape, form = model.network.shape, model.form
    if options.family != (own := "rnn" if shape.cell in CELLS else shape.cell):
        raise InputError(f"this network needs `train {own} --init`", path)
    has_subwords = any(len(piece.rstrip(WORD_END)) > 1 for piece in model.vocabulary.words[2:])
    unit = ("subword" if has_subwords else "char") if form.in_pieces else "word"
    is_other_unit = options.subwords or options.unit not in (None, unit)
    if _overridden(shape, options) != shape or is_other_unit or options.reverse > form.is_reversed:
        raise UsageError("With --init, the sizes, unit and direction are that model's.")
    return model


def _train_mwer(options: MwerOptions) -> Path:
    """Fine-tunes a network, and writes a config beside it.

    Its weights are not tuned again: on this speech, they would overrate the network.
    """
    beside = options.output.with_name(f"{options.output.name}.toml")
    if options.config and options.config.resolve() == beside.resolve():
        raise InputError("the new network's config would replace this one; give another -o", beside)
    with leading(options, options.device, is_training=True) as layout:
        if layout.ranks > 1:
            raise UsageError("--objective mwer trains in one process, so not under torchrun.")
        check_writable(options.output)
        check_writable(beside)
        config, column = _mixture(options)
        workload = set_up(Input(options.texts, options), config, layout, options, options.ref)
        if not options.config:
            logger.info("tuning the weights of the network as it is")
            workload = workload.with_spec(config=tune_weights(workload).config)
        given = {x.name: getattr(options, x.name) for x in fields(MwerSchedule)}
        schedule = MwerSchedule(**{name: x for name, x in given.items() if x is not None})
        model, config = MwerTrainer(workload, column, schedule).train()
    save_rnn(model, options.output, half=options.half)
    models = (*config.models[:column], options.output, *config.models[column + 1 :])
    write_config(replace(config, models=models), beside)
    logger.info("wrote %s; its weights are in %s, for `run --config`", options.output, beside)
    return options.output


def _mixture(options: MwerOptions) -> tuple[Config, int]:
    """The config to train under, and the network's column in it."""
    if options.config and options.lm:
        raise UsageError("Give the other models in --lm or in --config, not both.")
    if not isinstance(model := load_file(options.init), RnnModel):
        raise InputError("--init needs a network, and this is an n-gram model", options.init)
    if model.form.is_reversed:
        raise InputError("--objective mwer needs a network that reads left to right", options.init)
    config = read_config(options.config) if options.config else Config(models=options.lm)
    names, own = [name.resolve() for name in config.models], options.init.resolve()
    if options.config and own not in names:
        raise InputError(
            f"--init must be one of these models, and {options.init} is not", options.config
        )
    if own not in names:
        config = replace(config, models=(*config.models, options.init))
    return replace(config, old_lm=options.old_lm, device=options.device), [*names, own].index(own)
