"""`rescore run`."""

from pathlib import Path

import click

from rescore.cli.error_flags import ErrorFlags
from rescore.cli.input_flags import InputFlags, inputs_argument
from rescore.cli.model_flags import ModelFlags
from rescore.cli.options import FORMATS_EPILOG, PATH, json_option, show, threads_option
from rescore.cli.output_flags import OutputFlags


@click.command(epilog=FORMATS_EPILOG)
@inputs_argument
@ModelFlags.passed_as("models")
@OutputFlags.passed_as("target")
@InputFlags.passed_as("source")
@click.option("--ref", type=PATH, help="References, to report WER before and after.")
@ErrorFlags.passed_as("counting")
@threads_option
@json_option
def run(
    inputs: tuple[str, ...],
    models: ModelFlags,
    target: OutputFlags,
    source: InputFlags,
    ref: Path | None,
    counting: ErrorFlags,
    as_json: bool,
) -> None:
    """Rescore n-best lists or lattices.

    An INPUT is a file, a folder, a Kaldi specifier, or - for standard input.
    """
    from rescore.report.summary import run_summary
    from rescore.report.terminal import run_lines, warn_if_worse
    from rescore.search.run import Run

    output = target.open(source)
    collection = source.collect(source.read(inputs))
    output.check(collection)
    evaluation = counting.evaluation(ref, {"the input": collection.ids}) if ref else None
    search = models.search(source)
    search.wants_all_paths = not output.is_one_path
    rescoring = Run(search, evaluation, keep_going=source.keep_going)
    results = rescoring.results(collection, output.reduce)
    if not (as_json and output.is_standard):
        output.write(results)
    summary = run_summary(rescoring, collection)
    show(summary, run_lines(summary), as_json, err=output.may_reach_standard and not as_json)
    warn_if_worse(summary, "find weights that suit this recogniser with `rescore tune`")
