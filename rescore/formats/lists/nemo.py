"""NeMo's beams: a text, a tab and a score on each line, and as many lines for each utterance."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath

from rescore.errors import InputError
from rescore.formats.detect import NUMBER, Sample
from rescore.formats.fields import name_of, parse_score, unique
from rescore.formats.json_values import json_lines
from rescore.formats.options import ReadOptions, WriteOptions
from rescore.formats.registry import Format, Holds
from rescore.lattice.nbest import Hypothesis, from_nbest, totals
from rescore.lattice.utterance import Utterance
from rescore.reading import read_lines
from rescore.writing import write_text

_MOST_FOLDERS = 30


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    tabbed = Counter("\t" in line for _, line in read_lines(path) if line)
    count = tabbed.total()
    if options.manifest:
        keys = list(unique(manifest_entries(options.manifest), options.manifest))
    elif options.list_size:
        name = name_of(path, ".tsv", ".txt")
        keys = [f"{name}-{number + 1}" for number in range(-(-count // options.list_size))]
    else:
        raise InputError(
            "NeMo's beams do not say where a list ends; give --manifest or --list-size", path
        )
    size = options.list_size or count // max(len(keys), 1)
    if not size or size * len(keys) != count:
        raise InputError(f"its {count} lines do not make {len(keys)} lists of equal size", path)

    lines = ((number, line) for number, line in read_lines(path) if line)
    for key in keys:
        beam = [next(lines) for _ in range(size)]
        hypotheses = [_hypothesis(line, bool(tabbed[True]), path, n) for n, line in beam]
        recording = None if options.manifest else key
        yield Utterance(
            key, from_nbest(list(dict.fromkeys(hypotheses))), path, beam[0][0], recording
        )


def _hypothesis(line: str, has_tabs: bool, path: Path, number: int) -> Hypothesis:
    """Where a file has tabs, a last word that is a number must not pass for a missing score."""
    *text, score = line.rsplit("\t" if has_tabs else None, 1)
    return Hypothesis(tuple("".join(text).split()), parse_score(score.strip(), path, number))


def manifest_entries(path: Path) -> Iterator[tuple[int, str, str | None]]:
    """Each line's number, id and reference.

    The id is the audio file's name and its offset, after as many folders as make it unique.
    """
    records = list(json_lines(path))
    files = [PurePath(record["audio_filepath"].text()) for record in records]
    for depth in range(_MOST_FOLDERS):
        names = ["-".join([*file.parts[-1 - depth : -1], file.stem]) for file in files]
        if len(set(names)) == len(set(files)):
            break
    for record, name in zip(records, names, strict=True):
        key = "_".join(name.split())
        if "offset" in record and (offset := record["offset"].number()):
            key = f"{key}-{round(offset * 1000)}"
        yield record.line or 0, key, record.optional_text("text")


def write(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Short lists are padded with their last hypothesis, to the size of the longest."""
    lists = [totals(utterance.lattice) for utterance in utterances]
    size = max(map(len, lists), default=0)
    with write_text(path) as file:
        for scored in lists:
            file.writelines(
                f"{text}\t{score}\n" for text, score in scored + scored[-1:] * (size - len(scored))
            )


def recognises(sample: Sample) -> bool:
    """A score must show a sign or a point, because spoken digits are numbers too."""
    return sample.mostly(rf"(?:[^\t]*\t)?(?=[^\t]*[-.]){NUMBER}")


FORMAT = Format(Holds.LIST, read, write, recognises)
