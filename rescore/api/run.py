"""`rescore.run`."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from rescore.api.command import command
from rescore.api.files import Input, check_output, check_report, deliver, open_output
from rescore.api.options.common import ModelOptions, transcripts_name
from rescore.api.options.speech import RunOptions
from rescore.api.setup import config_of, fitted, leading, set_up, with_domain
from rescore.batch.blocks import is_small_job, most_tasks
from rescore.batch.run import rescoring
from rescore.config import Config
from rescore.formats.output import Output
from rescore.report.records import RunSummary
from rescore.report.summary import boost_summary, run_summary
from rescore.report.terminal import warn_if_worse
from rescore.utils import bundled
from rescore.utils.errors import UsageError
from rescore.utils.options import options_of

# Any other option needs the whole input, as references do, or several processes.
_LIVE_OPTIONS = {
    *options_of(ModelOptions),
    *("inputs", "from_", "words", "recordings", "first_pass_scale", "keep_going"),
    *("output", "to", "nbest", "threads", "jobs", "text"),
}


@command(RunOptions)
def run(options: RunOptions) -> RunSummary:
    """Rescores n-best lists or lattices. With `ref`, it counts the errors before and after.

    `inputs` are paths, or the utterances themselves. Without `output`, nothing is written, and
    the result has the `transcripts`.
    """
    source = Input(options.inputs, options)
    if _is_live(options):
        from rescore.api.live import answer_live

        answer_live(options, source)
        return RunSummary()
    summary = run_batch(options, source, open_output(options, source.symbols))
    warn_if_worse(summary, "find weights that suit this recogniser with `rescore tune`")
    return summary


def _is_live(options: RunOptions) -> bool:
    """Whether it is `rescore run - --from jsonl --to jsonl`."""
    return (
        (options.inputs, options.output) == (("-",), "-")
        and options.from_ == options.to == "jsonl"
        and options.given <= _LIVE_OPTIONS
        and options.jobs in (None, 1)
        and not options.second_sweep
        and "-" not in map(str, (options.adapt_text, options.boost, *options.text))
    )


def run_batch(options: RunOptions, source: Input, output: Output) -> RunSummary:
    """Reads the whole input, rescores it, and writes the output and any report."""
    part, parts = options.shard
    stored_at = None if options.output is None else output.stored_at
    with leading(options, options.device) as layout, ExitStack() as stack:
        check_report(options.report)
        if options.resume and not stored_at:
            raise UsageError("--resume needs a file or folder as output; name one with -o.")
        if options.write_words and parts > 1:
            raise UsageError("With --write-words, each --shard would number words its own way.")
        resumed = stored_at if options.resume else None
        config = _resumed_config(options, resumed) if resumed else config_of(options)
        config = stack.enter_context(with_domain(config, options, layout.cores))
        whole = set_up(source, config, layout, options, options.ref)
        check_output(whole.collection, output, options)
        workload = whole.part(part, parts).with_spec(
            reduction=output.reduce,
            explains=bool(options.report),
            is_small_job=is_small_job(whole.blocks),
        )
        workload = replace(workload, layout=fitted(options, layout, most_tasks(workload.blocks)))
        results, report = stack.enter_context(rescoring(workload, stored_at, resume=options.resume))
        spec = workload.spec
        summary = run_summary(report, spec.evaluation, with_nce=output.reduce.has_confidences)
        summary |= boost_summary(config, whole.collection, report)
        summary.transcripts = deliver(results, output, options)
        if options.report:
            from rescore.report.page.page import run_page

            about = {
                "input": options.inputs,
                "references": options.ref and transcripts_name(options.ref, "ref"),
                "shard": f"{part} of {parts}" if parts > 1 else None,
            }
            run_page("run", about, summary, report, workload).write(options.report)
    return summary


def _resumed_config(options: RunOptions, output: Path) -> Config:
    """A run ends with the defaults that it began with, even if an earlier release began it."""
    from rescore.batch.progress import began_with_first_defaults

    if not began_with_first_defaults(output):
        return config_of(options)
    if options.config is None and not options.lm:
        options = replace(options, config=bundled.PAIR)
    return replace(config_of(options), cautious=False)
