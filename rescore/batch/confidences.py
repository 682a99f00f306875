"""A run's word confidences: in its output, and in its statistics."""

from dataclasses import replace

from rescore.batch.spec import RunSpec
from rescore.batch.stats import RunReport, UtteranceStats, WordConfidences
from rescore.confidence.features import features_of
from rescore.confidence.fitting import fit
from rescore.confidence.model import Confidences
from rescore.lattice.lattice import Lattice
from rescore.lattice.paths import best_path
from rescore.lattice.utterance import Utterance
from rescore.metrics.calibration import Calibration
from rescore.metrics.confidence import mark_path
from rescore.metrics.ignored import scored_places
from rescore.text.reference import Reference


def with_confidences(
    read: Utterance, rescored: Lattice, written: Utterance, spec: RunSpec
) -> tuple[Utterance, WordConfidences]:
    """`written` is what the output keeps of `rescored`."""
    confidences = Confidences(features_of(read, rescored), spec.config.calibration)
    if spec.reduction.has_confidences:
        written = replace(written, lattice=confidences.on_paths(written.lattice))
    path, evaluation = best_path(written.lattice), spec.evaluation
    said = evaluation.references.get(read.id) if evaluation else None
    tokens, places = (
        written.lattice.spell(path),
        scored_places(written, path, said or Reference(())),
    )
    values = confidences.of(tokens)[places].tolist()
    if not (evaluation and said):
        return written, WordConfidences(values, [], [])
    marks = mark_path(said, written, path, evaluation.comparison)
    return written, WordConfidences(values, *(each.tolist() for each in marks))


def calibrated(report: RunReport, unpruned: RunReport) -> tuple[Calibration | None, RunReport]:
    """Fits the examples in `unpruned`, and gives `report` their cross-validated confidences."""
    stats = {x.index: x for x in sorted(unpruned.utterances, key=lambda x: x.recording)}
    examples = {index: each.examples for index, each in stats.items() if each.examples}
    calibration, held_out = fit(list(examples.values()))
    found = {
        index: WordConfidences(values.tolist(), each.token.tolist(), each.is_correct.tolist())
        for (index, each), values in zip(examples.items(), held_out, strict=True)
    }
    # Pruning a list seldom changes its best words, and these are not theirs if it did.
    return calibration, RunReport(
        replace(each, confidences=found.get(each.index))
        if _words(each) == _words(stats[each.index])
        else each
        for each in report.utterances
    )


def _words(stats: UtteranceStats) -> list[str] | None:
    return stats.explanation.after if stats.explanation else None
