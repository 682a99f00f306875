"""`rescore wer`."""

from pathlib import Path

import click

from rescore.cli.error_flags import ErrorFlags
from rescore.cli.options import PATH, UNIT, json_option, show
from rescore.cli.report_flag import check_report, report_option


@click.command()
@click.argument("ref", type=PATH)
@click.argument("hyp", type=PATH)
@click.option("--against", type=PATH, metavar="OTHER", help="A second system, for a paired test.")
@click.option("--unit", type=UNIT, default="word", help="char gives the character error rate.")
@ErrorFlags.passed_as("counting")
@report_option
@json_option
def wer(
    ref: Path,
    hyp: Path,
    against: Path | None,
    unit: str,
    counting: ErrorFlags,
    report: Path | None,
    as_json: bool,
) -> None:
    """Word error rate, with a confidence interval.

    Each file is Kaldi's `text` (an id, then words) or NIST's `trn` (words, then an id in
    parentheses).
    """
    from rescore.formats.transcripts import read_transcripts
    from rescore.report.summary import error_summary, evaluation_summary, paired_summary
    from rescore.report.terminal import error_table, normalization_line, paired_line

    check_report(report)
    systems = {str(path): read_transcripts(path) for path in (hyp, against) if path}
    evaluation = counting.evaluation(ref, systems, unit)
    errors = {
        name: evaluation.errors({key: said.tokens() for key, said in transcripts.items()})
        for name, transcripts in systems.items()
    }
    rows = {name: error_summary(each) for name, each in errors.items()}
    summary = {
        **rows[str(hyp)],
        "utterances": len(evaluation.scored),
        **evaluation_summary(evaluation),
    }
    lines = error_table(rows, unit)
    if against:
        summary["against"] = rows[str(against)]
        summary["paired"] = paired_summary(errors[str(hyp)], errors[str(against)])
        lines.append(paired_line(summary["paired"]))
    if report:
        from rescore.report.page.pages import wer_page

        about = {"hypotheses": hyp, "against": against, "references": ref}
        compared = {x: systems[str(about[x])] for x in ("against", "hypotheses") if about[x]}
        wer_page(about, summary, compared, evaluation).write(report)
    show(summary, [*lines, normalization_line(summary)], as_json)
