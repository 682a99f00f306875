"""From the names on a command line to utterances."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from rescore.errors import InputError, name_some
from rescore.formats.detect import detect_folder, detect_format
from rescore.formats.doubts import voicing_doubts
from rescore.formats.fields import natural_order
from rescore.formats.kaldi.specifiers import Specifier
from rescore.formats.options import ReadOptions
from rescore.formats.registry import FORMAT_NAMES, Holds, load_format
from rescore.lattice.utterance import Utterance
from rescore.reading import content_suffix, rereadable

logger = logging.getLogger(__name__)


def read_inputs(names: Sequence[str], options: ReadOptions) -> Iterator[Utterance]:
    empty = []
    for name in names:
        specifier, form = Specifier.parse(name), options.format
        if specifier:
            form = "scp" if "scp" in specifier.flags else "kaldi"
        with (
            specifier.for_reading() if specifier else nullcontext(Path(name)) as given,
            rereadable(given) as path,
        ):
            is_empty, shown = True, Path(specifier.target if specifier else name)
            named = (
                replace(utterance, path=shown) if utterance.path == path != shown else utterance
                for utterance in _read(path, form, options)
            )
            for utterance in voicing_doubts(named, shown):
                is_empty = False
                yield utterance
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
        yield from load_format(form or detect_format(path)).read(path, options)
        return
    whole = load_format(name) if (name := form or detect_folder(path)) else None
    if whole and (not whole.recognises or whole.recognises_folder(path)):
        yield from whole.read(path, options)
        return
    for file in files_in(path):
        if (found := whole or load_format(detect_format(file))).holds is Holds.PATH and not form:
            raise InputError(
                "this is no lattice or n-best list; name the files to read, or give --from", file
            )
        yield from found.read(file, options)


def files_in(folder: Path, *, warns: bool = True) -> list[Path]:
    """If some files are named as lattices or lists, the others are taken for notes."""
    suffixes = {suffix for name in FORMAT_NAMES for suffix in load_format(name).suffixes}
    entries = sorted(folder.glob("[!.]*"), key=lambda path: natural_order(path.name))
    files = [path for path in entries if not path.is_dir()]
    files = [path for path in files if content_suffix(path) in suffixes] or files
    if warns and files and (others := set(entries) - set(files)):
        logger.warning(
            "%s: not reading %s", folder, name_some(sorted(path.name for path in others))
        )
    return files
