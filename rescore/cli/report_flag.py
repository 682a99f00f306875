"""The flag that asks for a page."""

from pathlib import Path

import click

from rescore.cli.options import PATH

report_option = click.option(
    "--report", type=PATH, metavar="FILE.html", help="Also write the results as a web page."
)


def check_report(report: Path | None, *outputs: Path | None) -> None:
    from rescore.reading import content_suffix
    from rescore.writing import check_writable

    if not report:
        return
    # Otherwise `--report A B`, typed as if it were a switch, would overwrite the input A.
    if content_suffix(report) not in (".html", ".htm"):
        raise click.UsageError(f"--report needs a name that ends in .html, not {report}.")
    if any(report.resolve() == output.resolve() for output in outputs if output):
        raise click.UsageError(f"--report needs a file of its own, but {report} is the output.")
    check_writable(report)
