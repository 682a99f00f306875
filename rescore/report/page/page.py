"""The HTML report of each command: one file, which needs nothing else."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import jinja2

from rescore import __version__
from rescore.config import Config
from rescore.formats.audio import AudioUtterance
from rescore.metrics.evaluation import Evaluation
from rescore.report.page import charts, passages
from rescore.report.page.tables import (
    Entry,
    confusions_table,
    recordings_table,
    run_entries,
    score_headings,
    utterance_record,
    wer_entries,
)
from rescore.report.records import Summary
from rescore.report.summary import confidence_summary, config_summary
from rescore.report.terminal import SYSTEM_NAMES, UNIT_NAMES, chance, rates_by_system, shown
from rescore.text.reference import Reference
from rescore.utils.scratch import without_scratch
from rescore.utils.writing import write_bytes

if TYPE_CHECKING:
    from rescore.batch.run import Workload
    from rescore.batch.spec import RunReport
    from rescore.tuning.candidates import Surface


@dataclass(frozen=True)
class Page:
    """All that a report shows, which the templates read."""

    command: str
    about: Mapping[str, Any]  # the files and settings
    summary: Summary
    entries: Sequence[Entry]
    names: Mapping[str, str]  # of the systems
    compared: Sequence[str]  # the systems whose transcripts the entries have
    rates: Mapping[str, Summary]  # by system; none without references
    models: Sequence[Summary] = ()
    warnings: Sequence[str] = ()
    surface: "Surface | None" = None
    confidence: Summary | None = None  # the NCE and the reliability, which need references
    audio: Sequence[AudioUtterance] = ()  # that has words to play

    @property
    def unit_names(self) -> tuple[str, str]:
        """The names of the error rate and of what it counts, such as WER and words."""
        return UNIT_NAMES[self.summary.get("unit", "word")]

    def write(self, path: Path) -> None:
        """Renders the page as one file, with its style, script and data inside."""
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters |= {"chance": chance, "shown": shown, "digest": _digest}
        environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": ",:"}
        folder = files(__package__) / "templates"
        parts = environment.get_template("page.html").generate(
            page=self,
            version=__version__,
            charts=charts,
            data=self._data(),
            sounds=passages.sound_records(self.audio),
            style=(folder / "page.css").read_text("utf-8"),
            script=(folder / "page.js").read_text("utf-8"),
        )
        with write_bytes(path) as file:
            # A file's name need not be Unicode.
            file.writelines(without_scratch(part).encode(errors="replace") for part in parts)

    def _data(self) -> dict[str, Any]:
        names = [self.names[system] for system in self.compared]
        confusions = confusions_table(self.entries, names)
        numbers = {(row[0], row[1]): number for number, row in enumerate(confusions["rows"])}
        rated = {system: self.names[system] for system in self.rates}
        return {
            "systems": names,
            "scoreHeadings": score_headings([model["name"] for model in self.models]),
            "recordings": recordings_table(self.entries, self.compared, rated, *self.unit_names),
            "confusions": confusions,
            "utterances": [
                utterance_record(entry, self.compared, numbers) for entry in self.entries
            ],
        }


def run_page(
    command: str,
    about: Mapping[str, Any],
    summary: Summary,
    report: "RunReport",
    workload: "Workload",
    surface: "Surface | None" = None,
) -> Page:
    """The report of `run`, `tune` or `learn`. `about` names their files."""
    spec = workload.spec
    config = config_summary(spec.config)
    defaults = config_summary(Config(models=spec.config.models))
    models = config.pop("models")
    names = [Path(model["path"]).name for model in models]
    if len(set(names)) < len(names):
        names = [f"{number}: {name}" for number, name in enumerate(names, 1)]
    chosen = {name: value for name, value in config.items() if value != defaults[name]}
    if calibration := chosen.get("calibration"):
        chosen["calibration"] = f"for {', '.join(calibration)}"
    timed = [x.index for x in report.utterances if x.explanation and x.explanation.spans]
    audio = passages.within_limit(cast(AudioUtterance, workload.collection[at]) for at in timed)
    warnings = list(report.warnings())
    if silent := len(timed) - len(audio):
        limit = f"a page holds {passages.MOST_HOURS} hours of sound"
        warnings.append(f"{limit}, so {silent:,} of the utterances cannot be played")
    return Page(
        command,
        {**about, "old_lm": spec.config.old_lm, **chosen},
        summary,
        list(run_entries(report, spec.evaluation)),
        SYSTEM_NAMES,
        ("first_pass", "rescored"),
        rates_by_system(summary),
        [model | {"name": name} for model, name in zip(models, names, strict=True)],
        warnings,
        surface,
        confidence_summary(report),
        audio,
    )


def wer_page(
    about: Mapping[str, Any],
    summary: Summary,
    systems: Mapping[str, Mapping[str, Reference]],
    evaluation: Evaluation,
) -> Page:
    """The report of `wer`. `systems` are `against`, if there is one, and `hypotheses`."""
    rates = {name: summary.get(name, summary) for name in systems}
    entries = list(wer_entries(systems, evaluation))
    return Page("wer", about, summary, entries, {x: x for x in systems}, list(systems), rates)


def _digest(text: str) -> str:
    """The hash by which the page's security policy admits its own script and style."""
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
