"""`rescore.learn`."""

from contextlib import ExitStack
from dataclasses import replace

from rescore.api.command import command
from rescore.api.counting import check_report, evaluation_of
from rescore.api.domain import with_domain
from rescore.api.inputs import Input
from rescore.api.models import config_of
from rescore.api.options.speech import LearnOptions
from rescore.api.parallel import fitted, leading
from rescore.api.run import collected
from rescore.api.tuned import save_tuned, tuning_spec, wer_with
from rescore.batch.blocks import cut_into_blocks, most_tasks
from rescore.config import Config
from rescore.errors import UsageError
from rescore.learning.learner import learn_parts
from rescore.learning.parts import PARTS, REFERENCES
from rescore.report.records import LearnSummary
from rescore.scratch import scratch_folder
from rescore.writing import check_writable, is_stream


@command(LearnOptions)
def learn(options: LearnOptions) -> LearnSummary:
    """Learns a recogniser's mistakes from references, and writes a config with what helps.

    The config's files are saved beside it. The summary's errors are on held-out folds.
    """
    source = Input(options.inputs, options)
    if is_stream(options.output):
        raise UsageError("What is learned is saved beside the config, so -o must name a file.")
    with leading(options, options.device) as layout, ExitStack() as stack:
        check_writable(options.output)
        check_report(options.report)
        given = _unlearned(config_of(options))
        collection = collected(source, given, layout)
        evaluation = evaluation_of(options, options.ref, collection, given.unit)
        said = (evaluation.references.get(key) for key in collection.ids)
        held_out = (reference.tokens() for reference in said if reference)
        config = stack.enter_context(with_domain(given, options, held_out))
        spec, blocks = tuning_spec(config, source, evaluation, options), cut_into_blocks(collection)
        layout = fitted(options, layout, most_tasks(blocks))
        folder = stack.enter_context(scratch_folder())
        learned = learn_parts(spec, collection, blocks, layout, set(options.parts), folder)
        best = learned.best
        summary = LearnSummary(save_tuned("learn", best, given, spec, collection, options))
    summary["tuned_wer"] = wer_with(learned.tuned.expected_errors, best.errors, summary)
    summary["parts"] = {
        part: {"gain": learned.gains[part].errors, "is_kept": learned.gains[part].is_kept}
        for part in PARTS
        if part in learned.gains
    }
    return summary


def _unlearned(config: Config) -> Config:
    """What was learned before may have seen these references, and could not be held out."""
    models = tuple(x for x in config.models if not str(x).endswith(f".{PARTS[REFERENCES]}"))
    config = config.with_models(models) if models else config
    return replace(config, corrections=None, discriminative=None)
