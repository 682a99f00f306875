"""`rescore run`."""

from dataclasses import replace
from pathlib import Path

import click

from rescore.cli.error_flags import ErrorFlags
from rescore.cli.input_flags import InputFlags, inputs_argument
from rescore.cli.live import answer_live, is_live
from rescore.cli.model_flags import ModelFlags
from rescore.cli.options import FORMATS_EPILOG, PATH, json_option, show
from rescore.cli.output_flags import OutputFlags
from rescore.cli.parallel_flags import ParallelFlags, shard_option
from rescore.cli.report_flag import check_report, report_option


@click.command(epilog=FORMATS_EPILOG)
@inputs_argument
@ModelFlags.passed_as("models")
@OutputFlags.passed_as("target")
@InputFlags.passed_as("source")
@click.option("--ref", type=PATH, help="References, to report WER before and after.")
@ErrorFlags.passed_as("counting")
@ParallelFlags.passed_as("processes")
@shard_option
@click.option("--resume", is_flag=True, help="Go on from OUT.progress, if a run left one.")
@report_option
@json_option
def run(
    inputs: tuple[str, ...],
    models: ModelFlags,
    target: OutputFlags,
    source: InputFlags,
    ref: Path | None,
    counting: ErrorFlags,
    processes: ParallelFlags,
    shard: tuple[int, int],
    resume: bool,
    report: Path | None,
    as_json: bool,
) -> None:
    """Rescore n-best lists or lattices.

    An INPUT is a file, a folder, a Kaldi specifier, or - for standard input.
    """
    if is_live(inputs, source, target):
        answer_live(models, target, source)
        return
    from rescore.batch.blocks import cut_into_blocks, most_tasks, part_of
    from rescore.batch.run import rescoring
    from rescore.cli.head_start import collect
    from rescore.report.summary import run_summary
    from rescore.report.terminal import run_lines, warn_if_worse

    with processes.leading(models.device, has_pipes=models.has_pipes) as layout:
        output = target.open(source)
        check_report(report, output.path, target.write_words)
        if resume and not output.stored_at:
            raise click.UsageError("--resume needs a file or folder as output; name one with -o.")
        if target.write_words and shard[1] > 1:
            raise click.UsageError(
                "With --write-words, each --shard would number words its own way."
            )
        plan = replace(models.plan(source), reduction=output.reduce, explains=bool(report))
        collection = collect(inputs, source, plan, layout)
        output.check(collection)
        blocks, evaluation = part_of(cut_into_blocks(collection), *shard), None
        if ref:
            ids = (collection.ids[index] for block in blocks for index in block.members)
            whole = counting.evaluation(ref, {"the input": collection.ids}, plan.settings.unit)
            evaluation = whole.of_part(ids, takes_missing=shard[0] == 1)
        plan = replace(plan, evaluation=evaluation)
        layout = processes.fitted(layout, most_tasks(blocks))
        with rescoring(plan, collection, blocks, layout, output.stored_at, resume) as results:
            if not (as_json and output.is_standard):
                output.write(results)
            summary = run_summary(results.tally, evaluation)
            if report:
                from rescore.report.page.pages import run_page

                about: dict[str, object] = {"input": inputs, "references": ref}
                about["shard"] = f"{shard[0]} of {shard[1]}" if shard[1] > 1 else None
                run_page("run", about, summary, results.tally, plan).write(report)
    show(summary, run_lines(summary), as_json, err=output.may_reach_standard and not as_json)
    warn_if_worse(summary, "find weights that suit this recogniser with `rescore tune`")
