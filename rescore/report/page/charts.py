"""Where the marks of the page's charts go. The templates draw them."""

import bisect
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rescore.report.records import Summary

if TYPE_CHECKING:
    from rescore.tuning.candidates import Surface

_MOST_TICKS = 6
# The share of the cells that have each shade or a darker one, so that any surface has a shape.
_SHADES = (0.03, 0.08, 0.16, 0.28, 0.45, 0.7)


def ticks(rows: Iterable[Summary]) -> list[float]:
    """The marks of the WER axis: round numbers, from zero to past every interval."""
    highest = max([1.0, *(max([x["wer"] or 0, *(x["interval"] or ())]) for x in rows)])
    power = 10 ** math.floor(math.log10(highest / _MOST_TICKS))
    step = next(x * power for x in (1, 2, 5, 10) if x * power * _MOST_TICKS >= highest)
    return [round(step * count, 9) for count in range(math.ceil(highest / step) + 1)]


@dataclass(frozen=True)
class Cell:
    """One square of the heat map of errors by LM scale and word penalty."""

    column: int
    row: int  # from the top
    lm_scale: float
    word_penalty: float
    errors: int
    wer: float
    shade: str
    is_tuned: bool


def cells(surface: "Surface", summary: Summary) -> list[Cell]:
    """The heat map's squares. Those worse than the first pass have a shade of their own."""
    ranked, first_pass = sorted(itertools.chain(*surface.errors)), summary["first_pass"]["errors"]
    limits = [ranked[int(share * len(ranked))] for share in _SHADES]

    def shade(errors: int) -> str:
        return "worse" if errors > first_pass else f"shade{bisect.bisect_left(limits, errors)}"

    tuned, words = (summary["lm_scale"], summary["word_penalty"]), max(summary["words"], 1)
    if not summary["is_tuned"]:  # each list may then have its own scale
        tuned = None, None
    rows = zip(surface.word_penalties[::-1], surface.errors[::-1], strict=True)
    return [
        Cell(x, y, scale, penalty, n, 100 * n / words, shade(n), (scale, penalty) == tuned)
        for y, (penalty, row) in enumerate(rows)
        for x, (scale, n) in enumerate(zip(surface.lm_scales, row, strict=True))
    ]
