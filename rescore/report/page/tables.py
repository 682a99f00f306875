"""The page's utterances, recordings and confusions, as JSON for its script."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from rescore.formats.collection import guess_recording
from rescore.metrics.evaluation import Evaluation
from rescore.metrics.wer import Pair, WordErrors, align, total
from rescore.report.page.passages import timing_record
from rescore.text.alignment import runs
from rescore.text.reference import Reference

if TYPE_CHECKING:
    from rescore.batch.spec import Corrected, Explanation, PathScores, RunReport

# It has a space, so it is the name of no recording.
NO_RECORDING = "(no hypothesis)"

Table = dict[str, Any]

Marked = tuple[str, str]  # classes for the style sheet, and text


@dataclass(frozen=True)
class Entry:
    """An utterance, with a transcript for each system, the baseline first.

    It has errors and alignments only if it is counted against a reference.
    """

    id: str
    recording: str
    transcripts: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    explanation: "Explanation | None" = None
    errors: Mapping[str, WordErrors] = field(default_factory=dict)  # by system; the oracle is one
    alignments: Sequence[Sequence[Pair]] = ()
    confidences: Sequence[float] = ()  # in each token of the last transcript
    corrections: Sequence["Corrected"] = ()

    @property
    def is_changed(self) -> bool:
        """Whether the last system's transcript differs from the baseline's."""
        return list(self.transcripts[0]) != list(self.transcripts[-1])

    @property
    def spans(self) -> Sequence[Sequence[float]]:
        """When each token of the last transcript is spoken, if it is of audio."""
        return self.explanation.spans if self.explanation else ()

    @property
    def added_errors(self) -> int:
        """The last system's errors less the baseline's."""
        if not self.alignments:
            return 0
        before, after = (sum(a != b for a, b in self.alignments[at]) for at in (0, -1))
        return after - before


def run_entries(report: "RunReport", evaluation: Evaluation | None) -> Iterator[Entry]:
    """An entry for each utterance of a run, and for each reference that had no input."""
    systems = ("first_pass", "rescored")
    for stats in report.utterances:
        explanation = stats.explanation
        assert explanation
        transcripts = explanation.before, explanation.after
        notes = ["passed through"] * stats.is_passed_through
        notes += ["corrected"] * bool(stats.corrections)
        entry = Entry(stats.id, stats.recording, transcripts, notes, explanation)
        entry = replace(entry, corrections=stats.corrections)
        if stats.confidences:
            entry = replace(entry, confidences=stats.confidences.values)
        if evaluation and stats.errors:
            # An utterance that was passed through is the same without adaptation.
            errors = {"static": stats.errors["rescored"], **stats.errors}
            yield _aligned(replace(entry, errors=errors), evaluation)
        else:
            yield replace(entry, notes=notes + ["no reference"] * bool(evaluation))
    if evaluation:
        counted = set(evaluation.scored)
        for key in evaluation.missing_hypotheses:
            entry = Entry(key, NO_RECORDING, ((), ()), ["no hypothesis"])
            errors = dict.fromkeys((*systems, "static", "oracle"), evaluation.count(key, ()))
            yield _aligned(replace(entry, errors=errors), evaluation) if key in counted else entry


def wer_entries(
    systems: Mapping[str, Mapping[str, Reference]], evaluation: Evaluation
) -> Iterator[Entry]:
    """An entry for each id that the references or the systems have."""
    counted, missing = set(evaluation.scored), set(evaluation.missing_hypotheses)
    for key in [*evaluation.references, *evaluation.missing_references]:
        tokens_of = {name: x[key].tokens() if key in x else [] for name, x in systems.items()}
        notes = ["no hypothesis"] * (key in missing)
        notes += ["no reference"] * (key not in evaluation.references)
        entry = Entry(key, guess_recording(key), list(tokens_of.values()), notes)
        if key in counted:
            errors = {name: evaluation.count(key, tokens) for name, tokens in tokens_of.items()}
            entry = _aligned(replace(entry, errors=errors), evaluation)
        yield entry


def recordings_table(
    entries: Sequence[Entry],
    compared: Sequence[str],
    rated: Mapping[str, str],
    rate: str,
    units: str,
) -> Table:
    """Each recording's counts and error rates.

    `rated` names each system with a WER. Those `compared` have their transcripts shown.
    """
    members = defaultdict(list)
    for entry in entries:
        members[entry.recording].append(entry)
    is_paired = len(compared) > 1
    columns = [_column("recording", None), _column("utterances"), *[_column("changed")] * is_paired]
    if rated:
        columns += [_column(units), *(_column(f"{name} {rate}", 2) for name in rated.values())]
    if rated and is_paired:
        columns += [_column("fixed"), _column("broken"), _column("errors added", is_change=True)]
    rows = []
    for name, own in members.items():
        row: list[Any] = [name, len(own), *[sum(x.is_changed for x in own)] * is_paired]
        if rated:
            errors = {system: total(x.errors[system] for x in own if x.errors) for system in rated}
            is_counted = any(x.errors for x in own)
            row += [errors[compared[-1]].words]
            row += [each.wer if is_counted else None for each in errors.values()]
        if rated and is_paired:
            added = [x.added_errors for x in own]
            row += [sum(x < 0 for x in added), sum(x > 0 for x in added), sum(added)]
        rows.append(row)
    return {"columns": columns, "rows": rows}


def confusions_table(entries: Sequence[Entry], names: Sequence[str]) -> Table:
    """Every substitution, deletion and insertion, the last system's commonest first."""
    counts: list[Counter[Pair]] = [Counter() for _ in names]
    for entry in entries:
        for counter, pairs in zip(counts, entry.alignments, strict=False):
            counter.update(pair for pair in pairs if pair[0] != pair[1])
    before, after, is_paired = counts[0], counts[-1], len(names) > 1
    columns = [*(_column(name, None) for name in ("said", "heard", "kind")), *map(_column, names)]
    rows = [
        [
            *pair,
            "substitution" if all(pair) else "deletion" if pair[0] else "insertion",
            *(counter[pair] for counter in counts),
            *[after[pair] - before[pair]] * is_paired,
        ]
        for pair in sorted(before | after, key=lambda pair: (-after[pair], -before[pair], pair))
    ]
    return {"columns": columns + [_column("change", is_change=True)] * is_paired, "rows": rows}


