"""Resuming from the progress files of earlier releases.

| Version | Adds | Without it |
|---|---|---|
| 2 | Explanations | A run with `--report` does those utterances again. |
| 3 | `is_cautious`, and new defaults | The run ends with the defaults that it began with. |
| 4 | Word confidences; corrections | Confidences come from what was kept of the lattice. |
| 5 | The boost phrases that a transcript holds | They are sought among the hypotheses. |
| 5 | The errors on the boost list's words | They are counted from the stored transcript. |
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from rescore.batch.evaluate import Evaluated, with_confidences
from rescore.batch.spec import RunSpec, on_listed
from rescore.config import Config
from rescore.formats.collection import Collection
from rescore.lattice.paths import best_path
from rescore.lattice.utterance import Utterance
from rescore.metrics.evaluation import Evaluation, scored_words
from rescore.metrics.wer import listed_errors
from rescore.text.comparison import Comparison
from rescore.text.phrases import read_phrases


def has_first_defaults(run: dict[str, Any]) -> bool:
    """Whether a header's `run` began before `cautious` and today's bundled config were defaults."""
    return "is_cautious" not in run


def upgraded_run(run: dict[str, Any]) -> dict[str, Any]:
    """A header's `run`, with the value that each setting had before it was stored."""
    return run | {"is_cautious": False} if has_first_defaults(run) else run


def predates_checksums(record: dict[str, Any]) -> bool:
    """Whether a line has no checksum. Keys are counted, so that a damaged "crc" cannot pass."""
    return len(record) <= 3


def upgraded_results(
    results: Iterable[Evaluated], collection: Collection, spec: RunSpec
) -> Iterator[Evaluated]:
    """Stored results, with whatever the output and the summary need that their version lacks."""
    evaluation = spec.evaluation
    listed = _listed_words(spec.config, evaluation.comparison) if evaluation else None
    for result in results:
        original = collection[result[1].index]
        if evaluation and listed is not None:
            result = _with_listed_errors(result, original, evaluation, listed)
        yield _with_confidences(result, original, spec)


def _listed_words(config: Config, comparison: Comparison) -> set[str] | None:
    if not config.boost:
        return None
    weights = read_phrases(config.boost, warns=False).items()
    phrases = (text for text, own in weights if (config.boost_weight if own is None else own))
    return {word for text in phrases for word in comparison.words(text.split())}


def _with_listed_errors(
    result: Evaluated, original: Utterance, evaluation: Evaluation, listed: set[str]
) -> Evaluated:
    utterance, stats = result
    if not stats.errors or on_listed("rescored") in stats.errors:
        return result
    reference, errors = evaluation.references[stats.id], dict(stats.errors)
    for system, each in (("first_pass", original), ("rescored", utterance)):
        words = scored_words(each, best_path(each.lattice), reference)
        errors[on_listed(system)] = listed_errors(reference, words, evaluation.comparison, listed)
    return utterance, replace(stats, errors=errors)


def _with_confidences(result: Evaluated, original: Utterance, spec: RunSpec) -> Evaluated:
    utterance, stats = result
    if stats.confidences or not (spec.reduction.has_confidences and utterance.is_rescored):
        return result
    utterance, confidences = with_confidences(original, utterance.lattice, utterance, spec)
    return utterance, replace(stats, confidences=confidences)
