"""NeMo's beams: a text, a tab and a score on each line, and as many lines for each utterance."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath

from rapidfuzz import fuzz
from rapidfuzz.utils import default_process

from rescore.formats.fields import name_of, parse_score, unique
from rescore.formats.format import NUMBER, Format, Holds, ReadOptions, Sample, WriteOptions
from rescore.formats.json_values import Json, json_lines
from rescore.lattice.nbest import Hypothesis, from_nbest, totals
from rescore.lattice.utterance import Utterance
from rescore.utils.errors import InputError
from rescore.utils.reading import read_lines
from rescore.utils.writing import write_text

_MOST_FOLDERS = 30
_ALIKE = 80  # per cent of the letters of two texts


def read(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """Cuts the lines into lists, by the manifest or the list size in `options`."""
    lines = [(number, line) for number, line in read_lines(path) if line]
    if options.manifest:
        keys = list(unique(manifest_entries(options.manifest), options.manifest))
    elif options.list_size:
        name = name_of(path, ".tsv", ".txt")
        keys = [f"{name}-{number + 1}" for number in range(-(-len(lines) // options.list_size))]
    else:
        raise InputError(
            "NeMo's beams do not say where a list ends; give --manifest or --list-size", path
        )
    has_tabs = any("\t" in line for _, line in lines)
    hypotheses = [_hypothesis(line, has_tabs, path, number) for number, line in lines]
    starts, warning = _starts(hypotheses, len(keys), path, options)
    for key, (start, end) in zip(keys, itertools.pairwise([*starts, len(lines)]), strict=True):
        beam = from_nbest(list(dict.fromkeys(hypotheses[start:end])))
        recording = None if options.manifest else key
        yield Utterance(key, beam, path, lines[start][0], recording, warning=warning)


def _starts(
    hypotheses: list[Hypothesis], lists: int, path: Path, options: ReadOptions
) -> tuple[Sequence[int], str | None]:
    """A decoder may find too few hypotheses. A beam then starts at each rise of the score."""
    count = len(hypotheses)
    rises = [at for at in range(count) if not at or _rises(*hypotheses[at - 1 : at + 1])]
    size = options.list_size or count // max(lists, 1)
    is_even = size > 0 and size * lists == count
    if is_even and (
        all(at % size == 0 for at in rises) or (options.list_size and options.manifest)
    ):
        return range(0, count, size), None
    if options.manifest and len(rises) == lists > 0:
        return rises, "the beams differ in size, so each is taken to start where the score rises"
    if is_even and (len(rises) > lists or options.list_size):
        return range(
            0, count, size
        ), f"scores rise inside beams; each is taken to have {size} lines"
    raise InputError(
        f"its {count} lines do not make {lists} lists of equal size, best first; "
        "pad short beams with their last line, and give --list-size",
        path,
    )


def _rises(before: Hypothesis, after: Hypothesis) -> bool:
    """NeMo sorts by the score for each token, so a rise between texts that are alike is none."""
    if after.first_pass <= before.first_pass:
        return False
    texts = (" ".join(each.words) for each in (before, after))
    return fuzz.ratio(*texts, processor=default_process) < _ALIKE


def _hypothesis(line: str, has_tabs: bool, path: Path, number: int) -> Hypothesis:
    """Where a file has tabs, a last word that is a number must not pass for a missing score."""
    *text, score = line.rsplit("\t" if has_tabs else None, 1)
    return Hypothesis(tuple("".join(text).split()), parse_score(score.strip(), path, number))


def manifest_entries(path: Path) -> Iterator[tuple[int, str, str | None]]:
    """Each line's number, id and reference."""
    records = list(json_lines(path))
    for record, key in zip(records, manifest_ids(records), strict=True):
        yield record.line or 0, record.optional_label("id") or key, record.optional_text("text")


def manifest_ids(records: Sequence[Json]) -> Iterator[str]:
    """An id for each record: the audio file's name and offset, and any folders that it needs."""
    files = [PurePath(record["audio_filepath"].text()) for record in records]
    for depth in range(_MOST_FOLDERS):
        names = ["-".join([*file.parts[-1 - depth : -1], file.stem]) for file in files]
        if len(set(names)) == len(set(files)):
            break
    for record, name in zip(records, names, strict=True):
        key = "_".join(name.split())
        if "offset" in record and (offset := record["offset"].number()):
            key = f"{key}-{round(offset * 1000)}"
        yield key


def write(utterances: Iterable[Utterance], path: Path, options: WriteOptions) -> None:
    """Writes the beams. Short ones are padded with their last hypothesis."""
    lists = [totals(utterance.lattice) for utterance in utterances]
    size = max(map(len, lists), default=0)
    with write_text(path) as file:
        for scored in lists:
            file.writelines(
                f"{text}\t{score}\n" for text, score in scored + scored[-1:] * (size - len(scored))
            )


def recognises(sample: Sample) -> bool:
    """Whether most lines end in a score, with a sign or a point, as spoken digits lack."""
    return sample.mostly(rf"(?:[^\t]*\t)?(?=[^\t]*[-.]){NUMBER}")


FORMAT = Format(Holds.LIST, read, write, recognises)
