"""A table that is a set of curves, with a panel for each column."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rescore.recipes.results import Results
from rescore.recipes.tables import columns_of, title_of
from rescore.writing import write_bytes

_PANEL_INCHES = 3.0


@matplotlib.rc_context({"text.parse_math": False, "svg.hashsalt": "rescore"})
def write_plot(results: Results, x_axis: str, path: Path) -> None:
    columns = columns_of(results)
    rows = sorted((row for row in results["rows"] if "curve" in row), key=lambda row: row["x"])
    curves = list(dict.fromkeys(row["curve"] for row in rows))
    figure = Figure((_PANEL_INCHES * len(columns), _PANEL_INCHES + 0.5), layout="constrained")
    figure.suptitle(title_of(results))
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
    with write_bytes(path) as file:
        figure.savefig(file, format="svg", metadata={"Date": None})
