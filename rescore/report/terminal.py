"""Summaries as plain text."""

import logging
from collections import Counter
from collections.abc import Mapping

from rescore.report.summary import Summary

logger = logging.getLogger(__name__)

_COUNTS = ("errors", "substitutions", "deletions", "insertions", "words")
_WORST_SHOWN = 3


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


def perplexity_lines(summary: Summary) -> list[str]:
    tokens, unknown = summary["tokens"], summary["oov"]
    return [
        f"perplexity: {summary['perplexity']:.2f}, "
        f"without unknown words: {summary['perplexity_without_oov']:.2f}",
        f"tokens: {tokens:,}, unknown: {unknown:,} ({100 * unknown / max(tokens, 1):.2f}%)",
        normalization_line(summary),
    ]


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
        adaptation = summary.get("adaptation")
        rows = {
            "first pass": summary["first_pass"],
            **({"not adapted": adaptation["static"]} if adaptation else {}),
            "rescored": summary,
            "oracle": summary["oracle"],
        }
        lines += [*error_table(rows), paired_line(summary["paired"])]
        lines += _adaptation_lines(adaptation) if adaptation else []
        lines.append(normalization_line(summary))
    return lines


def _adaptation_lines(adaptation: Summary) -> list[str]:
    recordings = adaptation["by_recording"]
    losses = Counter({name: x["adapted"] - x["static"] for name, x in recordings.items()})
    worst = ", ".join(f"{name} +{loss}" for name, loss in (+losses).most_common(_WORST_SHOWN))
    return [
        f"adaptation's {paired_line(adaptation['paired'])}",
        f"adaptation helped {adaptation['helped']:,} of {len(recordings):,} recordings and hurt "
        f"{adaptation['hurt']:,}" + (f"; most errors added: {worst}" if worst else ""),
    ]


def warn_if_worse(summary: Summary, advice: str) -> None:
    if "wer" in summary and summary["errors"] > summary["first_pass"]["errors"]:
        before, after = summary["first_pass"]["errors"], summary["errors"]
        logger.warning(
            "rescoring made things worse, from %d errors to %d; %s", before, after, advice
        )
