"""`rescore.info`."""

from pathlib import Path

from rescore.api.command import command
from rescore.api.options.speech import InfoOptions
from rescore.errors import InputError
from rescore.formats.kaldi.specifiers import Specifier
from rescore.lm.names import model_name
from rescore.reading import printable_path, rereadable
from rescore.report.info.stored import describe_stored
from rescore.report.records import Facts, Summary


@command(InfoOptions)
def info(options: InfoOptions) -> Facts:
    """Describes a model, a config or an input. The keywords are for an input."""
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
    from rescore.api.inputs import Input
    from rescore.report.info.inputs import describe_input

    source = Input([name], options)
    try:
        collection = source.collect(needs_words=False)
    except InputError as error:
        if error.path == Path(name) and error.path.is_file() and not options.from_:
            error.message += " (it is no model or config, so it was read as an input)"
        raise
    return describe_input(name, source.format, collection)
