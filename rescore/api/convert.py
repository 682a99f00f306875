"""`rescore.convert` and `rescore.info`, which read an input and score nothing."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rescore.api.command import command
from rescore.api.files import Input, check_output, deliver, open_output
from rescore.api.options.speech import ConvertOptions, InfoOptions
from rescore.config import Config
from rescore.formats.kaldi.specifiers import Specifier
from rescore.lattice.utterance import Utterance
from rescore.lm.names import model_name
from rescore.report.records import ConvertSummary, Facts, Summary
from rescore.utils.errors import InputError
from rescore.utils.reading import printable_path, rereadable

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


@command(InfoOptions)
def info(options: InfoOptions) -> Facts:
    """Describes a model, a config or an input. The keywords are for an input."""
    from rescore.report.info import describe_stored  # `convert` needs no reader of models

    name = model_name(options.path)
    if not isinstance(name, Path):
        facts = describe_stored(name)
    elif Specifier.parse(options.path):
        facts = _read(options.path, options)
    else:
        with rereadable(name) as file:
            facts = None if options.from_ or options.tokens else describe_stored(file)
            facts = facts or _read(str(file), options)
    path = "-" if "path" in options.in_memory else printable_path(options.path)
    return Facts({"path": path, **(facts or {})})


def _read(name: str, options: InfoOptions) -> Summary:
    from rescore.report.info import describe_input

    source = Input([name], options)
    try:
        collection = source.collect(needs_words=False)
    except InputError as error:
        if error.path == Path(name) and error.path.is_file() and not options.from_:
            error.message += " (it is no model or config, so it was read as an input)"
        raise
    return describe_input(name, source.format, collection)
