"""`rescore.wer`."""

from pathlib import Path

from rescore.api.command import command
from rescore.api.counting import check_report, evaluation_of, in_memory, name_of
from rescore.api.options.speech import WerOptions
from rescore.formats.transcripts import read_transcripts
from rescore.report.records import WerSummary
from rescore.report.summary import error_summary, evaluation_summary, paired_summary


@command(WerOptions)
def wer(options: WerOptions) -> WerSummary:
    """The word error rate of `hyp`, with a confidence interval.

    Each is a file, a dict from ids to transcripts, or a list of transcripts in the same order.
    """
    check_report(options.report)
    given = {"hyp": options.hyp, "against": options.against}
    names = {key: name_of(x, key) for key, x in given.items() if x is not None}
    systems = {
        names[key]: read_transcripts(x) if isinstance(x, Path) else in_memory(x, key)
        for key, x in given.items()
        if x is not None
    }
    ids = {name: list(transcripts) for name, transcripts in systems.items()}
    evaluation = evaluation_of(options, options.ref, ids, options.unit)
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
