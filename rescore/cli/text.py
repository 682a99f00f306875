"""The commands that use models on text."""

from pathlib import Path

import click

import rescore
from rescore.api.options import text
from rescore.cli.command import Keywords, command, show, wants_json
from rescore.report import terminal
from rescore.utils.writing import is_stream


@command(text.PerplexityOptions)
def ppl(keywords: Keywords) -> None:
    """Perplexity, with and without unknown words.

    TEXT has one sentence on each line, and a blank line between documents.
    """
    output = keywords.setdefault("output", "-") if "per" in keywords else None
    if output == "-" and wants_json():
        raise click.UsageError("With --json, name a file for the scores with -o.")
    summary = rescore.perplexity(**keywords)
    is_taken = output is not None and is_stream(Path(output)) and not wants_json()
    show(summary, terminal.perplexity_lines(summary), err=is_taken)


@command(text.MixOptions)
def mix(keywords: Keywords) -> None:
    """Find the models' weights on held-out text, by EM.

    With a development set of speech, use `tune`, which counts errors.
    """
    summary = rescore.mix(**keywords)
    show(summary, terminal.perplexity_lines(summary), err=keywords["output"] == "-")


@command(text.SampleOptions, has_json=False)
def sample(keywords: Keywords) -> None:
    """Generate sentences from a model or a mixture."""
    keywords.setdefault("output", "-")
    rescore.sample(**keywords)


@command(text.ClassifyOptions, has_json=False)
def classify(keywords: Keywords) -> None:
    """Give each document the class whose model finds it likeliest.

    TEXT has one sentence on each line, and a blank line between documents.
    """
    keywords.setdefault("output", "-")
    rescore.classify(**keywords)


@command(text.NeighboursOptions)
def neighbours(keywords: Keywords) -> None:
    """List the words whose vectors are closest to a word's."""
    summary = rescore.neighbours(**keywords)
    show(summary, (f"{each.word}\t{each.cosine:.3f}" for each in summary.neighbours))
