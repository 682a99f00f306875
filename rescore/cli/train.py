"""The commands that make models: `train`, `convert-lm` and `reproduce`."""

import click

import rescore
from rescore.api.options import training
from rescore.cli.command import Keywords, command, show, wants_json
from rescore.report import terminal

_RESUMING = """Progress is saved to OUTPUT.checkpoint each minute. If the run is killed, the same
command resumes it. --jobs trains without locks (Hogwild). Under torchrun, ranks share each batch.
"""
_LOG_WIDTH = 200


@command(training.NgramOptions, has_json=False)
def ngram(keywords: Keywords) -> None:
    """Estimate an interpolated modified Kneser-Ney model.

    A name that ends in .arpa or .arpa.gz gets ARPA text. One that ends in .bin gets a KenLM
    binary, which opens at once.
    """
    rescore.train_ngram(**keywords)


@command(training.ValidatedOptions, has_json=False)
def interpolated(keywords: Keywords) -> None:
    """Estimate a deleted-interpolation trigram.

    Its weights depend on how often the context was seen, and are fitted to --valid by EM.
    """
    rescore.train_interpolated(**keywords)


@command(training.ClassesOptions, has_json=False)
def classes(keywords: Keywords) -> None:
    """Estimate a class-based back-off model.

    The exchange algorithm learns the classes. A word's probability is that of its class, from a
    Kneser-Ney model, times its share of the class.
    """
    rescore.train_classes(**keywords)


@command(training.JointOptions, has_json=False)
def joint(keywords: Keywords) -> None:
    """Estimate a joint model of words and tags.

    It predicts a tag, and then a word with that tag, from the words and the tags before. The tags
    are induced classes. The weights of its back-off paths are fitted to --valid by EM.
    """
    rescore.train_joint(**keywords)


@command(training.EitherObjectiveOptions, has_json=False, epilog=_RESUMING)
def rnn(keywords: Keywords) -> None:
    """Train a recurrent network.

    With --objective mwer, TEXT is a recogniser's output, and --init is fine-tuned to make the
    fewest errors against --ref. OUTPUT.toml gets the weights to use it with.
    """
    rescore.train_rnn(**keywords)


@command(training.FeedforwardOptions, has_json=False, epilog=_RESUMING)
def feedforward(keywords: Keywords) -> None:
    """Train the feedforward network of Bengio et al. (2003)."""
    rescore.train_feedforward(**keywords)


@command(training.ConvOptions, has_json=False, epilog=_RESUMING)
def conv(keywords: Keywords) -> None:
    """Train a gated convolutional network (Dauphin et al. 2017)."""
    rescore.train_conv(**keywords)


@command(training.EnsembleOptions)
def ensemble(keywords: Keywords) -> None:
    """Train a Kneser-Ney 5-gram and several networks, and find their weights.

    If the run is killed, the same command resumes it. So does one that asks for more networks.
    """
    summary = rescore.train_ensemble(**keywords)
    show(summary, terminal.perplexity_lines(summary))


@command(training.ControllableOptions, has_json=False)
def controllable(keywords: Keywords) -> None:
    """Train a generator whose sentences have the attributes that you set (Hu et al. 2017).

    It learns from unlabelled TEXT, and from some labelled sentences for each attribute. Use it with
    `sample --set` and `sample --vary`. If the run is killed, the same command resumes it.
    """
    rescore.train_controllable(**keywords)


@click.group(
    commands=[ngram, interpolated, classes, joint, rnn, feedforward, conv, ensemble, controllable]
)
def train() -> None:
    """Train a language model on text.

    The text has one sentence on each line, and a blank line between documents. It may be
    compressed. For raw prose, add --normalize.
    """


@command(training.ConvertLmOptions, has_json=False)
def convert_lm(keywords: Keywords) -> None:
    """Convert an n-gram model between ARPA and .bin.

    The output's name ends in .arpa, .arpa.gz or .bin. A .bin opens at once, here and in KenLM.
    """
    rescore.convert_lm(**keywords)


@command(training.ReproduceOptions)
def reproduce(keywords: Keywords) -> None:
    """Measure a paper's table, and print it beside the published one.

    RECIPE is mikolov-1, mikolov-2, mikolov-3, bengio-brown, bengio-apnews, ptb, hu-yelp, or a TOML
    file of your own. Finished steps are reused, so the same command continues a stopped run.
    """
    from rich.console import Console

    from rescore.api.reproduce import recipe_table

    if (results := rescore.reproduce(**keywords)) and wants_json():
        show(results, [])
    elif results:
        Console(width=None if Console().is_terminal else _LOG_WIDTH).print(recipe_table(results))
