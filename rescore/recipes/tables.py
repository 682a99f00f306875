"""Results as a table for the terminal, and as Markdown."""

import re
from typing import Any

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from rescore.recipes.results import Results

_QUICK = (
    "QUICK RUN: little text, one epoch and no tuning. Its figures only show that the steps work."
)
_SIGNIFICANT = 0.05


def title_of(results: Results) -> str:
    return f"{results['title']}{' (quick run)' if results['quick'] else ''}"


def columns_of(results: Results) -> list[tuple[str, str]]:
    """The side and name of each. A published one is followed by those measured beside it."""
    published, measured = results["published"], results["measured"]
    columns = []
    for name in published:
        columns += [
            ("published", name),
            *(("measured", x) for x in measured if measured[x] == name),
        ]
    return columns + [("measured", x) for x in measured if measured[x] not in published]


def for_terminal(results: Results) -> Group:
    tables = map(_terminal_table, [_cells(results, "\n"), *_examples(results)])
    return Group(Text(title_of(results), "bold"), *tables, *map(Text, _notes(results)))


def as_markdown(results: Results, plot: str | None) -> str:
    tables = map(_markdown_table, [_cells(results, " "), *_examples(results)])
    parts = [f"# {_escaped(title_of(results))}", *tables, *map(_escaped, _notes(results))]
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
    columns = columns_of(results)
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
