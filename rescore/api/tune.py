"""`rescore.tune`."""

from contextlib import ExitStack
from dataclasses import replace

from rescore.api.command import command
from rescore.api.counting import check_report, evaluation_of
from rescore.api.domain import with_held_out_domain
from rescore.api.inputs import Input
from rescore.api.models import config_of
from rescore.api.options.speech import TuneOptions
from rescore.api.parallel import fitted, leading
from rescore.api.run import collected
from rescore.api.tuned import references_of, save_tuned, tuning_spec
from rescore.batch.blocks import cut_into_blocks, most_tasks
from rescore.errors import UsageError
from rescore.report.records import TuneSummary
from rescore.tuning.tuner import tune_weights
from rescore.writing import check_writable, is_stream


@command(TuneOptions)
def tune(options: TuneOptions) -> TuneSummary:
    """Finds the weights with the fewest errors on a development set, and writes them as a config.

    With `weights`, the mixture stays as it is given, and only the other settings are tuned.
    """
    source = Input(options.inputs, options)
    if options.text and is_stream(options.output):
        raise UsageError("With --text, a model is saved beside the config, so -o must name a file.")
    with leading(options, options.device) as layout, ExitStack() as stack:
        check_writable(options.output)
        check_report(options.report)
        given = config_of(options)
        collection = collected(source, given, layout)
        evaluation = evaluation_of(options, options.ref, collection, given.unit)
        references = references_of(collection, evaluation)
        domain = stack.enter_context(with_held_out_domain(given, options, references))
        config = domain.config
        spec, blocks = tuning_spec(config, source, evaluation, options), cut_into_blocks(collection)
        layout = fitted(options, layout, most_tasks(blocks))
        best = tune_weights(spec, collection, blocks, layout, holds_weights=bool(options.weights))
        config, typical = map(domain.with_whole_text, (best.config, best.typical))
        best = replace(best, config=config, typical=typical)
        return save_tuned("tune", best, given, spec, collection, options)
