"""Summaries as plain text."""

import json
import logging
from collections import Counter
from collections.abc import Mapping

from rescore.report.records import DemoSummary, LearnSummary, Summary, TuneSummary
from rescore.utils.errors import name_some

logger = logging.getLogger(__name__)

SYSTEM_NAMES = {
    "first_pass": "first pass",
    "static": "not adapted",
    "rescored": "rescored",
    "oracle": "oracle",
}
UNIT_NAMES = {"word": ("WER", "words"), "char": ("CER", "characters")}
_COUNTS = ("errors", "substitutions", "deletions", "insertions", "words")
_WORST_SHOWN, _MOST_LISTED = 3, 12
_REASONS = {
    "trusted": "with many hypotheses and summed scores, so the LM is trusted",
    "no_scores": "without scores, so the LM counts little",
    "small_scores": "with small or averaged scores, so the scale is small too",
    "formatted_text": "punctuated, as by a strong recogniser, so the LM counts little",
    "few_hypotheses": "with few distinct hypotheses, so the LM counts little",
    "unfamiliar_text": "with text that the LM knows poorly, so it has little or no say",
}


def run_lines(summary: Summary) -> list[str]:
    """A run's counts, and with references its table of errors."""
    counts = {
        "utterances": f"{summary['utterances']:,}",
        "recordings": f"{summary['recordings']:,}",
        "changed": f"{summary['changed']:,}",
        "unknown words": f"{summary['unknown_word_rate']:.2f}%",
    }
    if "corrections" in summary:
        counts["corrections"] = f"{summary['corrections']:,}"
    if summary["passed_through"]:
        counts["passed through"] = f"{len(summary['passed_through']):,}"
    lines = [", ".join(f"{name}: {count}" for name, count in counts.items())]
    if unmatched := summary.get("unmatched_phrases"):
        share = f"{len(unmatched):,} of {summary['listed_phrases']:,}"
        lines.append(f"boost list: {share} phrases never matched: {name_some(unmatched)}")
    if untuned := summary.get("untuned"):
        reasons = "; ".join(f"{count:,} {_REASONS[x]}" for x, count in untuned["reasons"].items())
        lines.append(f"untuned, the median LM scale is {untuned['lm_scale']:.2g}; lists: {reasons}")
    if "wer" in summary and (summary["wer"] is not None or summary["errors"]):
        adaptation = summary.get("adaptation")
        rows = {SYSTEM_NAMES[system]: row for system, row in rates_by_system(summary).items()}
        lines += [*_error_table(rows, summary["unit"]), _paired_line(summary["paired"])]
        if summary.get("b_wer") is not None and summary["u_wer"] is not None:
            rates = (x[key] for key in ("b_wer", "u_wer") for x in (summary["first_pass"], summary))
            line = "on listed words (B-WER): {:.2f} to {:.2f}; on others (U-WER): {:.2f} to {:.2f}"
            lines.append(line.format(*rates))
        lines += _adaptation_lines(adaptation) if adaptation else []
        if summary.get("nce") is not None:
            lines.append(f"word confidences: NCE {summary['nce']:.3f}")
        lines.append(_normalization_line(summary))
    return lines


def tune_lines(summary: TuneSummary) -> list[str]:
    """A run's lines, the tuned weights, and the error rate to expect of them."""
    outcome = ("is_tuned", "untuned_wer", "cross_validated_wer")
    tuned = (x for x in summary if x in TuneSummary.__annotations__ and x not in outcome)
    lines = [*run_lines(summary), ", ".join(f"{name} = {summary[name]}" for name in tuned)]
    if summary.cross_validated_wer is not None:
        lines.append(
            f"{UNIT_NAMES[summary.unit][0]} to expect, by cross-validation: "
            f"{summary.cross_validated_wer:.2f}; before tuning: {summary.untuned_wer:.2f}"
        )
    return lines


