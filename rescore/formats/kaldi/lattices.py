"""Kaldi's lattices as formats: binary and text archives, decoding folders, and `scp` files."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from rescore.formats.format import Format, Holds, ReadOptions, Sample, WriteOptions
from rescore.formats.kaldi import archive
from rescore.formats.kaldi.arcs import KALDI_WEIGHTS
from rescore.formats.kaldi.openfst import MAGIC
from rescore.formats.kaldi.symbols import Symbols
from rescore.lattice.utterance import Utterance
from rescore.utils.errors import InputError
from rescore.utils.reading import content_suffix, read_text
from rescore.utils.writing import replace_keeping_mode, staging, write_text

_JOB_ARCHIVE = re.compile(r"lat\.([0-9]+)\.gz")

_ROW = re.compile(r"\d+(?:\s+\d+){2,3}|\d+(?:\s+\d+){0,3}\s+\S+,\S+")
_ARC_WITH_WORD = re.compile(r"(?:\d+\s+){2,3}(?![-\d.]+(?:[\s,;]|$))\S+(?:\s+\S+,\S+)?")


def numbered_archives(folder: Path) -> dict[int, Path]:
    """The files `lat.N.gz` of a decoding folder, by their N."""
    matches = ((_JOB_ARCHIVE.fullmatch(path.name), path) for path in folder.glob("lat.*.gz"))
    return {int(match[1]): path for match, path in matches if match}


def job_archives(folder: Path) -> list[Path]:
    """`lat.1.gz` to `lat.N.gz`, all of which must exist. `num_jobs` gives N, if it is there."""
    archives = numbered_archives(folder)
    jobs = len(archives)
    if (folder / "num_jobs").exists():
        if not re.fullmatch("[0-9]{1,9}", text := read_text(folder / "num_jobs").strip()):
            raise InputError("expected the number of jobs", folder / "num_jobs", 1)
        jobs = int(text)
    for job in range(1, max(jobs, 1) + 1):
        if job not in archives:
            raise InputError(f"lat.{job}.gz is missing", folder)
    if len(archives) > jobs:
        raise InputError(
            f"num_jobs says {jobs}, but there are {len(archives)} archives; "
            "correct it, or remove the stale ones",
            folder,
        )
    return [archives[job] for job in range(1, jobs + 1)]


def write_jobs(
    utterances: Iterable[Utterance], sources: list[Path], folder: Path, symbols: Symbols | None
) -> None:
    """Writes a decoding folder.

    Each utterance goes to the archive named like its source. All appear, or none does.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with staging(folder / "lat") as new:
        options = WriteOptions(symbols)
        for source in sources:  # a job may have no utterances
            archive.write([], new / source.name, options)
        for name, job in itertools.groupby(utterances, lambda each: each.path and each.path.name):
            archive.write(job, new / str(name), options)
        for path in list(new.iterdir()):
            replace_keeping_mode(path, folder / path.name)
    set_jobs(folder, len(sources))


def set_jobs(folder: Path, jobs: int) -> None:
    """Writes `num_jobs`.

    Scoring reads every lat.*.gz, so those of an earlier run with more jobs are removed.
    """
    for job, path in numbered_archives(folder).items():
        if not 1 <= job <= jobs:
            path.unlink(missing_ok=True)
    with write_text(folder / "num_jobs") as file:
        print(jobs, file=file)


def read(path: Path, options: ReadOptions, *, is_script: bool = False) -> Iterator[Utterance]:
    """The lattices of an archive, an `scp` file or a decoding folder."""
    for file in job_archives(path) if path.is_dir() else [path]:
        if _has_words(Sample.of(file)):
            raise InputError(
                "the arcs of these lattices hold words, and not ids; "
                "turn them back with utils/sym2int.pl -f 3 words.txt",
                file,
            )
        if options.needs_words and not options.symbols:
            raise InputError(
                "Kaldi's lattices hold word ids; give their table with --words words.txt", file
            )
        points_away = is_script or content_suffix(file) == ".scp"
        yield from (archive.read_script if points_away else archive.read)(file, options)


def _is_binary(sample: Sample) -> bool:
    return bool(re.match(rb"\s*\S+ " + re.escape(MAGIC), sample.head))


def _is_text(sample: Sample) -> bool:
    if not sample.starts_with(r"(?!nbestlist)\S+$"):
        return False
    rows = [line for line in sample.lines if len(line.split()) > 1]
    if not rows:  # nothing but empty lattices
        return bool(re.search(r"\n\s*\n", sample.text))
    return 2 * sum(bool(_ROW.fullmatch(row)) for row in rows) > len(rows) or _has_words(sample)


def _has_words(sample: Sample) -> bool:
    """As after int2sym.pl."""
    arcs = [line for line in sample.lines if len(line.split()) > 2]
    with_words = sum(bool(_ARC_WITH_WORD.fullmatch(arc)) for arc in arcs)
    return sample.starts_with(r"\S+$") and 2 * with_words > len(arcs)


def _is_script(sample: Sample) -> bool:
    return sample.is_named(".scp") or sample.mostly(r"\S+\s+(?:\S*[./]\S*:\d+|.*\|)")


BINARY = Format(
    Holds.LATTICE,
    read,
    archive.write,
    _is_binary,
    numbered_archives,
    check=archive.check,
    assumed_weights=KALDI_WEIGHTS,
)
TEXT = replace(BINARY, write=partial(archive.write, as_text=True), recognises=_is_text)
SCRIPT = Format(Holds.LATTICE, partial(read, is_script=True), recognises=_is_script)
