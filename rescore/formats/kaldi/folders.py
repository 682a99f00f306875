"""Kaldi's decoding directories."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path

from rescore.errors import InputError
from rescore.formats.kaldi import archive
from rescore.formats.kaldi.symbols import Symbols
from rescore.formats.options import WriteOptions
from rescore.lattice.utterance import Utterance
from rescore.reading import read_text
from rescore.staging import staging
from rescore.writing import replace_keeping_mode, write_text

_JOB_ARCHIVE = re.compile(r"lat\.([0-9]+)\.gz")


def numbered_archives(folder: Path) -> dict[int, Path]:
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
    """Each utterance goes to the archive named like its source. All appear, or none does."""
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
    """Scoring reads every lat.*.gz, so those of an earlier run with more jobs are removed."""
    for job, path in numbered_archives(folder).items():
        if not 1 <= job <= jobs:
            path.unlink(missing_ok=True)
    with write_text(folder / "num_jobs") as file:
        print(jobs, file=file)