def learn_lines(summary: LearnSummary) -> list[str]:
    """What was learned. Where weights were fitted, tuning's lines and each part's gain lead."""
    lines = tune_lines(summary) if summary.parts or summary.is_tuned else []
    if summary.parts and summary.tuned_wer is not None:
        lines[-1] += f"; by tuning alone: {summary.tuned_wer:.2f}"
        lines.append("errors that each part saves on held-out folds, beside the others:")
    width = max(map(len, summary.parts), default=0)
    lines += (
        f"  {name:{width}}  {part['gain']:6,}  {'kept' if part['is_kept'] else 'left out'}"
        for name, part in summary.parts.items()
    )
    return lines + _taught_lines(summary)


def _taught_lines(summary: LearnSummary) -> list[str]:
    def some(count: int, noun: str) -> str:
        return f"{count:,} {noun}{'s' * (count != 1)}"

    def listed(items: list[str]) -> str:
        more = len(items) - _MOST_LISTED
        return "; ".join(map(shown, items[:_MOST_LISTED])) + f"; and {more:,} more" * (more > 0)

    taught = summary.learned
    lines = [
        f"found {some(taught.corrections, 'correction')} in {some(summary.recordings, 'recording')}"
    ]
    if taught.replaced:
        lines[0] += f"; this replaces what {some(taught.replaced, 'recording')} taught before"
    if taught.new_rewrites:
        lines.append(f"from now on it writes: {listed(taught.new_rewrites)}")
    if taught.new_phrases:
        lines.append(f"it listens for: {listed(taught.new_phrases)}")
    if taught.left:
        lines.append(f"no rule, since the words may be right elsewhere: {listed(taught.left)}")
    counts = {"rule": taught.rules, "phrase": taught.phrases, "word": taught.words}
    rules, phrases, words = (some(count, noun) for noun, count in counts.items())
    recordings = some(taught.recordings, "recording")
    return [*lines, f"in all, from {recordings}: {rules}, {phrases}, and {words} of text"]


def combine_lines(summary: Summary) -> list[str]:
    """Each recogniser's weight, and with references its errors and the combination's."""
    inputs = {f"{at}: {shown(x['name'])}": x for at, x in enumerate(summary["inputs"], 1)}
    lines = [f"utterances: {summary['utterances']:,}"]
    if summary["passed_through"]:
        lines[0] += f", passed through: {len(summary['passed_through']):,}"
    lines += (f"{name}, weight {each['weight']:.2f}" for name, each in inputs.items())
    if "wer" not in summary:
        return lines
    rows = {f"{at}, rescored": x for at, x in enumerate(inputs.values(), 1)}
    rows |= {"combined": summary, "oracle": summary["oracle"]}
    return [*lines, *_error_table(rows, summary["unit"]), _normalization_line(summary)]


def demo_lines(summary: DemoSummary) -> list[str]:
    """Some changes for better and worse, about in their true proportion, and both runs."""

    def changes(sign: int) -> list[str]:
        return [
            f"  first pass  {x.first_pass}\n  rescored    {x.rescored}\n"
            f"  reference   {x.reference}\n"
            for x in summary.changes
            if x.gain * sign > 0
        ]

    return [
        *("The first changes for the better:", *changes(1)[:3]),
        *("And for the worse:", *changes(-1)[:1]),
        *("20-best lists:", *run_lines(summary), ""),
        *("Whole lattices, for some of the same utterances:", *run_lines(summary.lattices)),
    ]


def wer_lines(summary: Summary, name: str, against: str | None) -> list[str]:
    """The table of errors of the system `name`, and the paired test with any other."""
    rows = {name: summary} | ({against: summary["against"]} if against else {})
    paired = [_paired_line(summary["paired"])] if against else []
    return [*_error_table(rows, summary["unit"]), *paired, _normalization_line(summary)]


