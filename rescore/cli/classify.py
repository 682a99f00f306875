"""`rescore classify`."""

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rescore.cli.model_flags import ModelFlags
from rescore.cli.options import PATH, POSITIVE, Number, threads_option, verbatim_option
from rescore.errors import name_some, quote
from rescore.lm.names import model_name

if TYPE_CHECKING:
    from rescore.config import Config
    from rescore.documents.classifying import Classifier, Evidence

SMOOTHING = 0.1


def _named(
    kind: Any,
    context: click.Context,
    parameter: click.Parameter,
    texts: tuple[str, ...],
) -> dict[str, Any]:
    values = {}
    for text in texts:
        name, _, value = text.partition("=")
        if not (name.strip() and name.isprintable() and value):
            raise click.BadParameter(f"{quote(text)} is not {parameter.metavar}.")
        if name in values:
            raise click.BadParameter(f"{quote(name)} is given twice.")
        values[name] = kind.convert(value, parameter, context)
    return values


@click.command()
@click.argument("texts", metavar="TEXT...", nargs=-1, required=True, type=PATH)
@click.option(
    "--class",
    "classes",
    metavar="NAME=MODEL",
    multiple=True,
    required=True,
    callback=partial(_named, click.STRING),
    help="A class and its model, or a .toml config for a mixture. Give two or more.",
)
@click.option(
    "--prior",
    "priors",
    metavar="NAME=NUMBER",
    multiple=True,
    callback=partial(_named, POSITIVE),
    help="How common a class is, as a share or a count. Give all or none.  [default: equal]",
)
@click.option(
    "--per",
    type=click.Choice(("sentence", "document", "file"), case_sensitive=False),
    default="document",
    help="What gets a class.",
)
@click.option(
    "--smoothing",
    type=Number(0, 1, max_open=True),
    default=SMOOTHING,
    help="The share of each class's probability that goes to the mean of all the classes.",
)
@click.option("-o", "--output", type=PATH, default="-", help="The JSON lines to write.")
@verbatim_option
@ModelFlags.passed_as("models", "log_linear", "unit", "device")
@threads_option
def classify(
    texts: tuple[Path, ...],
    classes: dict[str, str],
    priors: dict[str, float],
    per: str,
    smoothing: float,
    output: Path,
    normalize: bool | None,
    models: ModelFlags,
) -> None:
    """Give each document the class whose model finds it likeliest.

    TEXT has one sentence on each line, and a blank line between documents.
    """
    import numpy as np

    from rescore.documents.classifying import Classifier
    from rescore.documents.linear_part import linear_part
    from rescore.writing import check_writable, write_text

    if len(classes) < 2:
        raise click.UsageError("Give at least two classes.")
    if strangers := sorted(priors.keys() - classes.keys()):
        raise click.UsageError(f"--prior names {name_some(strangers)}, and no --class does.")
    if priors and (missing := [name for name in classes if name not in priors]):
        raise click.UsageError(f"There is no --prior for {name_some(missing)}.")
    check_writable(output)
    chosen = [_settings(name, models) for name in classes.values()]
    unit, *other_units = {each.unit for each in chosen}
    if other_units:
        raise click.UsageError("The classes differ in their unit; choose one with --unit.")
    classifier = Classifier([linear_part(each, models.placement)[0] for each in chosen], smoothing)
    shares = np.array([priors.get(name, 1.0) for name in classes])
    with write_text(output) as file:
        for path in texts:
            for evidence in _evidence(classifier, path, per, normalize, unit):
                posteriors = evidence.posteriors(shares)
                record = {
                    "file": click.format_filename(path),
                    **dict(zip(("document", "sentence"), evidence.key, strict=False)),
                    "class": list(classes)[posteriors.argmax()],
                    "posterior": round(float(posteriors.max()), 6),
                    "tokens": evidence.tokens,
                    "oov": evidence.oov,
                    "logp": dict(zip(classes, evidence.logp.round(4).tolist(), strict=True)),
                }
                print(json.dumps(record, ensure_ascii=False), file=file)


def _settings(name: str, models: ModelFlags) -> "Config":
    model = model_name(name)
    if isinstance(model, Path):
        model = Path(os.path.expanduser(model))  # noqa: PTH111 (a shell leaves the ~ after =)
        if model.suffix.lower() == ".toml":
            return replace(models, config=model).settings()
    return replace(models, lm=(model,)).settings()


def _evidence(
    classifier: "Classifier", path: Path, per: str, normalize: bool | None, unit: str
) -> Iterator["Evidence[tuple[int, ...]]"]:
    from rescore.documents.running_text import open_text

    depth = ("file", "document", "sentence").index(per)
    with open_text(path, classifier.mixture, normalize, unit) as text:
        groups = groupby(text.numbered(), lambda x: (x.document, x.number)[:depth])
        documents = ((key, (sentence.words for sentence in group)) for key, group in groups)
        yield from classifier.weigh(documents, any_case=normalize is not False)
