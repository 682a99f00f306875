"""Resuming from the progress files of earlier releases.

| Version | Adds | Without it |
|---|---|---|
| 2 | Explanations | A run with `--report` does those utterances again. |
| 3 | `is_cautious`, and new defaults | The run ends with the defaults that it began with. |
| 4 | Word confidences; corrections | Confidences come from what was kept of the lattice. |
| 5 | The boost phrases that a transcript holds | They are sought among the hypotheses. |
"""

from dataclasses import replace
from typing import Any

from rescore.batch.evaluate import Evaluated, with_confidences
from rescore.batch.spec import RunSpec
from rescore.lattice.utterance import Utterance


def has_first_defaults(run: dict[str, Any]) -> bool:
    """Whether a header's `run` began before `cautious` and today's bundled config were defaults."""
    return "is_cautious" not in run


def upgraded_run(run: dict[str, Any]) -> dict[str, Any]:
    """A header's `run`, with the value that each setting had before it was stored."""
    return run | {"is_cautious": False} if has_first_defaults(run) else run


def predates_checksums(record: dict[str, Any]) -> bool:
    """Whether a line has no checksum. Keys are counted, so that a damaged "crc" cannot pass."""
    return len(record) <= 3


def upgraded_result(result: Evaluated, original: Utterance, spec: RunSpec) -> Evaluated:
    """A stored result, with the word confidences that the output needs if it has none."""
    utterance, stats = result
    if stats.confidences or not (spec.reduction.has_confidences and utterance.is_rescored):
        return result
    utterance, confidences = with_confidences(original, utterance.lattice, utterance, spec)
    return utterance, replace(stats, confidences=confidences)
