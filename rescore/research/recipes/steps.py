"""A recipe's steps: their files and checksums, their reuse, and running several at once."""

import glob
import hashlib
import json
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rescore import __version__
from rescore.text.sentences import read_sentences
from rescore.utils.digests import file_digest, json_digest
from rescore.utils.errors import InputError, quote
from rescore.utils.writing import write_text

logger = logging.getLogger(__name__)

_TREEBANK = {f"ptb/{part}.txt": part for part in ("train", "valid", "test")}
_RECORD_VERSION = 1
_SECONDS_BETWEEN_LOOKS = 0.2
# -P keeps a user's own rescore.py, in the current folder, from standing in for the package.
_RESCORE = (sys.executable, "-P", "-m", "rescore")


@dataclass(frozen=True)
class Source:
    """A file or folder of the data."""

    name: str
    path: Path
    key: str  # the checksum


class Data:
    """The folder of data, and the checksums of what a recipe has used of it.

    `scratch` takes the Penn Treebank, if that has to come from its package.
    """

    def __init__(self, folder: Path, scratch: Path) -> None:
        self._folder, self._scratch = folder.resolve(), scratch
        self.checksums: dict[str, str] = {}

    def has(self, name: str) -> bool:
        """Whether the folder has that file."""
        return (self._folder / name).exists()

    def one(self, name: str) -> Source:
        """The file of that name. A missing one is an `InputError`."""
        path = self._folder / name
        if not path.exists():
            path = self._from_treebank(name)
        if name not in self.checksums:
            self.checksums[name] = checksum(path)
        return Source(name, path, self.checksums[name])

    def matching(self, pattern: str) -> list[Source]:
        """The files that match a glob pattern, by name. There must be one."""
        names = sorted(glob.glob(pattern, root_dir=self._folder))  # noqa: PTH207 (may be absolute)
        return [self.one(name) for name in names or [pattern]]

    def _from_treebank(self, name: str) -> Path:
        if name not in _TREEBANK or not find_spec("treebank"):
            advice = "; add it, or install the package `treebank`" if name in _TREEBANK else ""
            raise InputError(f"the recipe needs {quote(name)} in this folder{advice}", self._folder)
        import treebank

        path = self._scratch / name.replace("/", "-")
        if not path.exists():
            with write_text(path) as file:
                file.write(treebank.penn[_TREEBANK[name]])
        return path


def checksum(path: Path) -> str:
    """SHA-256 of a file, or of the names and checksums of a folder's files."""
    if not path.is_dir():
        status = path.stat()
        return _of_file(path, status.st_size, status.st_mtime_ns)
    files = sorted(each for each in path.rglob("*") if each.is_file())
    listing = "".join(f"{checksum(x)}  {x.relative_to(path).as_posix()}\n" for x in files)
    return hashlib.sha256(listing.encode(errors="surrogateescape")).hexdigest()


@cache
def _of_file(path: Path, *_state: int) -> str:
    return file_digest(path)


class Prefix(str):
    """An argument that is joined to the next one, as `NAME=` is to a file."""


@dataclass(frozen=True)
class Step:
    """A `rescore` command, or else an `action` on the paths of its inputs and output.

    Steps with the same arguments are the same step, in any recipe.
    """

    label: str = field(compare=False)
    arguments: tuple["Argument", ...]
    suffix: str = ""  # of its output, if it has one
    has_summary: bool = False
    takes_device: bool = False
    action: Callable[[Sequence[Path], Path], None] | None = field(default=None, compare=False)
    beside: tuple[str, ...] = ()  # the suffixes of other files that it may write

    @cached_property
    def key(self) -> str:
        """The stem of its files: its first word, and a digest of its arguments and inputs."""
        parts = [each if isinstance(each, str) else [each.key] for each in self.arguments]
        return f"{parts[0]}-{json_digest(parts)[:16]}"

    @property
    def needs(self) -> list["Step"]:
        """The steps whose outputs are among its arguments."""
        return [each for each in self.arguments if isinstance(each, Step)]

    @property
    def lineage(self) -> list["Step"]:
        """All the steps that lead to it, in order, and then itself.

        A config only names its models, so a step depends on more than its own inputs.
        """
        return list(dict.fromkeys([*(x for each in self.needs for x in each.lineage), self]))


Argument = str | Source | Step


@dataclass(frozen=True)
class Record:
    """What is stored of a finished step. `checksums` are those of its lineage's outputs."""

    checksums: list[str]
    seconds: float
    summary: dict[str, Any]
    rescore: str = __version__
    version: int = _RECORD_VERSION


