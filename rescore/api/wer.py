"""`rescore.wer`."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from rescore.api.command import command
from rescore.api.files import check_report
from rescore.api.options.common import Transcripts, transcripts_name
from rescore.api.options.speech import WerOptions
from rescore.api.references import comparison_of, references_in_memory
from rescore.formats.pairing import layout_of, paired
from rescore.formats.references import doubtful_ids, read_references
from rescore.metrics.evaluation import Evaluation
from rescore.report.records import WerSummary
from rescore.report.summary import error_summary, evaluation_summary, paired_summary
from rescore.text.reference import Reference
from rescore.utils.reading import rereadable


@command(WerOptions)
def wer(options: WerOptions) -> WerSummary:
    """The word error rate of `hyp`, with a confidence interval.

    Each is a file, a folder, a dict from ids to transcripts, or a list of them in the same order.
    """
    check_report(options.report)
    given = {"hyp": options.hyp} | ({} if options.against is None else {"against": options.against})
    names = {key: transcripts_name(x, key) for key, x in given.items()}
    references, systems = _read(options, {x: given[key] for key, x in names.items()})
    path = Path(transcripts_name(options.ref, "ref"))
    comparison = comparison_of(options, options.unit)
    references, systems = paired(references, path, systems, comparison)
    evaluation = Evaluation(
        references, path, comparison, systems, only_present=options.only_present
    )
    systems = {
        name: {key: evaluation.chosen(key, transcript) for key, transcript in transcripts.items()}
        for name, transcripts in systems.items()
    }
    errors = {
        key: evaluation.errors(
            {each: transcript.tokens() for each, transcript in systems[name].items()}
        )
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
        from rescore.report.page.page import wer_page

        files = {"hypotheses": names["hyp"], "against": names.get("against")}
        compared = {key: systems[name] for key, name in reversed(files.items()) if name}
        about = files | {"references": transcripts_name(options.ref, "ref")}
        wer_page(about, summary, compared, evaluation).write(options.report)
    return summary


def _read(
    options: WerOptions, given: Mapping[str, Transcripts]
) -> tuple[dict[str, Reference], dict[str, dict[str, Reference]]]:
    """Reads the references and each system.

    A list, or a file that may have no ids, takes its ids from the other side.
    """
    with ExitStack() as stack:
        ref, *others = (
            stack.enter_context(rereadable(x)) if isinstance(x, Path) else x
            for x in (options.ref, *given.values())
        )
        sources = dict(zip(given, others, strict=True))
        systems: dict[str, dict[str, Reference]] = {}

        def system(name: str, references: dict[str, Reference] | None) -> dict[str, Reference]:
            if not isinstance(source := sources[name], Path):
                return references_in_memory(
                    source, name, None if references is None else list(references)
                )
            names = layout_of(references).names if references else None
            return read_references(source, options.from_, names, "hypothesis")

        first = next((name for name, x in sources.items() if not isinstance(x, list)), None)
        ours, theirs = (
            _doubts(ref, options.ref_from),
            first and _doubts(sources[first], options.from_),
        )
        if first and (isinstance(ref, list) or (ours is not None and theirs is None)):
            systems[first] = system(first, None)
        if not isinstance(ref, Path):
            references = references_in_memory(
                ref, "ref", list(systems[first]) if first in systems else None
            )
        elif first in systems:
            references = read_references(ref, options.ref_from, layout_of(systems[first]).names)
        else:  # words that start the lines of both files may be ids
            lacks_ids = ours is not None and first and not _mostly_shared(ours, theirs or set())
            references = read_references(ref, options.ref_from, () if lacks_ids else None)
        return references, {x: systems[x] if x in systems else system(x, references) for x in given}


def _mostly_shared(one: set[str], other: set[str]) -> bool:
    return 2 * len(one & other) > min(len(one), len(other))


def _doubts(source: Transcripts, format: str | None) -> set[str] | None:
    return doubtful_ids(source) if isinstance(source, Path) and not format else None
