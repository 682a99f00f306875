"""`rescore.wer`."""

from collections.abc import Mapping
from pathlib import Path

from rescore.api.command import command
from rescore.api.counting import check_report, evaluation_for, in_memory, name_of, references_of
from rescore.api.options.common import Transcripts
from rescore.api.options.speech import WerOptions
from rescore.formats.pairing import are_lines, paired
from rescore.formats.transcripts import read_transcripts
from rescore.report.records import WerSummary
from rescore.report.summary import error_summary, evaluation_summary, paired_summary
from rescore.text.reference import Reference


@command(WerOptions)
def wer(options: WerOptions) -> WerSummary:
    """The word error rate of `hyp`, with a confidence interval.

    Each is a file, a dict from ids to transcripts, or a list of transcripts in the same order.
    """
    check_report(options.report)
    given = {"hyp": options.hyp} | ({} if options.against is None else {"against": options.against})
    names = {key: name_of(x, key) for key, x in given.items()}
    references, systems = _read(options, {x: given[key] for key, x in names.items()})
    path = Path(name_of(options.ref, "ref"))
    references, systems = paired(references, path, systems)
    evaluation = evaluation_for(options, references, path, systems, options.unit)
    systems = {
        name: {key: evaluation.chosen(key, said) for key, said in transcripts.items()}
        for name, transcripts in systems.items()
    }
    errors = {
        key: evaluation.errors({each: said.tokens() for each, said in systems[name].items()})
        for key, name in names.items()
    }
    summary = WerSummary(
        **error_summary(errors["hyp"]),
        utterances=len(evaluation.scored),
        **evaluation_summary(evaluation),
    )
    if "against" in errors:
        summary["against"] = error_summary(errors["against"])
        summary["paired"] = paired_summary(errors["hyp"], errors["against"])
    if options.report:
        from rescore.report.page.pages import wer_page

        files = {"hypotheses": names["hyp"], "against": names.get("against")}
        compared = {key: systems[name] for key, name in reversed(files.items()) if name}
        about = files | {"references": name_of(options.ref, "ref")}
        wer_page(about, summary, compared, evaluation).write(options.report)
    return summary


def _read(
    options: WerOptions, given: Mapping[str, Transcripts]
) -> tuple[dict[str, Reference], dict[str, dict[str, Reference]]]:
    """A list, and a file that may have no ids, each go by what the other side is."""
    said = references_of(options, options.ref, None) if isinstance(options.ref, Path) else {}
    systems = {
        name: read_transcripts(x, options.from_, expects_ids=not (said and are_lines(said)))
        if isinstance(x, Path)
        else in_memory(x, name)
        for name, x in given.items()
        if not isinstance(x, list)
    }
    if not isinstance(options.ref, Path):
        first = next(iter(systems.values()), None)
        said = references_of(options, options.ref, None if first is None else list(first))
    return said, {
        name: in_memory(x, name, list(said)) if isinstance(x, list) else systems[name]
        for name, x in given.items()
    }
