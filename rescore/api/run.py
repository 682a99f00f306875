"""`rescore.run`, and the sequence that every whole run follows."""

import logging
from contextlib import ExitStack
from dataclasses import replace

from rescore.api.command import command
from rescore.api.live import answer_live, is_live
from rescore.api.options.speech import RunOptions
from rescore.api.setup import (
    FEWEST_PREFETCHED_BYTES,
    Input,
    check_output,
    check_report,
    config_of,
    deliver,
    evaluation_of,
    fitted,
    leading,
    name_of,
    open_output,
    prefetched,
    with_domain,
)
from rescore.batch.blocks import cut_into_blocks, is_small_job, most_tasks, part_of
from rescore.batch.progress import predates_caution
from rescore.batch.run import rescoring
from rescore.batch.spec import RunReport, RunSpec
from rescore.config import Config
from rescore.formats.collection import Collection
from rescore.formats.output import Output
from rescore.lattice.phrases import never_offered
from rescore.parallel.executor import Layout
from rescore.report.records import RunSummary, Summary
from rescore.report.summary import run_summary
from rescore.report.terminal import warn_if_worse
from rescore.text.names import key_of
from rescore.text.phrases import read_phrases
from rescore.utils import bundled
from rescore.utils.errors import UsageError

logger = logging.getLogger(__name__)


def boost_summary(config: Config, collection: Collection, report: RunReport) -> Summary:
    """A phrase has matched if a transcript holds it, or any hypothesis of the input does."""
    if not (config.boost and config.boost.is_file()):  # a pipe cannot be read again
        return {}
    phrases = list(read_phrases(config.boost, warns=False))
    written = {key_of(text.split()) for each in report.utterances for text in each.phrases}
    offered = (collection[each.index].lattice for each in report.utterances)
    unwritten = [text for text in phrases if key_of(text.split()) not in written]
    unmatched = never_offered(unwritten, offered, config.unit) if unwritten else []
    has_changes = any(each.corrections for each in report.utterances)
    if len(unmatched) == len(phrases) and not has_changes:
        logger.warning(
            "no phrase of %s is in any hypothesis, so the boost did nothing", config.boost
        )
    return {"listed_phrases": len(phrases), "unmatched_phrases": unmatched}


@command(RunOptions)
def run(options: RunOptions) -> RunSummary:
    """Rescores n-best lists or lattices. With `ref`, it counts the errors before and after.

    `inputs` are paths, or the utterances themselves. Without `output`, nothing is written, and
    the result has the `transcripts`.
    """
    source = Input(options.inputs, options)
    if is_live(options):
        answer_live(options, source)
        return RunSummary()
    summary = run_batch(options, source, open_output(options, source.symbols))
    warn_if_worse(summary, "find weights that suit this recogniser with `rescore tune`")
    return summary


def run_batch(options: RunOptions, source: Input, output: Output) -> RunSummary:
    part, parts = options.shard
    stored_at = None if options.output is None else output.stored_at
    with leading(options, options.device) as layout, ExitStack() as stack:
        check_report(options.report)
        if options.resume and not stored_at:
            raise UsageError("--resume needs a file or folder as output; name one with -o.")
        if options.write_words and parts > 1:
            raise UsageError("With --write-words, each --shard would number words its own way.")
        if options.resume and stored_at and predates_caution(stored_at):
            config = _with_first_defaults(options)
        else:
            config = config_of(options)
        config = stack.enter_context(with_domain(config, options))
        collection = collected(source, config, layout)
        check_output(collection, output, options)
        all_blocks = cut_into_blocks(collection)
        blocks, evaluation = part_of(all_blocks, part, parts), None
        if options.ref is not None:
            ids = (collection.ids[index] for block in blocks for index in block.members)
            whole = evaluation_of(options, options.ref, collection, config.unit)
            evaluation = whole.of_part(ids, takes_missing=part == 1)
        spec = RunSpec(
            config,
            source.symbols,
            options.keep_going,
            evaluation,
            output.reduce,
            bool(options.report),
            is_small_job=is_small_job(all_blocks),
        )
        layout = fitted(options, layout, most_tasks(blocks))
        with rescoring(spec, collection, blocks, layout, stored_at, options.resume) as results:
            summary = run_summary(
                results.report, evaluation, with_nce=output.reduce.has_confidences
            )
            summary |= boost_summary(config, collection, results.report)
            summary.transcripts = deliver(results, output, options)
            if options.report:
                from rescore.report.page.page import run_page

                about = {
                    "input": options.inputs,
                    "references": options.ref and name_of(options.ref, "ref"),
                    "shard": f"{part} of {parts}" if parts > 1 else None,
                }
                run_page("run", about, summary, results.report, spec).write(options.report)
    return summary


def _with_first_defaults(options: RunOptions) -> Config:
    """A run ends with the defaults that it began with."""
    if options.config is None and not options.lm:
        options = replace(options, config=bundled.PAIR)
    return replace(config_of(options), cautious=False)


def collected(source: Input, config: Config, layout: Layout) -> Collection:
    if source.is_stored and source.has_more_bytes_than(FEWEST_PREFETCHED_BYTES):
        return prefetched(source.collect, config, layout)
    return source.collect()
