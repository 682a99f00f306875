"""`rescore.convert`."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from rescore.api.command import command
from rescore.api.inputs import Input
from rescore.api.options.speech import ConvertOptions
from rescore.api.outputs import check_output, deliver, open_output
from rescore.config import Config
from rescore.lattice.utterance import Utterance
from rescore.report.records import ConvertSummary

logger = logging.getLogger(__name__)

_OF_THE_RECOGNISER = ("asr", "language", "asr_precision", "device")


@command(ConvertOptions)
def convert(options: ConvertOptions) -> ConvertSummary:
    """Changes the format, without rescoring.

    Without `output`, the result has the first pass's `transcripts`.
    """
    source = Input(options.inputs, options)
    output = open_output(options, source.symbols)
    collection = source.collect(needs_words=bool(options.write_words))
    check_output(collection, output, options)
    weights = {x: getattr(options, x) for x in ("lm_scale", "word_penalty") if x in options.given}
    summary = ConvertSummary(utterances=len(collection), passed_through=[])
    wants_alternatives = options.mbr or not output.reduce.is_one_path
    config = Config(**{name: getattr(options, name) for name in _OF_THE_RECOGNISER})

    def reweighted() -> Iterator[Utterance]:
        for utterance in collection:
            if utterance.damage:
                logger.warning("%s; %s", utterance.error(utterance.damage.reason), utterance.fate)
                summary.passed_through.append(utterance.id)
            lattice = utterance.lattice
            if utterance.to_decode:
                from rescore.decode.decoder import unrescored

                lattice = unrescored(utterance, config, has_alternatives=wants_alternatives)
            yield output.reduce(replace(utterance, lattice=lattice.reweighted(**weights)))

    summary.transcripts = deliver(reweighted(), output, options)
    return summary
