"""NIST's `stm`: a timed segment's words on each line."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from rescore.formats.collection import timeline_of
from rescore.formats.ctm import check_spans
from rescore.formats.format import Format, Holds, ReadOptions, Sample, WriteOptions
from rescore.formats.nist import stm_rows
from rescore.formats.transcripts import looks_like_stm
from rescore.lattice.nbest import Hypothesis, from_nbest
from rescore.lattice.paths import best_path, best_words
from rescore.lattice.timing import timed_words
from rescore.lattice.utterance import Utterance
from rescore.utils.writing import write_text


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """Each segment that is not ignored is an utterance."""
    for line, key, said in stm_rows(path):
        if said.segment and not said.is_ignored:
            file, channel, start, end, _, speaker = said.segment
            lattice = from_nbest([Hypothesis(said.tokens())])
            yield Utterance(
                key, lattice, path, line, file, start, channel=channel, end=end, speaker=speaker
            )


def write(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Where the speaker is not known, the utterance's id stands in."""
    rows = []
    for utterance in utterances:
        start, end = utterance.start, utterance.end
        if start is None or end is None:
            if not (words := timed_words(utterance, best_path(utterance.lattice))):
                continue
            start, end = words[0].start, words[-1].end
        text = utterance.text_of(best_words(utterance.lattice))
        text = f"<o> {text}" if text.startswith("<") else text  # or <unk> would be a label
        speaker = "_".join((utterance.speaker or "").split()) or utterance.id
        rows.append((timeline_of(utterance), utterance.channel, start, end, speaker, text))
    with write_text(path) as out:
        for file, channel, start, end, speaker, text in sorted(rows, key=lambda row: row[:3]):
            print(file, channel, speaker, f"{start:.3f} {end:.3f}", text, file=out)


def recognises(sample: Sample) -> bool:
    return sample.is_named(".stm") or looks_like_stm(sample)


FORMAT = Format(Holds.TIMED_PATH, read, write, recognises, check=check_spans)
