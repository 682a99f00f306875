"""NIST's `ctm`: a timed word on each line."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from rescore.formats.collection import timeline_of
from rescore.formats.format import Format, Holds, ReadOptions, Sample, WriteOptions
from rescore.formats.nist import ctm_entries
from rescore.formats.transcripts import looks_like_ctm
from rescore.lattice.lattice import FINAL
from rescore.lattice.nbest import Hypothesis, from_nbest, with_confidence
from rescore.lattice.paths import best_path
from rescore.lattice.timing import timed_parts
from rescore.lattice.utterance import Utterance, Word
from rescore.utils.writing import write_text


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """Each channel of each file is one utterance. Of alternatives, the first is taken."""
    files = defaultdict[str, dict[str, list[Word]]](dict)
    for (name, channel), readings in ctm_entries(path):
        files[name].setdefault(channel, []).extend(readings[0])
    for name, channels in files.items():
        for channel, words in channels.items():
            words.sort(key=lambda word: word.start)
            hypothesis = Hypothesis([x.word for x in words], times=[x[1:3] for x in words])
            lattice = with_confidence(from_nbest([hypothesis]), words)
            key = name if len(channels) == 1 else f"{name}-{channel}"
            yield Utterance(key, lattice, path, recording=name, start=0.0, channel=channel)


def check_times(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    for utterance in utterances:
        has_times = utterance.timed or utterance.lattice.times is not None
        if has_times or not (utterance.lattice.word > FINAL).any():
            continue
        if utterance.lattice.alignment is None:
            raise utterance.error("this output needs word times, and the input has none")
        raise utterance.error(
            "Kaldi's lattices have word times only after lattice-align-words; run it, "
            "then give --word-aligned and --frame-shift (0.01, or 0.03 for chain models)"
        )


def check_spans(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """For formats to which an utterance's own start and end are enough."""
    check_times((each for each in utterances if None in (each.start, each.end)), path, options)


def write(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Each lattice is one path. With a known start, times count from that of the recording.

    A confidence that is not known is left out.
    """
    rows = []
    for utterance in utterances:
        source = f"{timeline_of(utterance)} {utterance.channel}"
        parts = timed_parts(utterance, best_path(utterance.lattice))
        for word, start, end, confidence, _ in itertools.chain(*parts):
            sure = "" if confidence is None else f" {confidence:.3f}"
            rows.append((source, start, f"{source} {start:.3f} {end - start:.3f} {word}{sure}\n"))
    with write_text(path) as file:
        file.writelines(line for _, _, line in sorted(rows, key=lambda row: row[:2]))


def recognises(sample: Sample) -> bool:
    return sample.is_named(".ctm") or looks_like_ctm(sample)


FORMAT = Format(
    Holds.TIMED_PATH, read, write, recognises, check=check_times, holds_confidences=True
)
