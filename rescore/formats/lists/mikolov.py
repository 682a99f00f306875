"""The lists that Mikolov's `rnnlm -nbest` reads: an id and words on each line, with no scores."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from rescore.formats.fields import keyed_lines
from rescore.formats.format import Format, Holds, ReadOptions, Sample, WriteOptions
from rescore.formats.transcription import texts_by_tokens
from rescore.formats.transcripts import check_ids
from rescore.lattice.nbest import by_rank, totals
from rescore.lattice.utterance import Utterance
from rescore.utils.writing import write_text


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """A list for each run of lines with one id, ranked in their order."""
    if not options.format:
        check_ids(path, "; if it is not, give --from mikolov")
    for key, group in itertools.groupby(keyed_lines(path), lambda row: row[1]):
        rows = list(group)
        texts = [text for _, _, text in rows]
        yield Utterance(key, by_rank(texts), path, rows[0][0], texts=texts_by_tokens(texts))


def write(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Writes a line for each hypothesis, best first."""
    with write_text(path) as file:
        for utterance in utterances:
            for text, _ in totals(utterance.lattice):
                print(f"{utterance.id} {text}".rstrip(), file=file)


def recognises(sample: Sample) -> bool:
    """Whether two neighbouring lines begin with the same id."""
    keys = (line.split()[0] for line in sample.lines)
    return any(one == other for one, other in itertools.pairwise(keys))


FORMAT = Format(Holds.LIST, read, write, recognises)