def perplexity_lines(summary: Summary) -> list[str]:
    """The perplexities, the counts of tokens, and any fitted weights."""
    tokens, unknown = summary["tokens"], summary["oov"]
    if not tokens:
        return ["tokens: 0, so there is no perplexity"]
    return [
        f"perplexity: {summary['perplexity']:.2f}, "
        f"without unknown words: {summary['perplexity_without_oov']:.2f}",
        f"tokens: {tokens:,}, unknown: {unknown:,} ({100 * unknown / max(tokens, 1):.2f}%)",
        _normalization_line(summary),
        *([f"weights = {summary['weights']}"] if "weights" in summary else []),
    ]


def fact_lines(facts: Summary) -> list[str]:
    """What `info` found, without facts that are None. A config's models come below it."""
    known = {shown(name): value for name, value in facts.items() if value not in (None, "")}
    models = known.pop("models") if facts.get("kind") == "config" else []
    width = max(map(len, known))
    lines = [f"{name:{width}}  {shown(value)}" for name, value in known.items()]
    for model in models:
        lines += ["", *(f"  {line}" for line in fact_lines(model))]
    return lines


def warn_if_worse(summary: Summary, advice: str) -> None:
    """Logs a warning that ends in `advice`, if rescoring added errors."""
    if "wer" in summary and summary["errors"] > summary["first_pass"]["errors"]:
        before, after = summary["first_pass"]["errors"], summary["errors"]
        logger.warning(
            "rescoring made things worse, from %d errors to %d; %s", before, after, advice
        )


def rates_by_system(summary: Summary) -> dict[str, Summary]:
    """A run's error counts, from first pass to oracle. Empty without references."""
    if "wer" not in summary:
        return {}
    static = {"static": summary["adaptation"]["static"]} if "adaptation" in summary else {}
    before, oracle = summary["first_pass"], summary["oracle"]
    return {"first_pass": before, **static, "rescored": summary, "oracle": oracle}


def chance(p_value: float) -> str:
    """A p-value as text, such as "p < 0.001"."""
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def shown(value: object) -> str:
    """Any value of a summary, on one line, with nothing that a terminal would obey."""
    if isinstance(value, Mapping):
        return ", ".join(f"{shown(name)} {shown(each)}" for name, each in value.items())
    if isinstance(value, list | tuple):
        is_plain = all(isinstance(each, str | float) for each in value)
        return (", " if is_plain else "; ").join(map(shown, value))
    if isinstance(value, bool | None):
        return json.dumps(value)
    text = f"{value:,}" if isinstance(value, int) else str(value)
    return text if text.isprintable() else repr(text)


def _error_table(rows: Mapping[str, Summary], unit: str = "word") -> list[str]:
    rate_name, units = UNIT_NAMES[unit]
    table = [["", rate_name, "95% interval", "errors", "sub", "del", "ins", units]]
    for name, row in rows.items():
        rate = "-" if row["wer"] is None else f"{row['wer']:.2f}"
        interval = "{:.2f} to {:.2f}".format(*row["interval"]) if row["interval"] else "-"
        table.append([name, rate, interval, *(f"{row[count]:,}" for count in _COUNTS)])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for name, *cells in table
    ]


def _paired_line(paired: Summary) -> str:
    test = ", untested: that takes two utterances"
    if paired["interval"]:
        low, high = paired["interval"]
        test = f" ({low:+.2f} to {high:+.2f}), {chance(paired['p_value'])}"
    return (
        f"difference: {paired['difference']:+.2f}{test}; "
        f"utterances: {paired['better']:,} better, {paired['worse']:,} worse"
    )


def _adaptation_lines(adaptation: Summary) -> list[str]:
    recordings = adaptation["by_recording"]
    losses = Counter({name: x["adapted"] - x["static"] for name, x in recordings.items()})
    worst = ", ".join(f"{name} +{loss}" for name, loss in (+losses).most_common(_WORST_SHOWN))
    return [
        f"adaptation's {_paired_line(adaptation['paired'])}",
        f"adaptation helped {adaptation['helped']:,} of {len(recordings):,} recordings and hurt "
        f"{adaptation['hurt']:,}" + (f"; most errors added: {worst}" if worst else ""),
    ]


def _normalization_line(summary: Summary) -> str:
    return f"normalisation: {summary['normalization']}"
