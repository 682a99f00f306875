"""Summaries as plain text."""

import logging
from collections.abc import Mapping

from rescore.report.summary import Summary

logger = logging.getLogger(__name__)

_COUNTS = ("errors", "substitutions", "deletions", "insertions", "words")


def error_table(rows: Mapping[str, Summary]) -> list[str]:
    table = [["", "WER", "95% interval", "errors", "sub", "del", "ins", "words"]]
    for name, row in rows.items():
        rate = "-" if row["wer"] is None else f"{row['wer']:.2f}"
        interval = "{:.2f} to {:.2f}".format(*row["interval"]) if row["words"] else "-"
        table.append([name, rate, interval, *(f"{row[count]:,}" for count in _COUNTS)])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for name, *cells in table
    ]


def paired_line(paired: Summary) -> str:
    low, high = paired["interval"]
    chance = "p < 0.001" if paired["p_value"] < 0.001 else f"p = {paired['p_value']:.3f}"
    return (
        f"difference: {paired['difference']:+.2f} ({low:+.2f} to {high:+.2f}), {chance}; "
        f"utterances: {paired['better']:,} better, {paired['worse']:,} worse"
    )


def normalization_line(summary: Summary) -> str:
    return f"normalisation: {summary['normalization']}"


def run_lines(summary: Summary) -> list[str]:
    counts = {
        "utterances": f"{summary['utterances']:,}",
        "recordings": f"{summary['recordings']:,}",
        "changed": f"{summary['changed']:,}",
        "unknown words": f"{summary['unknown_word_rate']:.2f}%",
    }
    if summary["passed_through"]:
        counts["passed through"] = f"{len(summary['passed_through']):,}"
    lines = [", ".join(f"{name}: {count}" for name, count in counts.items())]
    if "wer" in summary:
        rows = {
            "first pass": summary["first_pass"],
            "rescored": summary,
            "oracle": summary["oracle"],
        }
        lines += [*error_table(rows), paired_line(summary["paired"]), normalization_line(summary)]
    return lines


def warn_if_worse(summary: Summary, advice: str) -> None:
    if "wer" in summary and summary["errors"] > summary["first_pass"]["errors"]:
        before, after = summary["first_pass"]["errors"], summary["errors"]
        logger.warning(
            "rescoring made things worse, from %d errors to %d; %s", before, after, advice
        )
