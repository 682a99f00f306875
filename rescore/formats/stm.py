"""NIST's `stm`: a timed segment's words on each line."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from rescore.formats.ctm import check_times
from rescore.formats.detect import Sample
from rescore.formats.nist import stm_rows
from rescore.formats.options import ReadOptions, WriteOptions
from rescore.formats.registry import Format, Holds
from rescore.formats.transcripts import looks_like_stm
from rescore.lattice.lattice import FINAL
from rescore.lattice.nbest import Hypothesis, from_nbest
from rescore.lattice.paths import best_words
from rescore.lattice.utterance import Utterance
from rescore.writing import write_text


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """Each segment that is not ignored is an utterance."""
    for line, key, said in stm_rows(path):
        if said.segment and not said.is_ignored:
            file, channel, start, *_ = said.segment
            lattice = from_nbest([Hypothesis(said.tokens())])
            yield Utterance(key, lattice, path, line, recording=file, start=start, channel=channel)


def write(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Each lattice is one path. A segment's speaker is its utterance's id."""
    rows = []
    for utterance in utterances:
        lattice = utterance.lattice
        if lattice.times is not None and (spoken := lattice.word > FINAL).any():
            times = lattice.times[spoken] + (utterance.start or 0.0)
            file = utterance.id if utterance.start is None else utterance.recording
            text = " ".join(best_words(lattice))
            text = f"<o> {text}" if text.startswith("<") else text  # or <unk> would be a label
            rows.append((file, utterance.channel, times.min(), times.max(), utterance.id, text))
    with write_text(path) as out:
        for file, channel, start, end, speaker, text in sorted(rows):
            print(file, channel, speaker, f"{start:.3f} {end:.3f}", text, file=out)


def recognises(sample: Sample) -> bool:
    return sample.is_named(".stm") or looks_like_stm(sample)


FORMAT = Format(Holds.TIMED_PATH, read, write, recognises, check=check_times)
