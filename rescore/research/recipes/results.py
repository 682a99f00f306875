"""A finished recipe as one JSON object, and as tables and a plot."""

import json
import platform
import re
from collections.abc import Mapping
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from rescore import __version__
from rescore.research.controllable.settings import ControllableSettings
from rescore.research.recipes.generation import GenerationPlan, GenerationRow
from rescore.research.recipes.judges import read_draws
from rescore.research.recipes.plan import Plan
from rescore.research.recipes.recipe import Measure, Row
from rescore.research.recipes.steps import Record, Step, Workshop
from rescore.utils.writing import write_bytes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Results = dict[str, Any]
_Figures = dict[str, dict[str, Any]]

_RESULTS_VERSION = 1
_LIBRARIES = ("torch", "numpy", "numba", "kenlm")

_QUICK = (
    "QUICK RUN: little text, one epoch and no tuning. Its figures only show that the steps work."
)
_SIGNIFICANT = 0.05
_PANEL_INCHES = 3.0

_EXAMPLES = 6
# These are of the first attribute's sentences.
_COLUMNS = ("distinct", "new", "overlap", "overlap by chance")


def gather(plan: Plan, records: Mapping[Step, Record]) -> Results:
    """The results of a recipe of perplexity and WER, from its steps' records."""
    recipe = plan.recipe

    def published(row: Row) -> _Figures:
        return {column: {"value": value} for column, value in row.published.items()}

    def measured(row: Row) -> _Figures:
        return {
            name: _figure(measure, records[step].summary)
            for name, measure in recipe.measures.items()
            if (step := plan.cells.get((row.name, name)))
        }

    def described(row: Row) -> dict[str, Any]:
        base = recipe.baseline_of(row)
        return {
            "name": row.name,
            "against": base.name if base else None,
            "published": _with_changes(published(row), published(base) if base else {}),
            "measured": _with_changes(measured(row), measured(base) if base else {}),
            **({"curve": row.curve, "x": row.x} if row.curve else {}),
        }

    table = {
        "published": recipe.published_columns,
        "measured": {name: measure.beside for name, measure in recipe.measures.items()},
        "rows": [described(row) for row in recipe.rows],
        "seeds": {x: seed for x in plan.models if (seed := recipe.models[x].seed) is not None},
    }
    return _with_provenance(table, plan, records)


def gather_generation(
    plan: GenerationPlan, records: Mapping[Step, Record], workshop: Workshop
) -> Results:
    """The results of a recipe of generation, from its judges' figures."""
    recipe, names = plan.recipe, list(plan.recipe.attributes)

    def measured(row: GenerationRow) -> _Figures:
        found = [json.loads(workshop.path(plan.cells[row.name, x]).read_bytes()) for x in names]
        values = {f"{x} accuracy": each["accuracy"] for x, each in zip(names, found, strict=True)}
        values |= {column: found[0][column] for column in _COLUMNS}
        return {column: {"value": value} for column, value in values.items()}

    rows = [
        {
            "name": row.name,
            "against": None,
            "published": {column: {"value": x} for column, x in row.published.items()},
            "measured": measured(row),
        }
        for row in recipe.rows
    ]
    shown = {x: step for (row, x), step in plan.samples.items() if row == recipe.examples}
    table = {
        "published": list(dict.fromkeys(x for row in recipe.rows for x in row.published)),
        "measured": {column: column for column in measured(recipe.rows[0])},
        "rows": rows,
        "examples": {x: read_draws(workshop.path(step))[:_EXAMPLES] for x, step in shown.items()},
        "seeds": {
            x.name: (recipe.flags | x.flags).get("seed", ControllableSettings.seed)
            for x in recipe.rows
        },
    }
    return _with_provenance(table, plan, records)


def _with_provenance(
    table: Results, plan: Plan | GenerationPlan, records: Mapping[Step, Record]
) -> Results:
    recipe = plan.recipe
    return {
        "version": _RESULTS_VERSION,
        "recipe": recipe.name,
        "title": recipe.title,
        "note": recipe.note,
        "quick": plan.quick,
        **table,
        "models": {name: _file(step) for name, step in plan.models.items()},
        "versions": {"rescore": __version__, "python": platform.python_version()}
        | {name: version(name) for name in _LIBRARIES if find_spec(name)},
        "checksums": dict(sorted(plan.data.checksums.items())),
        "steps": [_step(step, records[step]) for step in plan.steps],
    }


def _figure(measure: Measure, summary: Mapping[str, Any]) -> dict[str, Any]:
    if measure.text:
        return {
            "value": summary["perplexity_without_oov" if measure.without_unknown else "perplexity"]
        }
    figure = {"value": summary["wer"], "errors": summary["errors"], "interval": summary["interval"]}
    return figure | ({"p_value": summary["paired"]["p_value"]} if "paired" in summary else {})


def _with_changes(figures: _Figures, baseline: _Figures) -> _Figures:
    """In percent, and always within one column."""
    for column, figure in figures.items():
        if before := baseline.get(column, {}).get("value"):
            figure["change"] = 100 * (figure["value"] / before - 1)
    return figures


def _file(step: Step) -> str:
    return f"steps/{step.key}{step.suffix}"


def _step(step: Step, record: Record) -> dict[str, Any]:
    arguments = [
        each if isinstance(each, str) else _file(each) if isinstance(each, Step) else each.name
        for each in step.arguments
    ]
    return {
        "label": step.label,
        "arguments": arguments,
        "seconds": record.seconds,
        "rescore": record.rescore,
    }


