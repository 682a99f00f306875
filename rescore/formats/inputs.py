"""From the names on a command line to utterances."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from rescore.errors import InputError, name_some
from rescore.formats.detect import SCRIPT, SRILM_SUFFIXES, detect_format
from rescore.formats.fields import natural_order
from rescore.formats.kaldi import archive
from rescore.formats.kaldi import nbest as kaldi_nbest
from rescore.formats.kaldi.folders import job_archives, numbered_archives
from rescore.formats.kaldi.specifiers import Specifier
from rescore.formats.lists import espnet
from rescore.formats.options import ReadOptions
from rescore.formats.registry import FORMATS
from rescore.formats.slf.reader import SUFFIXES
from rescore.lattice.utterance import Utterance
from rescore.reading import content_suffix, rereadable

logger = logging.getLogger(__name__)

_KALDI = ("kaldi", "kaldi-text")
_FOLDER_FORMATS = {"espnet": espnet.job_folders, "kaldi-nbest": kaldi_nbest.job_folders}
_UTTERANCE_FILES = (*SUFFIXES, *SRILM_SUFFIXES)


def read_inputs(names: Sequence[str], options: ReadOptions) -> Iterator[Utterance]:
    empty = []
    for name in names:
        specifier, form = Specifier.parse(name), options.format
        if specifier:
            form = SCRIPT if "scp" in specifier.flags else "kaldi"
        with (
            specifier.for_reading() if specifier else nullcontext(Path(name)) as given,
            rereadable(given) as path,
        ):
            is_empty, shown = True, Path(specifier.target if specifier else name)
            for utterance in _read(path, form, options):
                is_empty = False
                yield (
                    replace(utterance, path=shown) if utterance.path == path != shown else utterance
                )
            if is_empty:
                empty.append(shown)
    if empty and len(empty) == len(names):
        raise InputError("there are no utterances in here", empty[0])
    for shown in empty:
        logger.warning("%s: there are no utterances in here", shown)


def _read(path: Path, form: str | None, options: ReadOptions) -> Iterator[Utterance]:
    if not path.exists():
        raise InputError("No such file or directory", path)
    if not path.is_dir():
        yield from _read_file(path, form or detect_format(path), options)
    elif form in (None, *_KALDI) and numbered_archives(path):
        for file in job_archives(path):
            yield from _read_file(file, "kaldi", options)
    elif (
        form := form or next((name for name, jobs in _FOLDER_FORMATS.items() if jobs(path)), None)
    ) in _FOLDER_FORMATS:
        yield from FORMATS[form].read(path, options)
    else:
        for file in _files_in(path):
            if (found := form or detect_format(file)) in ("text", "trn") and not form:
                raise InputError(
                    "this is no lattice or n-best list; name the files to read, or give --from",
                    file,
                )
            yield from _read_file(file, found, options)


def _read_file(path: Path, form: str, options: ReadOptions) -> Iterator[Utterance]:
    if form in _KALDI and content_suffix(path) == ".scp":
        form = SCRIPT
    if form in (SCRIPT, *_KALDI) and options.needs_words and not options.symbols:
        raise InputError(
            "Kaldi's lattices hold word ids; give their table with --words words.txt", path
        )
    return (archive.read_script if form == SCRIPT else FORMATS[form].read)(path, options)


def _files_in(folder: Path) -> list[Path]:
    """If some files are named as lattices or lists, the others are taken for notes."""
    entries = sorted(folder.glob("[!.]*"), key=lambda path: natural_order(path.name))
    files = [path for path in entries if not path.is_dir()]
    files = [path for path in files if content_suffix(path) in _UTTERANCE_FILES] or files
    if files and (others := set(entries) - set(files)):
        logger.warning(
            "%s: not reading %s", folder, name_some(sorted(path.name for path in others))
        )
    return files
