"""From the options that say how errors are counted to an `Evaluation`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rescore.api.options.common import ErrorOptions, Transcripts
from rescore.errors import UsageError
from rescore.formats.pairing import Layout, for_utterances
from rescore.formats.references import passage_of, read_references
from rescore.formats.segments import FirstPass
from rescore.metrics.evaluation import Evaluation
from rescore.reading import content_suffix
from rescore.text.comparison import Comparison
from rescore.text.conventions import comparison_for
from rescore.text.reference import Reference
from rescore.writing import check_writable

if TYPE_CHECKING:  # `wer` starts faster without it
    from rescore.formats.collection import Collection


def evaluation_of(
    options: ErrorOptions, ref: Transcripts, collection: "Collection", unit: str
) -> Evaluation:
    """The references, under the ids of the input's utterances, and how errors are counted."""
    path, ids, comparison = Path(name_of(ref, "ref")), collection.ids, comparison_of(options, unit)
    layout = _layout(collection)
    if isinstance(ref, Path):
        references = read_references(ref, options.ref_from, layout.names)
    else:
        references = in_memory(ref, "ref", ids)
    references = for_utterances(references, path, layout, _first_passes(collection), comparison)
    systems = {"the input": ids}
    return Evaluation(references, path, comparison, systems, only_present=options.only_present)


def comparison_of(options: ErrorOptions, unit: str) -> Comparison:
    """Which differences the options count as errors."""
    return comparison_for(unit, options.normalizer, options.verbatim, options.ignore_non_speech)


def _layout(collection: "Collection") -> Layout:
    groups = zip(collection.recording_names, collection.recordings, strict=True)
    recordings = {collection.ids[index]: name for name, indices in groups for index in indices}
    places = {key: index for index, key in enumerate(collection.ids)}
    return Layout(recordings, lambda key: passage_of(collection[places[key]]))


def _first_passes(collection: "Collection") -> Iterator[FirstPass]:
    from rescore.formats.recordings import timeline_of
    from rescore.lattice.paths import best_path
    from rescore.lattice.timing import timed_words

    for each in collection:
        path = best_path(each.lattice)
        times = [(x.start + x.end) / 2 for x in timed_words(replace(each, start=None), path)]
        place = timeline_of(each), each.channel, each.start or 0.0
        yield FirstPass(each.id, *place, each.lattice.spell(path), times or None)


def in_memory(
    texts: Mapping[str, str] | list[str], name: str, ids: Sequence[str] | None = None
) -> dict[str, Reference]:
    """A list's items take `ids`, or else their numbers from 1."""
    if isinstance(texts, list):
        ids = [str(number) for number in range(1, len(texts) + 1)] if ids is None else ids
        if len(ids) != len(texts):
            raise UsageError(f"{name} has {len(texts):,} transcripts, for {len(ids):,} utterances")
        texts = dict(zip(ids, texts, strict=True))
    return {str(key): Reference(tuple(text.split())) for key, text in texts.items()}


def name_of(transcripts: Transcripts, keyword: str) -> str:
    return str(transcripts) if isinstance(transcripts, Path) else keyword


def check_report(report: Path | None) -> None:
    if not report:
        return
    # Otherwise `--report A B`, typed as if it were a switch, would overwrite the input A.
    if content_suffix(report) not in (".html", ".htm"):
        raise UsageError(f"--report needs a name that ends in .html, not {report}.")
    check_writable(report)
