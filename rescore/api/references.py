"""References for an input, from files or Python data, and how errors are counted."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rescore.api.options.common import ErrorOptions, Transcripts, transcripts_name
from rescore.formats.collection import Collection, timeline_of
from rescore.formats.pairing import SegmentIndex, for_utterances
from rescore.formats.references import passage_of, read_references
from rescore.formats.segments import FirstPass
from rescore.lattice.paths import best_path
from rescore.lattice.timing import timed_words
from rescore.metrics.evaluation import Evaluation
from rescore.text.comparison import Comparison, comparison_for
from rescore.text.reference import Reference
from rescore.utils.errors import UsageError


def evaluation_of(
    options: ErrorOptions, ref: Transcripts, collection: Collection, unit: str
) -> Evaluation:
    """The references, under the ids of the input's utterances, and how errors are counted."""
    path, ids = Path(transcripts_name(ref, "ref")), collection.ids
    comparison, index = comparison_of(options, unit), _segment_index(collection)
    if isinstance(ref, Path):
        references = read_references(ref, options.ref_from, index.names)
    else:
        references = references_in_memory(ref, "ref", ids)
    references = for_utterances(references, path, index, _first_passes(collection), comparison)
    systems = {"the input": ids}
    return Evaluation(references, path, comparison, systems, only_present=options.only_present)


def comparison_of(options: ErrorOptions, unit: str) -> Comparison:
    """Which differences the options count as errors."""
    return comparison_for(unit, options.normalizer, options.verbatim, options.ignore_non_speech)


def references_in_memory(
    texts: Mapping[str, str] | list[str], name: str, ids: Sequence[str] | None = None
) -> dict[str, Reference]:
    """References from a dict or a list. A list's take `ids`, or numbers from 1."""
    if isinstance(texts, list):
        ids = [str(number) for number in range(1, len(texts) + 1)] if ids is None else ids
        if len(ids) != len(texts):
            raise UsageError(f"{name} has {len(texts):,} transcripts, for {len(ids):,} utterances")
        texts = dict(zip(ids, texts, strict=True))
    return {str(key): Reference(tuple(text.split())) for key, text in texts.items()}


def _segment_index(collection: Collection) -> SegmentIndex:
    groups = zip(collection.recording_names, collection.recordings, strict=True)
    recordings = {collection.ids[index]: name for name, indices in groups for index in indices}
    places = {key: index for index, key in enumerate(collection.ids)}
    return SegmentIndex(recordings, lambda key: passage_of(collection[places[key]]))


def _first_passes(collection: Collection) -> Iterator[FirstPass]:
    for each in collection:
        path = best_path(each.lattice)
        times = [(x.start + x.end) / 2 for x in timed_words(replace(each, start=None), path)]
        place = timeline_of(each), each.channel, each.start or 0.0
        yield FirstPass(each.id, *place, each.lattice.spell(path), times or None)
