"""`rescore run - --from jsonl --to jsonl`, which answers each line as it arrives."""

import sys
from dataclasses import fields
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from rescore.cli.input_flags import InputFlags
from rescore.cli.model_flags import ModelFlags
from rescore.cli.output_flags import OutputFlags
from rescore.parallel.threads import limit_threads

if TYPE_CHECKING:
    from rescore.lattice.utterance import Utterance

# Any other flag needs the whole input, as --ref does, or several processes.
_LIVE_FLAGS = {
    *(each.name for each in fields(ModelFlags)),
    *("inputs", "source_format", "words", "recordings", "first_pass_scale", "keep_going"),
    *("output", "target_format", "nbest", "threads", "jobs"),
}


def is_live(inputs: tuple[str, ...], source: InputFlags, target: OutputFlags) -> bool:
    context = click.get_current_context()
    flags = context.params
    given = {x for x in flags if context.get_parameter_source(x) is not ParameterSource.DEFAULT}
    return (
        (inputs, target.output) == (("-",), "-")
        and source.source_format == target.target_format == "jsonl"
        and given <= _LIVE_FLAGS
        and flags["jobs"] in (None, 1)
        and not flags["second_sweep"]
        and "-" not in (str(flags["adapt_text"]), str(flags["boost"]))
    )


def answer_live(models: ModelFlags, target: OutputFlags, source: InputFlags) -> None:
    # It shares the machine with a recogniser, and a thread without a free core stalls the others.
    limit_threads(click.get_current_context().params["threads"] or 1)
    from rescore.api.engine import Engine
    from rescore.api.live import LiveStage
    from rescore.formats.recordings import parse_recordings
    from rescore.formats.stream import arriving_lines

    recordings = parse_recordings(source.recordings) if source.recordings else None

    def describe(utterance: "Utterance") -> "Utterance":
        utterance = source.scaled(utterance)
        return recordings.place(utterance) if recordings else utterance

    stage = LiveStage(Engine(models.plan(source)), describe, target.nbest)
    for answer in stage.answers(arriving_lines(sys.stdin.buffer)):
        sys.stdout.buffer.write(answer)
        sys.stdout.buffer.flush()
