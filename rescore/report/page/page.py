"""One file of HTML, which needs nothing else."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from rescore import __version__
from rescore.report.page import charts
from rescore.report.page.entries import Entry
from rescore.report.page.tables import confusions_table, recordings_table
from rescore.report.page.utterances import score_headings, utterance
from rescore.report.records import Summary
from rescore.report.terminal import UNIT_NAMES, chance, shown
from rescore.scratch import without_scratch
from rescore.writing import write_bytes

if TYPE_CHECKING:
    from rescore.tuning.surface import Surface


@dataclass(frozen=True)
class Page:
    command: str
    about: Mapping[str, Any]  # the files and settings
    summary: Summary
    entries: Sequence[Entry]
    names: Mapping[str, str]  # of the systems
    compared: Sequence[str]  # the systems whose transcripts the entries have
    rates: Mapping[str, Summary]  # by system; none without references
    models: Sequence[Summary] = ()
    cautions: Sequence[str] = ()
    surface: "Surface | None" = None
    confidence: Summary | None = None  # the NCE and the reliability, which need references

    @property
    def unit_names(self) -> tuple[str, str]:
        """Of the error rate, and of what it counts."""
        return UNIT_NAMES[self.summary.get("unit", "word")]

    def write(self, path: Path) -> None:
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
        html = environment.get_template("page.html").render(
            page=self,
            version=__version__,
            charts=charts,
            data=self._data(),
            style=(folder / "page.css").read_text("utf-8"),
            script=(folder / "page.js").read_text("utf-8"),
        )
        with write_bytes(path) as file:
            # A file's name need not be Unicode.
            file.write(without_scratch(html).encode(errors="replace"))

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
            "utterances": [utterance(entry, self.compared, numbers) for entry in self.entries],
        }


def _digest(text: str) -> str:
    """By which the page's security policy lets its own script and style in, and nothing else."""
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
