"""The commands that read a recogniser's output."""

import logging

import click

import rescore
from rescore.api.options import speech
from rescore.cli.command import Keywords, command, show, wants_json
from rescore.formats.kaldi.specifiers import Specifier
from rescore.formats.registry import FORMAT_NAMES
from rescore.report import terminal

logger = logging.getLogger(__name__)

_FORMATS = f"Formats: {', '.join(FORMAT_NAMES)}."


@command(speech.RunOptions, epilog=_FORMATS)
def run(keywords: Keywords) -> None:
    """Transcribe audio, or rescore n-best lists, lattices or emissions.

    An INPUT is a file, a folder, a Kaldi specifier, or - for standard input.
    """
    is_taken = _claim_standard_output(keywords)
    if summary := rescore.run(**keywords):  # the live stage has none
        show(summary, terminal.run_lines(summary), err=is_taken)


def _claim_standard_output(keywords: Keywords) -> bool:
    """It goes to the results, unless they have a file or JSON is wanted. True if they get it."""
    output = keywords.setdefault("output", "-")
    path = specifier.output if (specifier := Specifier.parse(output)) else output
    is_standard = str(path) in ("-", "/dev/stdout")
    if is_standard and wants_json():
        del keywords["output"]
    # A command that the output is piped to shares our standard output.
    return (is_standard or not path) and not wants_json()


@command(speech.TuneOptions, epilog=_FORMATS)
def tune(keywords: Keywords) -> None:
    """Find the weights with the fewest errors on a development set.

    With --weights, the mixture stays as it is given, and only the other settings are tuned.
    """
    summary = rescore.tune(**keywords)
    show(summary, terminal.tune_lines(summary), err=keywords["output"] == "-")


@command(speech.LearnOptions, epilog=_FORMATS)
def learn(keywords: Keywords) -> None:
    """Learn the recogniser's mistakes from references, and tune.

    It keeps what helps on held-out recordings, in files beside the config.
    """
    summary = rescore.learn(**keywords)
    show(summary, terminal.learn_lines(summary))


@command(speech.ConvertOptions, has_json=False, epilog=_FORMATS)
def convert(keywords: Keywords) -> None:
    """Change the format, without rescoring.

    --to text gives the first pass's best path.
    """
    keywords.setdefault("output", "-")
    summary = rescore.convert(**keywords)
    passed = f", passed through: {len(summary.passed_through)}" if summary.passed_through else ""
    logger.info("utterances: %d%s", summary.utterances, passed)


@command(speech.CombineOptions, epilog=_FORMATS)
def combine(keywords: Keywords) -> None:
    """Merge several recognisers' output for the same speech.

    Each INPUT is one recogniser's transcripts, lists, lattices or emissions. Each is rescored, and
    their words are aligned and weighed. The result is lattices, for `run`, `tune` and `learn`.
    """
    is_taken = _claim_standard_output(keywords)
    summary = rescore.combine(**keywords)
    show(summary, terminal.combine_lines(summary), err=is_taken)


@command(speech.KaldiOptions)
def kaldi(keywords: Keywords) -> None:
    """Stand in for Kaldi's lmrescore scripts.

    Takes OLD_LANG's G.fst or G.carpa out of IN_DECODE's lattices, puts the new models in, writes
    OUT_DECODE, and runs local/score.sh. Run it from the recipe's directory.
    """
    summary = rescore.kaldi(**keywords)
    show(summary, terminal.run_lines(summary))


@command(speech.WerOptions)
def wer(keywords: Keywords) -> None:
    """Word error rate, with a confidence interval.

    Each file is Kaldi's `text` (an id, then words), NIST's `trn`, `stm` or `ctm`, or sentences
    without ids, one on each line.
    """
    summary = rescore.wer(**keywords)
    show(summary, terminal.wer_lines(summary, keywords["hyp"], keywords.get("against")))


@command(speech.InfoOptions, epilog=_FORMATS)
def info(keywords: Keywords) -> None:
    """Describe a model, a config or an input.

    The options other than --json are for an input.
    """
    facts = rescore.info(**keywords)
    show(facts, terminal.fact_lines(facts))


@command(speech.DemoOptions)
def demo(keywords: Keywords) -> None:
    """Rescore the bundled samples with the bundled models."""
    click.echo(
        "Rescoring PocketSphinx's output on recorded and synthetic speech, with the bundled\n"
        "models. The first run after installing also compiles the search.\n",
        err=True,
    )
    summary = rescore.demo(**keywords)
    show(summary, terminal.demo_lines(summary))