class Workshop:
    """The folder that holds each step's output, log and record."""

    def __init__(self, work: Path) -> None:
        self.folder = work.resolve() / "steps"
        self.folder.mkdir(parents=True, exist_ok=True)

    def file(self, step: Step, suffix: str) -> Path:
        """The step's file with that suffix."""
        return self.folder / (step.key + suffix)

    def path(self, made: Source | Step) -> Path:
        """Where a source is, or a step's output."""
        return made.path if isinstance(made, Source) else self.file(made, made.suffix)

    def command(self, step: Step, device: str) -> list[str]:
        """The arguments of the `rescore` command that does the step."""
        words: list[str] = []
        for each in step.arguments:
            word = each if isinstance(each, str) else str(self.path(each))
            words.append(words.pop() + word if words and isinstance(words[-1], Prefix) else word)
        words += ["-o", str(self.path(step))] if step.suffix else []
        words += ["--json"] if step.has_summary else []
        return words + (["--device", device] if step.takes_device else [])

    def record_of(self, step: Step) -> Record | None:
        """The step's record, if it is finished and its files are still as they were then."""
        path = self.file(step, ".json")
        try:
            stored = json.loads(path.read_bytes())
            if stored["version"] > _RECORD_VERSION:
                raise InputError("this step needs a newer release of rescore", path)
            record = Record(**stored)
            return record if record.checksums == self._checksums(step) else None
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            return None

    def is_finished(self, step: Step) -> bool:
        """Whether the step, and all that it needs, can be reused."""
        return all(map(self.is_finished, step.needs)) and bool(self.record_of(step))

    def finish(self, step: Step, seconds: float, summary: dict[str, Any]) -> Record:
        """Writes the record of a step that has just been done."""
        record = Record(self._checksums(step), round(seconds, 1), summary)
        with write_text(self.file(step, ".json")) as file:
            json.dump(asdict(record), file)
        return record

    def _checksums(self, step: Step) -> list[str]:
        outputs = [self.path(each) for each in step.lineage if each.suffix]
        beside = (self.file(each, suffix) for each in step.lineage for suffix in each.beside)
        return list(map(checksum, [*outputs, *filter(Path.exists, beside)]))


class Execution:
    """Runs steps, up to `jobs` at once, and reuses those that are finished."""

    def __init__(self, workshop: Workshop, jobs: int, threads: int, device: str) -> None:
        self._workshop, self._jobs, self._device = workshop, jobs, device
        self._environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
        self._stopping = threading.Event()

    def records(self, steps: Sequence[Step]) -> dict[Step, Record]:
        """Runs each step as soon as it can, the earliest first. One failure stops them all."""
        done: dict[Step, Record] = {}
        running: dict[Future[Record], Step] = {}
        waiting = list(steps)
        with ThreadPoolExecutor(self._jobs) as pool:
            try:
                while waiting or running:
                    ready = [step for step in waiting if all(x in done for x in step.needs)]
                    for step in ready[: self._jobs - len(running)]:
                        waiting.remove(step)
                        place = f"{steps.index(step) + 1}/{len(steps)}"
                        running[pool.submit(self._in_turn, step, place)] = step
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        done[running.pop(future)] = future.result()
            finally:
                self._stopping.set()
        return done

    def _in_turn(self, step: Step, place: str) -> Record:
        """Another recipe may be at the same step in the same folder."""
        lock = FileLock(self._workshop.file(step, ".lock"))
        while not self._stopping.is_set():
            with suppress(Timeout), lock.acquire(_SECONDS_BETWEEN_LOOKS):
                return self._workshop.record_of(step) or self._do(step, place)
        raise CancelledError

    def _do(self, step: Step, place: str) -> Record:
        workshop, began, summary = self._workshop, time.monotonic(), {}
        logger.info("[%s] %s", place, step.label)
        if step.action:
            inputs = [workshop.path(each) for each in step.arguments if not isinstance(each, str)]
            step.action(inputs, workshop.path(step))
        else:
            summary = self._summary_of_command(step)
        record = workshop.finish(step, time.monotonic() - began, summary)
        logger.info("[%s] done in %s", place, timedelta(seconds=round(record.seconds)))
        return record

    def _summary_of_command(self, step: Step) -> dict[str, Any]:
        command = [*_RESCORE, *self._workshop.command(step, self._device)]
        log = self._workshop.file(step, ".log")
        with (
            log.open("wb") as file,
            subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=file, env=self._environment
            ) as process,
        ):
            printed = self._output_of(process)
        if process.returncode:
            *_, reason = f"status {process.returncode}", *log.read_text("utf-8").splitlines()
            raise InputError(f"could not {step.label}: {reason.removeprefix('Error: ')}", log)
        return json.loads(printed) if step.has_summary else {}

    def _output_of(self, process: subprocess.Popen[bytes]) -> bytes:
        while not self._stopping.is_set():
            with suppress(subprocess.TimeoutExpired):
                return process.communicate(timeout=_SECONDS_BETWEEN_LOOKS)[0]
        process.terminate()
        raise CancelledError


def write_excerpt(words: int, paths: Sequence[Path], output: Path) -> None:
    """Writes the files' first sentences, until there are that many words."""
    with write_text(output) as file:
        for sentence in (each for path in paths for each in read_sentences(path)):
            print(*sentence, file=file)
            if (words := words - len(sentence)) <= 0:
                return


def copy_config_beside(paths: Sequence[Path], output: Path) -> None:
    """Copies the config that minimum-WER training leaves beside its network."""
    with write_text(output) as file:
        file.write(Path(f"{paths[0]}.toml").read_text("utf-8"))


def write_without_ids(paths: Sequence[Path], output: Path) -> None:
    """Writes the words of each transcript on a line, as text for `ppl`."""
    from rescore.formats.transcripts import read_transcripts  # which loads numba

    with write_text(output) as file:
        for transcript in (each for path in paths for each in read_transcripts(path).values()):
            print(*transcript.tokens(), file=file)
