"""`rescore info`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from rescore.cli.input_flags import InputFlags
from rescore.cli.options import FORMATS_EPILOG, json_option, show
from rescore.errors import InputError
from rescore.lm.names import model_name

if TYPE_CHECKING:
    from rescore.report.summary import Summary


@click.command(epilog=FORMATS_EPILOG)
@click.argument("path")
@InputFlags.passed_as("source")
@json_option
def info(path: str, source: InputFlags, as_json: bool) -> None:
    """Describe a model, a config or an input.

    The options other than --json are for an input.
    """
    from rescore.formats.kaldi.specifiers import Specifier
    from rescore.reading import rereadable
    from rescore.report.info.stored import describe_stored
    from rescore.report.terminal import fact_lines

    name = model_name(path)
    if not isinstance(name, Path):
        facts = describe_stored(name)
    elif Specifier.parse(path):
        facts = _read(path, source)
    else:
        with rereadable(name) as file:
            facts = None if source.source_format else describe_stored(file)
            facts = facts or _read(str(file), source)
    facts = {"path": click.format_filename(path), **(facts or {})}
    show(facts, fact_lines(facts), as_json)


def _read(name: str, source: InputFlags) -> "Summary":
    from rescore.report.info.inputs import describe_input

    try:
        collection = source.collect(source.read([name], needs_words=False))
    except InputError as error:
        if error.path == Path(name) and error.path.is_file() and not source.source_format:
            error.message += " (it is no model or config, so it was read as an input)"
        raise
    is_nemo = source.manifest or source.list_size
    return describe_input(name, source.source_format or ("nemo" if is_nemo else None), collection)
