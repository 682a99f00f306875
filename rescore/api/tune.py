"""`rescore.tune`."""

import logging
from dataclasses import replace
from pathlib import Path

from rescore.api.boost_list import boost_summary
from rescore.api.command import command
from rescore.api.counting import check_report, evaluation_of, name_of
from rescore.api.inputs import Input
from rescore.api.models import config_of
from rescore.api.options.speech import TuneOptions
from rescore.api.parallel import fitted, leading
from rescore.api.run import collected
from rescore.batch.blocks import cut_into_blocks, most_tasks
from rescore.batch.spec import RunSpec
from rescore.config import Config
from rescore.config_file import STORED, write_config
from rescore.report.records import TuneSummary
from rescore.report.summary import run_summary, tuned_summary
from rescore.report.terminal import warn_if_worse
from rescore.tuning.tuner import tune_weights
from rescore.writing import check_writable, write_bytes

logger = logging.getLogger(__name__)


@command(TuneOptions)
def tune(options: TuneOptions) -> TuneSummary:
    """Finds the weights with the fewest errors on a development set, and writes them as a config.

    With `weights`, the mixture stays as it is given, and only the other settings are tuned.
    """
    source = Input(options.inputs, options)
    with leading(options, options.device) as layout:
        check_writable(options.output)
        check_report(options.report)
        config = config_of(options)
        collection = collected(source, config, layout)
        evaluation = evaluation_of(options, options.ref, collection, config.unit)
        spec = RunSpec(
            config, source.symbols, options.keep_going, evaluation, explains=bool(options.report)
        )
        blocks = cut_into_blocks(collection)
        layout = fitted(options, layout, most_tasks(blocks))
        best = tune_weights(spec, collection, blocks, layout, holds_weights=bool(options.weights))
    if best.config.lm_scale == 0:
        logger.warning("no weights beat the first pass on this set, so the config changes nothing")
    write_config(_with_lasting_files(best.config, options), options.output)
    summary = TuneSummary(run_summary(best.report, evaluation) | tuned_summary(best.config))
    summary |= boost_summary(config, collection)
    if options.report:
        from rescore.report.page.pages import run_page

        about = {
            "input": options.inputs,
            "references": name_of(options.ref, "ref"),
            "config written": options.output,
        }
        spec = replace(spec, config=best.config)
        run_page("tune", about, summary, best.report, spec, best.surface).write(options.report)
    warn_if_worse(summary, "these models do not suit this speech")
    return summary


def _with_lasting_files(config: Config, options: TuneOptions) -> Config:
    """A config names files, so lines that were given in memory are saved beside it."""
    for name in options.in_memory & STORED.keys():
        if isinstance(path := getattr(config, name), Path):
            copy = options.output.with_suffix(f".{name}.txt")
            with write_bytes(copy) as file:
                file.write(path.read_bytes())
            config = config.overridden({name: copy})
    return config