def for_terminal(results: Results) -> Group:
    """The results as tables and notes, for `rich` to print."""
    tables = map(_terminal_table, [_cells(results, "\n"), *_examples(results)])
    return Group(Text(_title_of(results), "bold"), *tables, *map(Text, _notes(results)))


def as_markdown(results: Results, plot: str | None) -> str:
    """The results as a page, with a link to any `plot`, and the seeds, versions and checksums."""
    tables = map(_markdown_table, [_cells(results, " "), *_examples(results)])
    parts = [f"# {_escaped(_title_of(results))}", *tables, *map(_escaped, _notes(results))]
    if plot:
        parts.append(f"![The curves](<{_escaped(plot)}>)")
    for name in ("seeds", "versions", "checksums"):
        lines = (f"- {_escaped(f'{key}: {value}')}" for key, value in results[name].items())
        parts += [f"## {name.capitalize()}", "\n".join(lines) or "None."]
    return "\n\n".join(parts) + "\n"


def _terminal_table(cells: list[list[str]]) -> Table:
    header, *rows = ([Text(cell) for cell in row] for row in cells)
    table = Table(*(Column(cell, overflow="fold") for cell in header))
    for row in rows:
        table.add_row(*row)
    return table


def _markdown_table(cells: list[list[str]]) -> str:
    header, *rows = ([_escaped(cell) for cell in row] for row in cells)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _examples(results: Results) -> list[list[list[str]]]:
    """For each attribute, a table of generated sentences with a column for each value."""
    return [
        [[f"{name} = {value}" for value in draws[0]], *([*draw.values()] for draw in draws)]
        for name, draws in results.get("examples", {}).items()
    ]


def _cells(results: Results, gap: str) -> list[list[str]]:
    columns = _columns_of(results)
    header = ["System", *(f"{side.capitalize()}{gap}{name}" for side, name in columns)]
    rows = (
        [row["name"], *(_cell(side, row[side].get(name), gap) for side, name in columns)]
        for row in results["rows"]
    )
    return [header, *rows]


def _cell(side: str, figure: dict[str, Any] | None, gap: str) -> str:
    if not figure:
        return ""
    text = f"{figure['value']}" if side == "published" else f"{figure['value']:.1f}"
    if "interval" in figure:
        text = f"{figure['value']:.2f}"
        text += " ({:.1f}–{:.1f})".format(*figure["interval"]) if figure["interval"] else ""
    if "change" in figure:
        text += (", " if gap == " " else gap) + f"{figure['change']:+.1f}%".replace("-", "−")
    return f"{text}†" if (figure.get("p_value") or 1) < _SIGNIFICANT else text


def _notes(results: Results) -> list[str]:
    rows = results["rows"]
    baselines = dict.fromkeys(row["against"] for row in rows if row["against"])
    notes = [_QUICK * results["quick"], results["note"]]
    if baselines:
        notes.append(f"Percentages are changes within a column, from: {'; '.join(baselines)}.")
    if any("interval" in figure for row in rows for figure in row["measured"].values()):
        notes.append(
            f"In brackets is the 95% interval. † marks a paired test with p < {_SIGNIFICANT}."
        )
    return [" ".join(note.split()) for note in notes if note]


def _escaped(text: str) -> str:
    return re.sub(r"^[-+]|[\\`*_\[\]<>|&#~$]", r"\\\g<0>", " ".join(text.split()))


def write_plot(results: Results, x_axis: str, path: Path) -> None:
    """Writes an SVG of the rows that lie on curves, with a panel for each column."""
    import matplotlib

    settings = matplotlib.rc_context({"text.parse_math": False, "svg.hashsalt": "rescore"})
    with settings, write_bytes(path) as file:
        _plot(results, x_axis).savefig(file, format="svg", metadata={"Date": None})


def _plot(results: Results, x_axis: str) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    columns = _columns_of(results)
    rows = sorted((row for row in results["rows"] if "curve" in row), key=lambda row: row["x"])
    curves = list(dict.fromkeys(row["curve"] for row in rows))
    figure = Figure((_PANEL_INCHES * len(columns), _PANEL_INCHES + 0.5), layout="constrained")
    figure.suptitle(_title_of(results))
    for place, (side, name) in enumerate(columns, 1):
        panel = figure.add_subplot(1, len(columns), place, xscale="log", xlabel=x_axis)
        panel.set_title(f"{side.capitalize()} {name}", fontsize="medium")
        panel.set_xticks(sorted({row["x"] for row in rows}))
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.minorticks_off()
        lines = []
        for curve in curves:
            points = [row for row in rows if row["curve"] == curve and name in row[side]]
            values = [row[side][name]["value"] for row in points]
            style = "o--" if side == "published" else "o-"
            lines += panel.plot([row["x"] for row in points], values, style)
        panel.legend(lines, curves)
    return figure


def _title_of(results: Results) -> str:
    return f"{results['title']}{' (quick run)' if results['quick'] else ''}"


def _columns_of(results: Results) -> list[tuple[str, str]]:
    """The side and name of each. A published one is followed by those measured beside it."""
    published, measured = results["published"], results["measured"]
    columns = []
    for name in published:
        columns += [
            ("published", name),
            *(("measured", x) for x in measured if measured[x] == name),
        ]
    return columns + [("measured", x) for x in measured if measured[x] not in published]
