"""`rescore.classify`."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from rescore.api.command import command
from rescore.api.models import config_of
from rescore.api.options.text import ClassifyOptions
from rescore.config import Config
from rescore.documents.classifying import Classifier
from rescore.documents.linear_part import linear_part
from rescore.documents.running_text import open_text
from rescore.errors import UsageError, name_some
from rescore.formats.json_values import write_json_lines
from rescore.lm.names import ModelName
from rescore.parallel.threads import limited_threads
from rescore.reading import check_lines, printable_path
from rescore.report.records import Classified
from rescore.writing import check_writable


@command(ClassifyOptions)
def classify(options: ClassifyOptions) -> list[Classified]:
    """Gives each document the class whose model finds it likeliest.

    With `output`, the records go there, and are not returned.
    """
    classes, priors = options.class_, options.prior or {}
    if len(classes) < 2:
        raise UsageError("Give at least two classes.")
    if strangers := sorted(priors.keys() - classes.keys()):
        raise UsageError(f"--prior names {name_some(strangers)}, and no --class does.")
    if priors and (missing := [name for name in classes if name not in priors]):
        raise UsageError(f"There is no --prior for {name_some(missing)}.")
    if options.output:
        check_writable(options.output)
    for path in filter(Path.is_file, options.texts[1:]):  # each is checked before any is scored
        check_lines(path)
    configs = [_config(model, options) for model in classes.values()]
    unit, *other_units = {config.unit for config in configs}
    if other_units:
        raise UsageError("The classes differ in their unit; choose one with --unit.")
    with limited_threads(options.threads):
        classifier = Classifier([linear_part(config)[0] for config in configs], options.smoothing)
        records = (x for path in options.texts for x in _records(classifier, path, unit, options))
        if not options.output:
            return list(records)
        write_json_lines(records, options.output)
    return []


def _config(model: ModelName, options: ClassifyOptions) -> Config:
    is_config = isinstance(model, Path) and model.suffix.lower() == ".toml"
    return config_of(replace(options, **{"config": model} if is_config else {"lm": (model,)}))


def _records(
    classifier: Classifier, path: Path, unit: str, options: ClassifyOptions
) -> Iterator[Classified]:
    names, depth = list(options.class_), ("file", "document", "sentence").index(options.per)
    priors = np.array([(options.prior or {}).get(name, 1.0) for name in names])
    with open_text(path, classifier.mixture, options.normalize, unit) as text:
        groups = groupby(text.numbered(), lambda x: (x.document, x.number)[:depth])
        documents = ((key, (sentence.words for sentence in group)) for key, group in groups)
        for evidence in classifier.weigh(documents, any_case=options.normalize is not False):
            posteriors = evidence.posteriors(priors)
            yield Classified(
                {
                    "file": printable_path(path),
                    **dict(zip(("document", "sentence"), evidence.key, strict=False)),
                    "class": names[posteriors.argmax()],
                    "posterior": round(float(posteriors.max()), 6),
                    "tokens": evidence.tokens,
                    "oov": evidence.oov,
                    "logp": dict(zip(names, evidence.logp.round(4).tolist(), strict=True)),
                }
            )