def utterance_record(entry: Entry, compared: Sequence[str], confusions: Mapping[Pair, int]) -> Any:
    """An entry as JSON. `confusions` gives each pair's row in their table."""
    record: dict[str, Any] = {
        "id": entry.id,
        "recording": entry.recording,
        "tags": [*_outcomes(entry, compared), *entry.notes],
        "lines": [_joined(line) for line in _marked_lines(entry)],
    }
    if entry.alignments:
        made = {confusions.get(pair) for pairs in entry.alignments for pair in pairs}
        record |= {
            "reference": " ".join(reference for reference, _ in entry.alignments[-1] if reference),
            "errors": [entry.errors[system].errors for system in compared],
            "confusions": sorted(each for each in made if each is not None),
        }
    if entry.confidences or entry.spans:
        record["words"] = " ".join(entry.transcripts[-1])
    if entry.confidences:
        record["confidences"] = [round(value, 3) for value in entry.confidences]
    if entry.spans:
        record |= timing_record(entry.transcripts[-1], entry.spans)
    if entry.corrections:
        record["corrections"] = [
            [x.heard, x.written, [*x.rules.items()]] for x in entry.corrections
        ]
    if "oracle" in entry.errors:
        record["oracle"] = entry.errors["oracle"].errors
    if entry.explanation and entry.explanation.searched:
        record["scores"] = _scores(entry.explanation)
    return record


def score_headings(models: Sequence[str]) -> list[str]:
    """The headings of an utterance's table of scores."""
    return ["recogniser", "old LM", "graph", *models, "mixture", "words", "total"]


def _aligned(entry: Entry, evaluation: Evaluation) -> Entry:
    reference, comparison = evaluation.references[entry.id], evaluation.comparison
    return replace(entry, alignments=[align(reference, x, comparison) for x in entry.transcripts])


def _column(name: str, digits: int | None = 0, *, is_change: bool = False) -> dict[str, Any]:
    """A column's heading and its decimal places. Without `digits`, it holds text."""
    return {"name": name, "digits": digits, "isChange": is_change}


def _outcomes(entry: Entry, compared: Sequence[str]) -> list[str]:
    outcomes = []
    if added := entry.added_errors:
        outcomes.append("fixed" if added < 0 else "broken")
    if len(compared) > 1 and entry.recording != NO_RECORDING:
        outcomes.append("changed" if entry.is_changed else "unchanged")
    if entry.errors:
        outcomes.append("has errors" if entry.errors[compared[-1]].errors else "correct")
    return outcomes


def _marked_lines(entry: Entry) -> list[list[Marked]]:
    lines = [[_marked(*pair) for pair in pairs] for pairs in entry.alignments]
    lines = lines or [[("", token) for token in tokens] for tokens in entry.transcripts]
    # A word that is the same in both is no difference, even if it is an error in only one.
    before, after = (
        [(kind == "missed", word) for kind, word in line] for line in (lines[0], lines[-1])
    )
    for is_equal, ours, theirs in runs(before, after):
        if not is_equal:
            for line, run in ((lines[0], ours), (lines[-1], theirs)):
                line[run] = [(f"{kind} differs".lstrip(), word) for kind, word in line[run]]
    return lines


def _marked(reference: str, hypothesis: str) -> Marked:
    if reference == hypothesis:
        return "right", hypothesis
    return (
        ("missed", reference) if not hypothesis else ("wrong" if reference else "extra", hypothesis)
    )


def _joined(line: list[Marked]) -> list[Marked]:
    runs = itertools.groupby(line, lambda marked: marked[0])
    return [(kind, " ".join(word for _, word in run)) for kind, run in runs]


def _scores(explanation: "Explanation") -> dict[str, Any]:
    def row(scores: "PathScores | None", words: list[str]) -> list[float | None] | None:
        if not scores:
            return None
        first_pass = scores.recogniser, scores.old_lm, scores.graph
        values = (*first_pass, *scores.models, scores.mixture, len(words), scores.total)
        return [None if x is None or not math.isfinite(x) else round(x, 2) for x in values]

    transcripts = explanation.before, explanation.after
    return {
        "searched": list(map(row, explanation.searched, transcripts)),
        "alone": list(map(row, explanation.alone, transcripts)),
        "weights": [explanation.lm_scale, explanation.word_penalty],
    }
