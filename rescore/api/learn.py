"""`rescore.learn`."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from rescore.api.command import command
from rescore.api.counting import check_report, evaluation_of
from rescore.api.domain import with_held_out_domain
from rescore.api.files import beside
from rescore.api.inputs import Input
from rescore.api.models import config_of
from rescore.api.options.speech import LearnOptions
from rescore.api.parallel import fitted, leading
from rescore.api.run import collected
from rescore.api.tuned import references_of, save_tuned, tuning_spec, wer_with
from rescore.batch.blocks import cut_into_blocks, most_tasks
from rescore.config import Config
from rescore.errors import UsageError
from rescore.learning.edits import EDITABLE, Edits, hides_edits
from rescore.learning.learner import learn_parts
from rescore.learning.parts import CORRECTIONS, PARTS, REFERENCES
from rescore.report.records import LearnSummary
from rescore.scratch import scratch_folder
from rescore.writing import check_writable, is_stream

logger = logging.getLogger(__name__)


@command(LearnOptions)
def learn(options: LearnOptions) -> LearnSummary:
    """Learns a recogniser's mistakes from references, and writes a config with what helps.

    The config's files are saved beside it, and keep any edits that were made to them. The
    summary's errors are on held-out folds.
    """
    source = Input(options.inputs, options)
    if is_stream(options.output):
        raise UsageError("What is learned is saved beside the config, so -o must name a file.")
    with leading(options, options.device) as layout, ExitStack() as stack:
        check_writable(options.output)
        check_report(options.report)
        edits, edited = _edits(earlier := config_of(options), options)
        given = _unlearned(earlier)
        collection = collected(source, given, layout)
        evaluation = evaluation_of(options, options.ref, collection, given.unit)
        references = references_of(collection, evaluation)
        domain = stack.enter_context(with_held_out_domain(given, options, references))
        config = domain.config
        spec, blocks = tuning_spec(config, source, evaluation, options), cut_into_blocks(collection)
        layout = fitted(options, layout, most_tasks(blocks))
        folder = stack.enter_context(scratch_folder())
        learned = learn_parts(spec, collection, blocks, layout, set(options.parts), folder)
        best = learned.best
        # Text that is nothing but the references is what the part `references` is made of.
        config = domain.with_whole_text(best.config) if domain.held_out else best.config
        best = replace(best, config=_with_edits(config, edits, folder))
        saved = save_tuned("learn", best, given, spec, collection, options, replaceable=edited)
        summary = LearnSummary(saved)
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


def _edits(earlier: Config, options: LearnOptions) -> tuple[list[Edits], set[Path]]:
    """The edits to the `earlier` config's files and to those beside the output, and the latter.

    Without fingerprints, a table beside the output is kept whole. Learned n-grams would not suit
    the new weights, so such a file is left as it is.
    """
    found, taken_in = [Edits(part) for part in EDITABLE], set[Path]()
    for edits in found:
        part, saved = edits.part, beside(options.output, PARTS[edits.part])
        is_saved = part in options.parts and saved.is_file()
        if is_saved and (part == CORRECTIONS or not hides_edits(part, saved)):
            edits.add(saved)
            taken_in.add(saved)
        if (path := getattr(earlier, part)) and not hides_edits(part, path):
            edits.add(path)
    return found, taken_in


def _with_edits(config: Config, parts: list[Edits], folder: Path) -> Config:
    for edits in parts:
        if (learned := getattr(config, edits.part)) or edits.entries:
            edits.write(learned, path := folder / PARTS[edits.part])
            config = config.overridden({edits.part: path})
        if edits.entries:
            logger.info("the %s file keeps %d entries of yours", edits.part, len(edits.entries))
    return config
